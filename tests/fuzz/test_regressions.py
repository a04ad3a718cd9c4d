"""Faults that random programs found, each cut down and with its right value."""

import itertools

import numpy as np
import pytest
from fuzz.batches import SANITIZED, Build, kernel_source, run_batch
from fuzz.campaign import Campaign
from fuzz.cases import Case
from fuzz.formulas import Formula
from support.reprint import assert_reprints

import tensorad as ta
from tensorad import autodiff, pipeline
from tensorad.ir.expr import Const, Index, Kind, Read
from tensorad.ir.sizes import solve
from tensorad.schedule.machine import Machine
from tensorad.schedule.scheduler import schedule
from tensorad.sparse.points import Points, Scene

rng = np.random.default_rng(0)


def check(text, arguments, expected, transform=autodiff.lower, fixed=(), typical=(), machine=None, **keywords):
    """Compares the last output, on NumPy and on sanitized C. The sizes that are named in `fixed` are compiled in."""
    program = autodiff.lower(transform(pipeline.parse(text)))
    arguments = [np.asarray(argument) for argument in arguments]
    sizes = solve(program, [argument.shape for argument in arguments], keywords)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(pipeline.numpy_function(program)(arguments, sizes, "float64")[-1], expected)
    planned = schedule(program, 8, {name: sizes[name] for name in fixed}, dict(typical), machine or Machine(64, 32))
    source = kernel_source(planned, 0, "float64")
    (results,) = run_batch(Build(flags=f"-O0 {SANITIZED}"), {0: source}, [(0, program, sizes, arguments)])
    if isinstance(results, Exception):
        raise results
    np.testing.assert_allclose(results[-1], expected)


def test_a_function_of_a_padded_gather_sees_the_padding():
    check("Y[n] = sin(pad(x[id[n]], 0.4))", [[1.0, 2.0], [1, 7, -1]], np.sin([2, 0.4, 0.4]))


@pytest.mark.parametrize(("bounds", "expected"), [("c <= n < N", [3, 0, 8, 0]), ("n <= c", [1, 0, 0, 4])])
def test_a_segment_sum_over_a_triangle(bounds, expected):
    text = f"input x[N], id[N]: int\nY[c < N] = sum_{{{bounds} | id[n] == c}} x[n]"
    check(text, [[1.0, 2.0, 4.0, 8.0], [0, 0, 3, 2]], expected)


def test_the_address_of_a_wild_row_is_never_formed():
    table = rng.random((2, 16))
    check("Y[n,d] = pad(T[id[n],d])", [table, [1, 2**61]], [table[1], np.zeros(16)])


@pytest.mark.parametrize("subscript", ["min(id[n]+1, M-1)", "min(2*id[n], M-1)", "min(id[n]+id[n]*id[n], M-1)"])
def test_a_subscript_that_overflows_is_out_of_bounds_and_touches_no_memory(subscript):
    text = f"input x[M], w[N], id[N]: int\nL = sum_{{n | id[n] >= 0}} w[n]*x[{subscript}]"
    arguments = [[1.0, 2.0], [3.0, 0.0, 0.0], [1, 2**63 - 1, 2**62 + 2**31 + 5]]
    program = autodiff.grad(pipeline.parse(text), ["x"], value=True)
    source = kernel_source(schedule(program, 8, {}, {}, Machine(64, 32)), 0, "float64")
    call = (0, program, {"M": 2, "N": 3}, [np.asarray(argument) for argument in arguments])
    (outcome,) = run_batch(Build(flags=f"-O2 {SANITIZED}"), {0: source}, [call])
    assert isinstance(outcome, IndexError)


def test_tiles_within_a_checkpointed_segment_keep_their_state():
    text = """size K
input x[5,K+1]
T[i < 2, j < K+1, k < 5] = cos(x[k,j]) if j < 2 else T[1-i,j-2,k]*cos(relu(T[1,j-2,0])) + 0.1"""
    x = rng.random((5, 12))

    def jacobian(program):
        return autodiff.jacobian(program, None, mode="reverse")

    expected = pipeline.numpy_function(autodiff.lower(jacobian(pipeline.parse(text))))([x], {"K": 11}, "float64")[0]
    cramped = Machine(16, 16, tile_bytes=256, cache_bytes=512, chunk_cycles=5, short_of_memory=True)
    check(text, [x], expected, jacobian, typical={"K": 96}, machine=cramped, K=11)


def test_an_unrolled_short_reduction_stops_at_its_end():
    x = rng.random((17, 17))
    check("Y[k] = max_l x[16-l,k]", [x], x.max(axis=0), fixed=("x_0", "x_1"), machine=Machine(64, 16))


