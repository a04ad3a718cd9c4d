"""Shows or clears the cache of compiled code, which TENSORAD_CACHE_DIR moves.

examples:
  tensorad cache
  tensorad cache clear
"""

from __future__ import annotations

import argparse

from tensorad.runtime import cache


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("show", "clear"), default="show", help="(default: show)")


def run(options: argparse.Namespace) -> None:
    entries, size = cache.usage()
    if options.action == "clear":
        cache.clear()
        remaining, remaining_size = cache.usage()
        print(f"removed {_amount(entries - remaining, size - remaining_size)} from {cache.location()}")
    elif cache.folder() is None:
        print(f"{cache.location()}: not in use, since it cannot be made a folder that only this user can write to")
    else:
        print(f"{cache.location()}: {_amount(entries, size)}")


def _amount(entries: int, size: int) -> str:
    return f"{entries} {'entry' if entries == 1 else 'entries'} ({size / 1e6:.1f} MB)"
