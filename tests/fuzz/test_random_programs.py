"""A seeded slice of what `make fuzz` runs."""

import pytest
from fuzz.campaign import BATCH, Campaign, shrunk
from fuzz.faults import FAULTS, hunt


def assert_agree(numbers, compiled):
    campaign = Campaign()
    campaign.run(numbers, compiled)
    assert not campaign.failures, "\n\n".join(f"case {number}:\n{each}" for number, each in campaign.failures.items())
    assert campaign.counts["programs through C" if compiled else "programs"] >= len(numbers) // 2


@pytest.mark.parametrize("first", range(0, 3 * BATCH, BATCH))
def test_c_agrees(first):
    assert_agree(range(first, first + BATCH), compiled=True)


@pytest.mark.parametrize("first", range(100, 220, 40))
def test_numpy_the_printer_and_both_modes_agree(first):
    assert_agree(range(first, first + 40), compiled=False)


def test_a_planted_fault_is_found_and_shrunk():
    fault = next(name for name in FAULTS if name.startswith("NumPy"))
    number, failure = hunt(fault, limit=1000)
    with FAULTS[fault][1]:
        simpler = shrunk(number, failure, build=None, attempts=60)
    assert simpler.kind == failure.kind == "NumPy against the interpreter"
    assert len(str(simpler.case)) < len(str(failure.case))