def test_a_segment_sum_keeps_a_bound_that_its_labels_imply():
    text = "input x[N], id[N]: int\nY[c < N] = sum_{n <= c//2 | id[n] == c} x[n]"
    check(text, [[1.0, 2.0, 4.0, 8.0], [1, 3, 3, 0]], [0, 1, 0, 2])


def test_an_unrolled_sparse_row_of_odd_length_counts_its_last_term_once():
    text = "input x[P,D], start[N+1]: int\nY[i,d] = sum_{start[i] <= p < start[i+1]} x[p,d]"
    x, start = rng.random((9, 4)), [0, 1, 4, 4, 9]
    check(text, [x, start], [x[a:b].sum(axis=0) for a, b in itertools.pairwise(start)], fixed=("D",))


def test_no_accumulator_is_declared_for_an_element_that_gets_nothing():
    x, w = rng.random(5), rng.random((9, 5))
    expected = [w[:, :2].sum(), w[:, 2:4].sum(), w[:, 4].sum(), 0, 0]
    check("input x[5], w[N,5]\nL = sum_{i,k} w[i,k]*x[k//2]", [x, w], expected, lambda p: autodiff.grad(p, ["x"]))


def test_a_wild_label_does_not_bound_a_loop():
    text = "input x[K,K], id[N]: int\nY[c] = sum_{k <= c, n < N | id[n] == c} x[c,k]"
    check(text, [[[1.0, 2.0], [4.0, 8.0]], [1, 2**62, 1, 0]], [1, 24])


def test_a_wild_label_at_a_fixed_place_does_not_bound_a_batched_loop():
    def batched(program):
        return autodiff.vmap(program, [0, 0], [0])

    text = "input id[M]: int, x\nY[i < M] = sum_{j <= i | id[0] == i} x"
    check(text, [[[1, 0], [2**62, 0]], [3.0, 5.0]], [[0, 6], [0, 0]], batched)
    text = "input id[M]: int, x\nY[i < M] = (sum_{j <= i | id[0] == i} x) if i < 1 else 1"
    check(text, [[[0, 0], [2**62, 0]], [3.0, 5.0]], [[3, 1], [0, 1]], batched)


@pytest.mark.parametrize(("term", "expected"), [("x[b]", 6), ("pad(x[b+j])", 8)])
def test_a_length_that_is_masked_out_bounds_no_loop(term, expected):
    text = f"input x[B], n[B]: int, used[B]: bool\nY[b < B] = sum_{{j < n[b] | used[b]}} {term}"
    check(text, [[3.0, 5.0], [2, 2**62], [True, False]], [expected, 0])


def test_a_triangle_that_is_summed_in_memory_stores_nothing_past_the_end():
    text = "input x[6,6], id[6,6]: int\nY[i < 6] = sum_{i <= j < 6} exp(sin(pad(x[id[j,i//2],id[0,i]])))"
    check(text, [np.zeros((6, 6)), rng.integers(0, 6, (6, 6))], [6, 5, 4, 3, 2, 1], machine=Machine(32, 16))


def test_a_product_with_a_wild_label_does_not_overflow():
    text = "input x[M], id[N]: int\nY[c < M] = sum_{n < N, l < M | id[n] == c} x[(c*l)%M]"
    check(text, [[1.0, 2.0, 4.0], [2**62, 2, 0]], [3, 0, 7], fixed=("M",))


def test_a_long_repeated_floor_is_printed_as_a_subscript():
    read = "x[floor(2*pad(x[floor(2*x[floor(2*pad(x[n],0.4))])]))]"
    assert_reprints(pipeline.parse(f"Y[n < 3] = sqrt({read}) if {read} > 0.1 else 1"), {"x_0": 3})


