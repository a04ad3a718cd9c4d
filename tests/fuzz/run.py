"""Compares the interpreter, NumPy, C, both modes of differentiation and the printer on random programs."""

import argparse
import gc
import os
import sys
import tempfile
import time
from pathlib import Path

sys.path[0] = str(Path(__file__).parents[1])

from fuzz.campaign import BATCH, Campaign, build_for, shrunk  # noqa: E402
from fuzz.faults import FAULTS, hunt  # noqa: E402


def options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case, which is also its seed")
    parser.add_argument("--count", type=int, default=21_000)
    parser.add_argument("--c-every", type=int, default=6, help="one batch in so many also goes through C; 0 for none")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no batch after this long")
    parser.add_argument("--shrink", type=int, default=300, help="the most attempts to simplify each failure")
    parser.add_argument("--no-sanitizers", action="store_true")
    parser.add_argument("--planted", nargs="?", const="", metavar="PASS", help="plant faults, and look for each")
    return parser.parse_args()


def find_planted(chosen):
    """Gives whether any went unnoticed."""
    missed = False
    for fault in (fault for fault in FAULTS if fault.startswith(chosen.planted)):
        found = hunt(fault, chosen.count)
        print(f"{fault}: " + (f"caught by case {found[0]} ({found[1].kind})" if found else "MISSED"), flush=True)
        missed |= found is None
    return missed


def find_faults(chosen):
    campaign = Campaign(sanitized=not chosen.no_sanitizers)
    number, end, deadline = chosen.first, chosen.first + chosen.count, time.monotonic() + chosen.seconds
    while number < end and time.monotonic() < deadline:
        numbers = range(number, min(end, (number // BATCH + 1) * BATCH))
        compiled = chosen.c_every > 0 and number // BATCH % chosen.c_every == 0
        campaign.run(numbers, compiled)
        for failed in sorted(campaign.failures.keys() & numbers):
            failure, build = campaign.failures[failed], compiled and build_for(failed, campaign.sanitized)
            failure = shrunk(failed, failure, build, chosen.shrink) if chosen.shrink else failure
            print(f"\n=== case {failed}: {failure.kind}\n{failure}", flush=True)
        number = numbers.stop
    print(f"\ncases {chosen.first} to {number - 1}: {len(campaign.failures)} failed")
    print(f"processor time: {sum(os.times()[:2]):.0f} s here, {sum(os.times()[2:4]):.0f} s in C")
    for title, counts in (("made", campaign.counts), ("programs whose schedule has", campaign.reached)):
        print(f"{title}: {', '.join(f'{name} {count}' for name, count in counts.most_common())}")
    return bool(campaign.failures)


if __name__ == "__main__":
    gc.set_threshold(50_000)  # the compiler makes many small objects, and few cycles
    chosen = options()
    with tempfile.TemporaryDirectory() as os.environ["TENSORAD_CACHE_DIR"]:
        sys.exit(find_faults(chosen) if chosen.planted is None else find_planted(chosen))
