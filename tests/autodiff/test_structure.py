"""What derivative programs look like: their guards, their storage and their growth."""

import textwrap

import numpy as np
import pytest
from support.differences import assert_all_close, check_both_modes, run

from tensorad import autodiff
from tensorad.emit.tdsl import emit_tdsl
from tensorad.errors import ArgumentError, CompileError
from tensorad.frontend import text
from tensorad.ir.expr import Size, postorder
from tensorad.optimize.simplify import simplify


def parse(source):
    return text.parse(textwrap.dedent(source).strip())


def intermediates(program):
    return [tensor for tensor in program.defined if tensor.name not in program.outputs]


def long_axes(tensor):
    return sum(Size("N") in postorder(extent) for extent in tensor.shape)


def test_an_adjoint_keeps_its_primals_loops_and_the_users_names():
    program = parse("T[i] = tanh(X[i])\nY[i] = sum_k T[i+k]*W[k]")
    adjoint = autodiff.vjp(program)
    assert (adjoint.inputs, adjoint.outputs) == (("X", "W", "dY"), ("dX", "dW"))
    (primal,), (transposed,), (chained,) = (
        p.statements for p in (program.tensors["Y"], *map(adjoint.tensors.get, ["dT", "dX"]))
    )
    assert (transposed.indices, set(transposed.conditions)) == (primal.indices, set(primal.conditions))
    assert repr(transposed.subscripts) == "(i+k,)"
    assert {read.tensor for read in chained.reads} == {"dT", "T"}


def test_names_never_collide():
    program = parse("input x, dx\ndy = x*dx\ny = dy^2")
    adjoint = autodiff.vjp(program, value=True)
    assert_all_close(run(adjoint, [2, 3, 1]), [36, 36, 24])


ORDINARY = [
    "Z[n,h] = relu(sum_d X[n,d]*W[d,h])\nA[n,o] = relu(sum_h Z[n,h]*V[h,o])\nL = sum_{n,o} A[n,o]^2",
    "C[o,i] = sum_{c,k} X[c,i+k]*W[o,c,k]\nP[o,i] = max_{k < 2} C[o,2*i+k]\nL = sum_{o,i} P[o,i]",
    "input X[N,D], W[D,C], y[N]: int\nZ[n,c] = sum_d X[n,d]*W[d,c]\nL = mean_n (logsumexp_c Z[n,c] - Z[n,y[n]])",
    "input X[M,D], W[D,P], v[M*P]\nZ[m,p] = sum_d X[m,d]*W[d,p]\nL = sum_i Z[i//P,i%P]*v[i]",
    "input X[T,H], W[H,H]\nh[t,i] = tanh(X[t,i] + sum_j W[i,j]*pad(h[t-1,j]))\nL = sum_i h[T-1,i]",
    """
    input X[T,H], W[2,H,H]
    z[t,g,i] = X[t,i] + sum_j W[g,i,j]*pad(h[t-1,j])
    c[t < T, i < H] = sigmoid(z[t,0,i])*pad(c[t-1,i]) + X[t,i]
    h[t < T, i < H] = sigmoid(z[t,1,i])*tanh(c[t,i])
    L = sum_i c[T-1,i]
    """,
]


@pytest.mark.parametrize("source", ORDINARY)
def test_ordinary_kernels_need_no_masks(source):
    for transform in (autodiff.grad, autodiff.jvp, autodiff.hvp):
        for tensor, statement in transform(parse(source)).statements():
            assert not tensor.name.endswith("_used") or transform is autodiff.hvp
            if tensor.order and len(statement.indices) > 2 and statement.reduced and "max_" not in source:
                assert not any(condition.has_reads for condition in statement.conditions)


def test_a_constant_seed_skips_dropped_contributions():
    program = parse("input x[N], label[N]: int\nm[c < 2] = sum_{n | label[n] == c} x[n]\nL = sum_c m[c]")
    assert_all_close(run(autodiff.grad(simplify(program)), [[1, 2, 3], [1, -1, 2]]), [[1, 0, 0]])


def test_many_taps_that_cover_a_tensor_leave_no_guard():
    taps = " + ".join(f"T[i+{p},j+{q}]" for p in range(5) for q in range(5))
    gradient = autodiff.grad(parse(f"T[i,j] = log(X[i,j])\nL = sum_{{i,j}} ({taps})^2"))
    assert [len(statement.conditions) for statement in gradient.tensors["dX"].statements] == [4]


