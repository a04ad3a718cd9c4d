"""Every transform of every case, against finite differences or against another transform."""

import numpy as np
import pytest
from support.derivative_cases import CASES
from support.differences import assert_all_close, check_both_modes, difference, is_floating, random_like, run

from tensorad import autodiff
from tensorad.ir.sizes import solve

pytestmark = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def test_both_modes_to_second_order(case):
    check_both_modes(case.program, case.args, case.sizes, order=2)


def times(blocks, direction):
    """Each row of blocks times the direction."""
    rows = (blocks[start : start + len(direction)] for start in range(0, len(blocks), len(direction)))
    return [sum(np.tensordot(block, v, v.ndim) for block, v in zip(row, direction, strict=True)) for row in rows]


def test_jacobians_and_hessian(case):
    program, args = case.program, case.args
    direction = random_like(np.random.default_rng(0), args)
    backward = autodiff.jacobian(program, mode="reverse")
    blocks = run(backward, args, case.sizes)
    assert_all_close(times(blocks, direction), difference(program, args, direction, case.sizes), 2e-6)
    assert_all_close(run(autodiff.jacobian(program, mode="forward"), args, case.sizes), blocks)
    second = run(autodiff.hessian(program), args, case.sizes)
    assert_all_close(times(second, direction), difference(backward, args, direction, case.sizes), 2e-6)


@pytest.mark.parametrize("mode", ["vjp", "jvp"])
def test_linearising_once_changes_nothing(case, mode):
    program, args = case.program, case.args
    values = run(program, args, case.sizes)
    seeds = random_like(np.random.default_rng(0), values if mode == "vjp" else args)
    split = getattr(autodiff, f"split_{mode}")(program)
    stored = run(split.forward, args, case.sizes)
    assert_all_close(stored[: len(values)], values)

    known = dict(zip((*program.inputs, *split.forward.outputs), (*args, *stored), strict=True))
    sizes = solve(program, [np.shape(arg) for arg in args], case.sizes)
    got = run(split.linear, [*(known[name] for name in split.kept), *seeds], sizes)
    assert_all_close(got, run(getattr(autodiff, mode)(program, value=False), [*args, *seeds], sizes))


def test_vmap_is_a_loop(case):
    program, (first, *others) = case.program, case.args
    assert is_floating(first)
    batch = [first, 1.25 * first]
    batched = autodiff.vmap(program, [-1] + [None] * len(others), [0] * len(program.outputs))
    expected = zip(*(run(program, [each, *others], case.sizes) for each in batch), strict=True)
    assert_all_close(run(batched, [np.stack(batch, -1), *others], case.sizes), [np.stack(each) for each in expected])