@pytest.mark.parametrize(
    ("text", "classes", "machine"),
    [
        pytest.param(
            "size M\nsize P\nsize N\ninput x[3]\n"
            "U[i < M,j < P,k < N] = 0.5*max(pad(U[i,j+2,2*k],0.7),sin(x[(j//2)%3])) + 0.2*pad(U[i,j+1,k])\n"
            "Y[i < M,j < N,k < P] = max(U[(i-2)%M,P-1-k,j],(U[i*(i+1)//2+k,k,j] if i*(i+1)//2+k < M else 0))",
            (-96, 13, 0, 13),
            Machine(64, 16, tile_bytes=256, chunk_cycles=5),
            id="a fill stays within its recurrence",
        ),
        pytest.param(
            "input x[N+1], a\n"
            "U[i < 2,j < N,k < N] = 0.5*max(pad(U[i-1,2*i+k-1,k]),sin(x[j+i])) + sin(sum_{l < i} U[l,N-1,j]*a)",
            (32, 1, 1, 1),
            Machine(16, 32, cache_bytes=8192, chunk_cycles=5),
            id="an earlier step is not read from a private copy",
        ),
    ],
)
def test_the_threaded_adjoint_of_a_recurrence_agrees_with_numpy(text, classes, machine):
    campaign = Campaign()
    campaign.check({0: Case(Formula(text), ("vjp",), classes, machine, data=14)}, Build())
    assert campaign.counts["C against NumPy"] and not campaign.failures, campaign.failures[0]


def test_the_adjoint_of_a_periodic_band_keeps_its_loop_bounds():
    text = "input x[5]\nL = sum_{j < 5, max(0,j-2) <= k <= j} x[(k-j)%5]"
    check(text, [np.zeros(5)], [5, 0, 0, 3, 4], lambda program: autodiff.grad(program, ["x"]))


def test_a_hoisted_subscript_is_computed_where_it_is_out_of_bounds_too():
    x, y = rng.random((2, 8)), np.array([-1.0, 1.0, 0.1])
    check("input x[2,D], y[N]\nY[n,d] = pad(x[floor(2*sin(y[n])),d])", [x, y], [np.zeros(8), x[1], x[0]])


def test_a_tensor_picked_at_a_padded_label_keeps_the_padding():
    x = rng.random((3, 4))
    text = (
        "input id[N]: int, x[K,D]\n"
        "Y[i < K,j < D] = sum_{k < 4 | pad(id[k-2],1) == i} logaddexp(0.5, logsumexp_{l <= i} (x[l,j]*k))"
    )
    expected = np.zeros((3, 4))
    for k, i in enumerate([1, 1, 2, 0]):
        expected[i] += np.logaddexp(0.5, np.logaddexp.reduce(x[: i + 1] * k))
    check(text, [[2, 0], x], expected)


def test_sse2_code_with_joined_masks_compiles():
    text = "input x[17], y[17], z[17]\nY[i < 17] = x[i] if pad(y[i+5],0.4) < 0.37 and i > 0 and x[i] > 0.13 else z[0]"
    machine = Machine(16, 32, tile_bytes=131072, cache_bytes=8192, short_of_memory=True)
    campaign = Campaign()
    case = Case(Formula(text), ("vjp",), (8, -2048, 17, 13), machine, data=4)
    campaign.check({0: case}, Build(vector_bytes=16, flags="-O2"))
    assert campaign.counts["C against NumPy"] and not campaign.failures, campaign.failures[0]


@pytest.mark.parametrize("earlier", ["0", "pad(y[i-1])"])
def test_a_range_of_more_than_2_to_the_63_terms_compiles(earlier):
    text = f"input x[N]\ny[i < N] = sum_{{{-(2**62)} <= k <= {2**62}}} sin({earlier} + x[i] + k)"
    assert str(2**62) in pipeline.source(pipeline.parse(text), "c")


def test_records_that_fill_whole_vectors_compile_without_a_warning():
    text = "input x[K,K,3]\nY[i < 4,j < K] = sum_{k < K} x[max(k-1,0),j-j%2,i%3]*x[clamp(2*j-3,0,K-1),k,1]"
    campaign, machine = Campaign(), Machine(32, 32, tile_bytes=256)
    campaign.check({0: Case(Formula(text), (), (1, 1, 32, 1), machine)}, Build(vector_bytes=32, flags="-O2"))
    assert campaign.counts["C against NumPy"] and not campaign.failures, campaign.failures[0]


def test_a_maximum_that_only_one_argument_can_meet_bounds_a_loop():
    text = (
        "size N\ninput x[N//2,M], y[N//2]\n"
        "U[i < M,j < N//2] = y[j]/x[clamp(2*j-3,0,N//2-1),(i-j)%M] "
        "if abs(x[clamp(2*j-3,0,N//2-1),(i-j)%M]) > 0.3 else 0\n"
        "Y[i < M,j < N//2] = sum_{0 < k < N//2-1} diff(U[i,N//2-1-j],x[k,i])"
    )
    x, y, expected = 1 + rng.random((6, 2)), rng.random(6), np.zeros((2, 6))
    expected[:, 5 - 2] = -y[2] / x[1] ** 2
    check(text, [x, y], expected, N=12)