def test_a_mask_has_only_the_axes_that_it_needs():
    gathered = parse("input X[N,D], src[E]: int\nT[n,d] = tanh(X[n,d])\nL = sum_{e,d} T[src[e],d]")
    assert autodiff.grad(gathered).tensors["dT_used"].shape == (Size("N"),)
    ragged = parse("""
        input X[T,B,H], W[H,H], last[B]: int
        h[t,b,i] = tanh(X[t,b,i] + sum_j W[i,j]*pad(h[t-1,b,j]))
        L = sum_{b,i} h[last[b],b,i]
    """)
    assert autodiff.grad(ragged).tensors["dh_used"].shape == (Size("T"), Size("B"))


THIN = [
    "input x[N]\na[i] = x[i+1]*x[i]\nb[i] = sin(a[i+1] - a[i])\nL = sum_i b[i]^2",
    "input x[N]\na[i < N] = x[(i+1)%N]*x[i]\nb[i < N] = a[(i-1)%N]*a[i]\ny[i] = exp(b[i])",
    "input x[N], w[K]\na[i] = sum_k x[i+k]*w[k]\nb[i] = sum_k a[i+k]^2*w[k]\ny[i] = exp(b[i])",
    "input x[N,D], W[D,D]\na[n,i] = sum_j W[i,j]*x[n,j]\ny[n] = sum_i tanh(a[n,i])",
    "input x[N], tri[N,3]: int\na[e] = sum_k x[tri[e,k]]^2\nL = sum_e sqrt(a[e])",
    "input x[N]\nsize T\nu[t < T, n] = x[n] if t == 0 else sin(u[t-1,n])\ny[n] = u[T-1,n]",
]


@pytest.mark.parametrize("source", THIN)
def test_thin_matrices_are_never_stored_dense_on_the_way(source):
    for transform in (autodiff.jacobian, autodiff.hessian):
        assert max(map(long_axes, intermediates(transform(parse(source), ["x"])))) == 1


def test_a_diagonal_derivative_takes_one_pass():
    program = parse("""
        input x[N], w[H]
        u[n] = sum_h tanh(w[h]*x[n])
        ux[n] = diff(u[n], x[n])
        uxx[n] = diff(ux[n], x[n])
        L = sum_n uxx[n]^2
    """)
    gradient = autodiff.grad(program, value=True)
    assert max(map(long_axes, gradient.defined)) == 1
    assert max(len(statement.indices) for _, statement in gradient.statements()) == 2
    t = np.tanh(np.outer([0.1, 0.2], [1, 2]))
    assert_all_close(run(program, [[0.1, 0.2], [1, 2]]), [np.sum(((-2 * t * (1 - t**2)) @ [1, 4]) ** 2)])


def test_readers_of_a_banded_derivative_are_split_by_band():
    program = autodiff.lower(parse("input x[N], v[N]\nd[i] = x[i+1]*x[i]\ny[i] = sum_j diff(d[i], x[j])*v[j]"))
    assert max(len(statement.indices) for _, statement in program.statements()) == 1
    assert_all_close(run(program, [[1, 2, 3], [1, 10, 100]]), [[12, 230]])


def test_a_derivative_by_an_intermediate_holds_its_other_elements_fixed():
    program = parse("h[t] = x[t]*pad(h[t-1], 1)\ns = sum_t h[t]^2\ng[t] = diff(s, h[t])")
    assert_all_close(run(program, [[2, 3]]), [[4, 12]])


def test_a_derivative_inside_a_recurrence():
    descent = parse("""
        input x0[N]
        size T
        x[t < T, i < N] = x0[i] if t == 0 else x[t-1,i] - 0.25*diff(E[t-1], x[t-1,i])
        E[t < T] = sum_{i < N} x[t,i]^2
        last[i] = x[T-1,i]
    """)
    assert_all_close(run(descent, [[4, 8]], {"T": 3}), [[1, 2]])
    check_both_modes(descent, [np.array([4.0, 8])], {"T": 3})


def test_a_derivative_that_needs_itself_is_refused():
    with pytest.raises(CompileError, match="itself"):
        autodiff.lower(parse("input x[T]\nh[t < T] = x[t]^2 + (diff(h[t-1], x[t-1]) if t > 0 else 0)"))


