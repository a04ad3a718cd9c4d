"""Records, bands, strided writes and searches: each gets vector code, with the values of plain NumPy."""

import itertools

import numpy as np
import pytest

import tensorad as ta
from tensorad import autodiff, pipeline
from tensorad.schedule.machine import Machine
from tensorad.schedule.scheduler import schedule
from tensorad.schedule.tree import Nest, Steps, Tiles, walk

BAND = "input x[N]\ny[i < N] = sum_{j < N | i-2 <= j <= i+3} x[i]*x[j]"
POOL = "input x[N]\ny[i < N//3] = max_{k < 3} x[3*i+k]\nL = sum_i y[i]^2"
CROSS = "input a[N,3], b[N,3]\nc[n, d < 3] = a[n,d]*b[n,0] + a[n,1]"
SEARCH = "input X[N,C]\nbest[n] = argmax_c X[n,c]"


def scheduled(program):
    return schedule(autodiff.lower(program), 8, {}, {}, Machine(64, 32))


def plans(text):
    found = scheduled(pipeline.parse(text))
    return [found.context.plan(*node.tasks) for node in walk(found.body) if isinstance(node, Nest)]


def test_a_band_is_unrolled():
    assert any(6 in plan.unroll.values() and plan.vector for plan in plans(BAND))


def test_a_search_has_no_scalar_loop_over_its_terms():
    assert all(plan.vector for plan in plans(SEARCH) if len(plan.order) == 2)


def test_records_that_are_met_once_are_not_copied():
    assert set(scheduled(pipeline.parse(CROSS)).buffers) == {"a", "b", "c"}


def test_threads_share_a_gradient_that_they_write_apart():
    found = scheduled(autodiff.grad(pipeline.parse(POOL), None))
    assert not any(node.private for node in walk(found.body) if isinstance(node, Tiles))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values(dtype):
    rng = np.random.default_rng(0)
    x, (a, b) = rng.standard_normal(30_011).astype(dtype), rng.standard_normal((2, 1003, 3)).astype(dtype)
    a[5], a[6, 1:] = 1, np.nan
    np.testing.assert_array_equal(ta.compile(SEARCH)(a), a.argmax(1))
    np.testing.assert_allclose(ta.compile(CROSS)(a, b), a * b[:, :1] + a[:, 1:2], atol=1e-5)
    np.testing.assert_allclose(ta.compile(BAND)(x), x * np.convolve(x, np.ones(6))[3:-2], atol=1e-4)
    windows = x[:-2].reshape(-1, 3)
    expected = np.where(windows == windows.max(1, keepdims=True), 2 * windows, 0)
    np.testing.assert_array_equal(ta.grad(ta.compile(POOL))(x), [*expected.flat, 0, 0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("lengths", [(1,), (2,), (3,), (13,), (33, 47, 64)])
def test_periodic_and_clamped_reads_at_the_boundaries(dtype, lengths):
    kernel = ta.compile(
        "input u[B,N]\ny[b < B, i < N] = u[b,(i+1)%N] + 2*u[b,(i-3)%N] + 4*u[b,(5-i)%N] + 8*u[b,clamp(2*i-3,0,N-1)]"
    )
    for length in lengths:
        u, i = np.arange(2 * length, dtype=dtype).reshape(2, -1) ** 2, np.arange(length)
        places = [(i + 1) % length, (i - 3) % length, (5 - i) % length, np.clip(2 * i - 3, 0, length - 1)]
        np.testing.assert_array_equal(kernel(u), sum(2**n * u[:, place] for n, place in enumerate(places)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_flags_labels_and_blocks_along_the_vectors(dtype):
    rng = np.random.default_rng(0)
    x, flags, c = rng.integers(1, 9, (6, 531)).astype(dtype), rng.random((6, 531)) < 0.5, np.arange(531)
    labels = np.array([0, 530, 17, -1, 2**63 - 1, -(2**63)])
    kernel = ta.compile(
        "input x[B,C], m[B,C]: bool, l[B]: int\n"
        "y[b,c] = x[b,c]*m[b,c] + 10*(c == l[b]) + (20 if 2*c < l[b] else 0)\n"
        "z[b < B, c < C] = x[b,c//50]*pad(x[b,c%50])\noutput y, z"
    )
    y, z = kernel(x, flags, labels)
    np.testing.assert_array_equal(y, x * flags + 10 * (c == labels[:, None]) + 20 * (2 * c < labels[:, None]))
    np.testing.assert_array_equal(z, x[:, c // 50] * x[:, c % 50])


def test_a_tiny_state_is_stepped_in_scalars():
    text = "input A[3,3], x[T,3]\ny[t < T, i < 3] = x[t,i] + (sum_{j <= i} A[i,j]*y[t-1,j] if t > 0 else 0)"
    (steps,) = (node for node in scheduled(pipeline.parse(text)).body if isinstance(node, Steps))
    assert not any(nest.indices for nest in steps.body)
    rng = np.random.default_rng(0)
    a, x = 0.3 * rng.standard_normal((3, 3)), rng.standard_normal((200, 3))
    expected = list(itertools.accumulate(x, lambda y, row: row + np.tril(a) @ y))
    np.testing.assert_allclose(ta.compile(text)(a, x), expected, atol=1e-13)


def test_a_float32_search_is_exact_past_the_whole_numbers_of_float32():
    x = np.zeros((1, 2**24 + 4), np.float32)
    x[0, -3] = 1
    assert ta.compile(SEARCH)(x) == [2**24 + 1]