def test_a_long_value_in_a_recurrence_is_printed_in_its_own_step():
    text = (
        "input x[M]\ndef f(a, b) = a*b if a > 0.1 else sin(b)\n"
        "T[i < M] = x[i] if i < 3 else max(T[i-3], sin(f(T[i-3], T[i-1])))"
    )
    assert_reprints(autodiff.vjp(pipeline.parse(text)), {"M": 9})


def test_a_test_of_a_scalar_label_after_a_recurrence_is_scheduled():
    scan = "input x[K], a: int\nT[i < K] = x[i] + pad(T[i-1])\n"
    check(scan + "L = sum_{k < K | a == 1} T[k]", [[1.0, 2.0], 1], 4)
    check(scan + "Y = T[K-1] if a == 1 else 0", [[1.0, 2.0], 1], 3)


def test_a_band_around_a_label_keeps_the_bound_of_the_label_s_own_index():
    text = "input x[N], id[N]: int\nY[i < N] = sum_{max(0,i-2) <= j <= i, k <= j//2 | id[k] == i} x[j]"
    check(text, [[1.0, 2.0, 4.0, 8.0], [2, 3, 0, 0]], [0, 0, 7, 12])


@pytest.mark.parametrize("value", ["mean_i x[i]", "max_i x[i]", "1/N", "log(sum_i x[i]^2)"])
def test_what_only_an_empty_loop_reads_stays_out_of_a_gradient(value):
    text = f"input c, x[N]\nm = {value}\nu = c*m\nL = c + sum_i u*x[i]"
    check(text, [2.0, np.zeros(0)], 1, lambda program: autodiff.grad(program, ["c"]))


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(
            "input x[M]\nT[i < M,j < M-1] = pad(T[i-1,i]) + x[i]",
            id="a padded bare index keeps its bound",
        ),
        pytest.param(
            "input id[5]: int, x[N]\n"
            "T[i < N] = sin((sum_{k < 3 | id[0] == i} pad(T[i-1])*x[i]) if pad(T[i-1]) >= 0 else 0.7)",
            id="a label does not stand in for the step",
        ),
        pytest.param(
            "input x[N]\n"
            + "".join(f"y{n} = sum_{{k < N//2}} sin({n}*x[2*k])\n" for n in range(2, 40))
            + f"output {','.join(f'y{n}' for n in range(2, 40))}",
            id="a bound that many statements share gets no name",
        ),
    ],
)
def test_reprints(text):
    assert_reprints(pipeline.parse(text))


def test_a_wild_label_is_read_at_no_points_without_error():
    scene, i = Scene({}, "float64", {"p": np.ones((3, 3), int)}), Index("i")
    (values,) = scene.evaluate([Read("p", (Const(2**61), i), Kind.INT)], Points(0, {i: np.zeros(0, int)}))
    assert values.shape == (0,)


def test_a_recurrence_of_one_step_keeps_its_order_in_a_pullback():
    text = "input x[M,M]\nT[i < M,j < M] = x[i,j] if i < 3 else T[i-3,i]*cos(T[i-3,(j+1)%M]*T[i-3,j]/(1+x[i,i]^2))"
    x, seed = rng.random((2, 4, 4))
    by_numpy, by_c = (ta.vjp(ta.compile(text, backend), x)[1](seed) for backend in ("numpy", "c"))
    np.testing.assert_allclose(by_c, by_numpy)


def test_a_guard_gives_a_range_to_an_index_that_data_bound():
    text = "input x[2], s[3]: int\nY[i] = max_{s[i] <= j < s[i+1]} sin((sum_{l < 3} x[j]) if 0 <= j < 2 else 0)"
    check(text, [[0.1, 0.2], [0, 1, 5]], np.sin([0.3, 0.6]))


def test_a_count_that_is_factored_out_keeps_the_test_of_its_label():
    text = "input x[2], a: int\nY[i < 2,j] = sum_{i <= k < 2, l < 30 | a == i} x[j]"
    check(text, [[1.0, 2.0], -(2**61)], np.zeros((2, 2)))


@pytest.mark.parametrize(
    "formula",
    ["sum_t x[t]*c", "sum_t x[t]*inf", "sum_t x[t]*mean_i x[i]", "sum_{t,k} x[t]*w[k]", "sum_{t,k} x[t]*x[t]*w[k]*c"],
)
def test_an_empty_sum_ignores_its_other_factors(formula):
    check(f"input x[N], c, w[K]\nL = {formula}", [np.zeros(0), np.nan, [np.inf, 1.0]], 0)