def test_the_jacobian_takes_the_cheaper_way():
    def volume(program):
        return max(map(long_axes, program.defined))

    assert volume(autodiff.jacobian(parse("input x[2]\nsize N\na[i < N] = sin(i*x[0])\ny[i] = sum_{j <= i} a[j]"))) == 1
    assert volume(autodiff.jacobian(parse("input x[N]\na[i] = sum_{j <= i} x[j]\ny[k < 2] = sum_i a[i]^k"))) == 1


def by_grad(source):
    program = parse(source)
    for _ in range(8):
        program = autodiff.grad(program)
    return program


def by_diff(source):
    steps = (f"y{n + 1} = diff(y{n or ''}, x)" for n in range(8))
    return autodiff.lower(parse("\n".join([source, *steps])))


@pytest.mark.parametrize("nest", [by_grad, by_diff])
@pytest.mark.parametrize("source", ["y = exp(sin(x))", "s = sin(x)\ne = exp(s)\ny = e"])
def test_high_orders_share_their_nodes(nest, source):
    program = nest(source)
    assert_all_close(run(program, [0.0]), [217])
    assert len(emit_tdsl(program)) < 20_000


def test_a_wide_body_gives_an_adjoint_of_linear_size():
    def adjoint(terms):
        return autodiff.grad(parse(f"input x[{terms}]\nL = ({' + '.join(f'sin(x[{k}])' for k in range(terms))})^2"))

    def size(program):
        return sum(len(list(postorder(statement.body))) for _, statement in program.statements())

    assert size(adjoint(400)) < 5 * size(adjoint(100))
    x = np.linspace(0, 1, 100)
    assert_all_close(run(adjoint(100), [x]), [2 * np.sin(x).sum() * np.cos(x)])


def test_a_pullback_keeps_what_is_costly_and_small():
    pairwise = parse("input X[N,D]\nK[i,j] = exp(-sum_d (X[i,d] - X[j,d])^2)\ns[i] = sum_j K[i,j]\nL = sum_i log(s[i])")
    assert set(autodiff.split_vjp(pairwise).kept) == {"X", "s"}
    layer = parse("input X[N,D], W[D,H]\nZ[n,h] = tanh(sum_d X[n,d]*W[d,h])\nL = sum_{n,h} Z[n,h]^2")
    assert "Z" in autodiff.split_vjp(layer, typical={"N": 2048, "D": 96, "H": 96}).kept
    assert "Z" not in autodiff.split_vjp(layer, typical={"N": 2048, "D": 3, "H": 2048}).kept
    steps = parse("input x[N]\nsize T\nu[t < T, n] = x[n] if t == 0 else sin(u[t-1,n])\nL = sum_n u[T-1,n]")
    assert "u" in autodiff.split_vjp(steps).kept


def test_a_maximum_is_never_kept_without_its_terms():
    nearest = parse("input X[N,D], C[K,D]\nm[n] = min_k sum_d (X[n,d] - C[k,d])^2\nL = sum_n m[n]")
    assert set(autodiff.split_vjp(nearest).kept) == {"X", "C"}


def test_vmap_leaves_alone_what_is_not_batched():
    program = parse("input A[M,N], x[N], at: int\nT[i,j] = exp(A[i,j])\ny[i] = sum_j T[i,j]*x[j] + x[at]")
    batched = autodiff.vmap(program, [None, 0, 0], [1])
    assert (batched.tensors["T"].rank, batched.tensors["y"].shape) == (2, (Size("M"), Size("B")))
    assert_all_close(run(batched, [np.zeros((1, 2)), [[1, 2], [3, 4]], [0, 1]]), [[[4, 11]]])
    with pytest.raises(IndexError):
        run(batched, [np.zeros((1, 2)), [[1, 2], [3, 4]], [0, 2]])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda program: autodiff.grad(program), "scalar result"),
        (lambda program: autodiff.vjp(program, ["z"]), "no input named z"),
        (lambda program: autodiff.jvp(program, ["k"]), "k is int"),
        (lambda program: autodiff.vjp(program, ["x", "x"]), "twice"),
        (lambda program: autodiff.vmap(program, [0, None], [None]), "cannot be None"),
        (lambda program: autodiff.vmap(program, [2, None], [0]), "no axis 2"),
        (lambda program: autodiff.vmap(program, [0], [0]), "one batch axis"),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises(ArgumentError, match=message):
        misuse(parse("input x[N], k: int\ny[i] = k*x[i]"))
