"""What the scheduler makes of typical work. These tests look at schedules, and run no C."""

import math

from tensorad import autodiff, pipeline
from tensorad.ir import expr
from tensorad.ir.order import components
from tensorad.ir.sizes import evaluate
from tensorad.schedule.machine import Machine
from tensorad.schedule.scheduler import schedule
from tensorad.schedule.tree import Nest, Steps, Tiles, walk

AVX512 = Machine(vector_bytes=64, registers=32)
GRAVITY = "input R[N,3]\nE = sum_{i, j < i} rsqrt(sum_d (R[i,d] - R[j,d])^2 + 0.01)"
WAVE = """input u0[N], c[N]
size T
u[t < T, i < N] = u0[i] if t < 2 else 2*u[t-1,i] - u[t-2,i] + c[i]*(pad(u[t-1,i-1]) - 2*u[t-1,i] + pad(u[t-1,i+1]))
L = sum_i u[T-1,i]^2"""


def scheduled(text, gradient=True, machine=AVX512, typical=None, **fixed):
    program = pipeline.parse(text)
    program = autodiff.grad(program, None, value=True) if gradient else autodiff.lower(program)
    return schedule(program, 8, fixed, typical or {}, machine)


def nodes(plan, kind):
    return [node for node in walk(plan.body) if isinstance(node, kind)]


def workspace(plan, **sizes):
    """In elements, with one copy of what each thread has its own of."""
    definitions = plan.context.definitions
    for (size,) in components(definitions, lambda size: expr.sizes(definitions[size])):
        (sizes[size.name],) = evaluate([definitions[size]], sizes)
    program = plan.context.program
    temporaries = (b for name, b in plan.buffers.items() if name not in (*program.inputs, *program.outputs))
    return sum(evaluate([buffer.elements for buffer in temporaries], sizes))


def heaviest_plan(plan):
    return max((plan.context.plan(*nest.tasks) for nest in nodes(plan, Nest)), key=lambda each: each.cycles)


def test_a_pairwise_energy_never_stores_all_pairs():
    assert workspace(scheduled(GRAVITY), N=30_000) < 100 * 30_000


def test_pairs_are_computed_again_rather_than_kept_across_a_global_sum():
    plan = scheduled("input X[N,3]\nK[i,j] = exp(-sum_d (X[i,d] - X[j,d])^2)\nL = log(sum_{i,j} K[i,j])")
    assert workspace(plan, N=30_000) < 100 * 30_000


def test_attention_never_stores_all_scores():
    text = """input Q[N,D], K[N,D], V[N,D]
S[i,j] = sum_d Q[i,d]*K[j,d]
Z[i] = logsumexp_{j <= i} S[i,j]
L = sum_{i,d} (sum_{j <= i} exp(S[i,j] - Z[i])*V[j,d])^2"""
    assert workspace(scheduled(text, typical={"D": 96}), N=30_000, D=64) < 30_000**2 / 10


def test_a_value_that_needs_only_the_last_state_keeps_a_window():
    assert workspace(scheduled(WAVE, gradient=False), N=1000, T=100_000) < 10 * 1000


def test_checkpointing_keeps_about_the_root_of_the_states():
    frugal = Machine(vector_bytes=64, registers=32, short_of_memory=True)
    assert workspace(scheduled(WAVE), N=1000, T=40_000) > 40_000 * 1000
    assert workspace(scheduled(WAVE, machine=frugal), N=1000, T=40_000) < 4 * math.sqrt(40_000) * 1000


def test_a_matrix_product_gets_a_register_tile_that_fits_the_machine():
    for machine in (AVX512, Machine(vector_bytes=32, registers=16)):
        plan = heaviest_plan(scheduled("F[i,j] = sum_k X[i,k]*Y[k,j]", gradient=False, machine=machine))
        assert (plan.vector.name, plan.order[-1].name) == ("j", "k")
        assert machine.registers / 2 <= math.prod(plan.unroll.values()) < machine.registers


def test_thin_coordinates_are_transposed_to_vectorise_over_bodies():
    plan = scheduled(GRAVITY)
    assert heaviest_plan(plan).vector.name == "j"
    assert plan.buffers["R_T"].axes == (1, 0)


def test_a_stencil_and_its_adjoint_are_one_pass_with_a_halo():
    plan = scheduled("L = sum_{i,j} sqrt((U[i+1,j] - U[i,j])^2 + (U[i,j+1] - U[i,j])^2 + 1)")
    (tiles,) = nodes(plan, Tiles)
    assert tiles.chunks is not None
    assert tiles.private == ("L",)
    assert any(halo.before == -1 for halo in tiles.aligned.values())


def test_a_convolution_has_no_scatter():
    plan = scheduled("Y[i] = sum_k X[i+k]*W[k]\nL = sum_i Y[i]^2", W_0=31)
    assert all(task.statement.is_gather for nest in nodes(plan, Nest) for task in nest.tasks)


def test_a_segment_sum_is_one_loop():
    text = "input w[N], label[N]: int\nsize B\nH[b < B] = sum_{n | label[n] == b} w[n]"
    assert {len(nest.indices) for nest in nodes(scheduled(text, gradient=False), Nest)} == {1}


def test_a_batch_of_recurrences_is_shared_out_around_the_time_loop():
    plan = scheduled(
        "input W[D,D], X[T,B,D]\nH[t,b,i] = tanh(X[t,b,i] + sum_j W[i,j]*pad(H[t-1,b,j]))", False, typical={"D": 96}
    )
    assert any(isinstance(node, Steps) for tiles in nodes(plan, Tiles) for node in tiles.body)


def test_small_work_stays_on_one_thread():
    assert nodes(scheduled("L = sum_i (x[i+1] - x[i]^2)^2", x_0=20), Tiles) == []


def test_a_chain_of_products_is_reordered():
    plan = scheduled("T[i,j,k] = sum_{p,q,r} G[p,q,r]*A[i,p]*B[j,q]*C[k,r]", gradient=False)
    assert max(len(nest.indices) for nest in nodes(plan, Nest)) == 4


def test_each_product_in_a_tangent_has_its_own_panel():
    plan = scheduled("Y[i,j] = sum_k (A[i,k]*B[k,j] + C[i,k]*D[k,j])", gradient=False)
    assert sum(plan.context.plan(*nest.tasks).panel is not None for nest in nodes(plan, Nest)) == 2


def test_a_triangular_solve_spends_its_time_in_a_product_over_many_steps():
    plan = scheduled("input C[N,N], B[N,M]\nY[i < N, m < M] = B[i,m] - sum_{k < i} C[i,k]*Y[k,m]", gradient=False)
    assert math.prod(heaviest_plan(plan).unroll.values()) >= 16
    assert workspace(plan, N=4000, M=4000) < 4000**2 / 4
