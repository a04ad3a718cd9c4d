"""Emitted C is free of warnings and of undefined behaviour, and allocates nothing when it is given a workspace."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from support import linked

from tensorad import autodiff, pipeline
from tensorad.emit.c.files import FAST_FLAGS
from tensorad.execution.executable import Executable

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="counts allocations with the GNU linker's --wrap")

# A shape in a list stands for integers below its last number.
KERNELS = {
    "product": ("F[i,j] = sum_k X[i,k]*Y[k,j]", [(37, 19), (19, 45)]),
    "strided": ("Y[c,i] = tanh(sum_{k < 3} pad(X[c,2*i+k-1])*W[k]*G[i])", [(3, 41), (3,), (21,)]),
    "stencil": ("input U[N,M]\nL = sum_{i,j} (U[(i+1)%N,j] - U[i,(j-1)%M])^2", [(301, 403)]),
    "pairs": ("input R[N,3], s\nE = sum_{i, j < i} rsqrt(sum_d (R[i,d]-R[j,d])^2 + s^2)", [(29, 3), ()]),
    "labels": ("L = mean_n (logsumexp_c Z[n,c] - Z[n,label[n]])", [(13, 21), [13, 21]]),
    "scatter": ("input to[E]: int, X[E,D]\nM[v < 3, d] = max_{e | to[e] == v} X[e,d]", [[40, 3], (40, 5)]),
    "recurrence": ("H[t,i] = sin(X[t,i] + (sum_j W[i,j]*H[t-1,j] if t > 0 else 0))", [(6, 9), (9, 9)]),
    "special": ("Y[i] = lgamma(1 + x[i]^2) + erf(x[i])*atan2(x[i], 2) if x[i] > -1 else softplus(x[i])", [(35,)]),
    "complex": ("input z[N]: complex\nY[k < N] = sum_n z[n]*exp(-2j*pi*k*n/N)", [(11,)]),
    "empty": ("Y[i] = sum_k X[i+k]*W[k] + sum_j E[j]", [(2,), (5,), (0,)]),
}  # fmt: skip


def sample(name, dtype):
    """A kernel's value and adjoint in one program, with arguments for it."""
    text, shapes = KERNELS[name]
    primal, rng = pipeline.parse(text), np.random.default_rng(0)
    arguments = [
        rng.integers(shape[-1], size=shape[:-1]) if isinstance(shape, list) else rng.normal(size=shape).astype(dtype)
        for shape in shapes
    ]
    if name == "complex":
        arguments = [argument * (1 + 2j) for argument in arguments]
    seeds = [np.cos(result.real).astype(result.dtype) for result in Executable(primal, "numpy")(*arguments)]
    return replace(autodiff.vjp(primal, value=True), name=name + "_adjoint"), [*arguments, *map(np.asarray, seeds)]


def write(folder, program, dtype="float64"):
    for suffix, text in zip("ch", pipeline.c_library([program], program.name, dtype), strict=True):
        (folder / f"{program.name}.{suffix}").write_text(text)


def check(folder, name, dtype, command):
    program, arguments = sample(name, dtype)
    write(folder, program, dtype)
    status, own, given = linked.run(folder, program.name, program.name, program, arguments, {}, command)
    assert status == 0
    for a, b, expected in zip(own, given, Executable(program, "numpy")(*arguments), strict=True):
        np.testing.assert_array_equal(a, b)
        np.testing.assert_allclose(a, expected, atol=np.finfo(dtype).eps * 1e3 * np.abs(expected).max(initial=1))


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize(
    ("compiler", "dtype", "target"),
    [("gcc", "float64", []), ("clang", "float32", ["-march=native"])],
    ids=["gcc", "clang"],
)
def test_clean_under_warnings_and_sanitizers(compiler, dtype, target, name, tmp_path):
    linked.require(compiler, *linked.SANITIZERS, *target)
    check(tmp_path, name, dtype, [compiler, "-Og", *target, *linked.WARNINGS, *linked.SANITIZERS])


@pytest.mark.parametrize(
    ("compiler", "name"), [("gcc", "product"), ("gcc", "stencil"), ("gcc", "labels"), ("clang", "stencil")]
)
def test_clean_with_the_flags_in_the_header(compiler, name, tmp_path):
    linked.require(compiler, *FAST_FLAGS.split())
    check(tmp_path, name, "float64", [compiler, *FAST_FLAGS.split(), *linked.WARNINGS])


def test_a_bad_subscript_is_a_status_and_touches_nothing_outside(tmp_path):
    linked.require("gcc", *linked.SANITIZERS)
    program, arguments = sample("labels", "float64")
    arguments[1][[3, 5]] = 21, -(2**62)
    write(tmp_path, program)
    assert linked.run(tmp_path, program.name, program.name, program, arguments, {}, ["gcc", *linked.SANITIZERS])[0] == 2
