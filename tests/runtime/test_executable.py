"""Calling programs, on both back ends."""

import gc
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import processes

from tensorad import pipeline
from tensorad.errors import AllocationError, ArgumentError, BoundsError
from tensorad.execution.executable import Executable
from tensorad.execution.recipe import Recipe
from tensorad.runtime import launcher

SCALE = "input X[M,N], a\nY[i,j] = a*X[i,j]\ns = sum_{i,j} X[i,j]\noutput Y, s"
GATHER = "y[k] = x[p[k]]"
FILL = "input a\nsize T\ny[i < T, j < T] = a"

both_backends = pytest.mark.parametrize("backend", ["c", "numpy"])
needs_launcher = pytest.mark.skipif(not launcher.is_buildable(), reason="needs Python's headers")


def executable(text, backend="c"):
    return Executable(Recipe.from_text(text), backend)


def unaligned(array):
    shifted = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    shifted[...] = array
    return shifted


@both_backends
def test_any_layout_and_dtype_gives_the_same_results(backend):
    kernel, x = executable(SCALE, backend), np.arange(12.0).reshape(3, 4)
    variants = [x, np.asfortranarray(x), x[::-1].copy()[::-1], np.repeat(x, 2, 1)[:, ::2], unaligned(x), x.tolist()]
    variants += [x.astype(dtype) for dtype in (">f8", "f2", "g", "i1", ">u4", "u8", object)]
    variants += [np.broadcast_to(x, x.shape), x.view(np.recarray), memoryview(x)]
    for variant in variants:
        for scalar in (2.0, 2, np.float64(2), np.array(2.0)) * 2:  # the second time is by the fast path
            y, total = kernel(variant, scalar)
            assert type(y) is np.ndarray and y.dtype == np.float64 and y.flags.writeable and (y == 2 * x).all()
            assert type(total) is np.float64 and total == 66
        assert (np.asarray(variant) == x).all()


@both_backends
def test_precision_follows_the_arguments_unless_it_is_given(backend):
    kernel, x = executable(SCALE, backend), np.ones((3, 4), np.float32)
    for _ in range(2):
        assert [result.dtype for result in kernel.run([x, 2.0], {}, "float64")] == [np.float64] * 2
        assert [result.dtype for result in kernel(x, 2.0)] == [np.float32] * 2
        assert [result.dtype for result in kernel(x, np.float64(2))] == [np.float64] * 2


@both_backends
def test_every_kind_of_value(backend):
    text = "input z[N]: complex, n[N]: int, keep[N]: bool\n"
    text += "w[i] = z[i]*n[i] if keep[i] else 0\nk = argmax_i n[i]\noutput w, k"
    kernel = executable(text, backend)
    for _ in range(2):
        w, k = kernel(np.array([1j, 2, 3j], np.complex64), np.array([2, 5, 3], np.int16), np.array([1, 0, 7]))
        assert w.dtype == np.complex64 and w.tolist() == [2j, 0, 9j] and type(k) is np.int64 and k == 1


@both_backends
def test_results_are_fresh(backend):
    kernel, x = executable("y[i] = x[i]\nz[i] = y[i]\noutput y, z", backend), np.arange(50_000.0)
    held = [result[1:][::2] for shift in range(6) for result in kernel(x + shift)]
    assert [view[0] for view in held] == [1 + shift for shift in range(6) for _ in "yz"]
    y, z = kernel(x)
    assert not any(np.shares_memory(a, b) for a, b in ((x, y), (x, z), (y, z)))


@both_backends
def test_a_bad_index_is_named(backend):
    kernel, x = executable(GATHER, backend), np.arange(3.0)
    assert kernel(x, np.array([2, 0, 1]))[0].tolist() == [2, 0, 1]
    with pytest.raises(BoundsError, match=r"p\[1\].*17"):
        kernel(x, np.array([0, 17, 1]))


@both_backends
def test_a_subscript_that_is_not_affine_is_checked_as_it_runs(backend):
    with pytest.raises(BoundsError, match="the subscript is 9"):
        executable("y[i < 4] = x[i*i]", backend)(np.zeros(9))


@both_backends
def test_nan_and_inf_raise_no_warning(backend):
    with np.errstate(all="raise"):
        np.testing.assert_equal(executable("y[i] = log(x[i])", backend)([0, -1])[0], [-np.inf, np.nan])


@both_backends
@pytest.mark.parametrize("extent", [10**7, 2**32, 2**60])
def test_a_result_that_cannot_fit_is_refused(backend, extent):
    with pytest.raises(AllocationError, match=rf"y of shape \({extent}, {extent}\)"):
        executable(FILL, backend)(1.0, T=extent)


def test_offsets_past_two_to_the_31(tmp_path):
    rows, columns = 2**16 + 1, 2**15 + 1
    x = np.memmap(tmp_path / "sparse", np.float32, "w+", shape=rows * columns)  # takes neither memory nor disk
    x[-1] = 5
    assert executable(GATHER)(x, [x.size - 1])[0].tolist() == [5]
    assert executable("input X[M,N]\ny[j] = X[M-1,j]")(x.reshape(rows, columns))[0][-1] == 5


@needs_launcher
def test_the_fast_path_takes_only_what_was_checked():
    kernel, x = executable(SCALE), np.ones((3, 4))
    assert kernel.repeat(x, 2.0) is None
    kernel(x, 2.0)
    assert kernel.repeat(x + 1, 3.0)[0].tolist() == (6 * x).tolist()
    others = [(x,), (x, 2.0, 2.0), (x.T, 2.0), (x.ravel(), 2.0), (x + 0j, 2.0), (x.astype("f4"), 2.0), (x, 2j), (x, x)]
    assert [kernel.repeat(*arguments) for arguments in others] == [None] * len(others)
    assert kernel.repeat(x, 2.0, M=3) is None


@needs_launcher
def test_the_fast_path_follows_size_keywords():
    kernel = executable(FILL)
    for extent in (40, 41):
        kernel(1.0, T=extent)
    assert [kernel.repeat(1.0, T=extent)[0].shape for extent in (40, 41)] == [(40, 40), (41, 41)]
    assert [kernel.repeat(1.0, **sizes) for sizes in ({}, {"T": 42}, {"T": 40.0}, {"U": 40})] == [None] * 4


def test_calls_keep_no_argument_result_or_kernel_alive():
    kernel, references = executable(SCALE), []
    for _ in range(3):
        x = np.ones((3, 4))
        references += [weakref.ref(x), weakref.ref(kernel(x, 2.0)[0])]
    del x
    assert not any(reference() is not None for reference in references)
    dropped = weakref.ref(kernel)
    del kernel
    gc.collect()
    assert dropped() is None


@needs_launcher
def test_the_fast_path_keeps_its_code_loaded():
    kernel = executable("y[i] = 41*x[i]")
    kernel(np.ones(3))
    repeat = kernel.repeat
    del kernel
    gc.collect()
    assert repeat(np.ones(3))[0].tolist() == [41] * 3


def test_a_new_large_size_compiles_nothing():
    kernel, stages = executable("y[i] = 2*x[i]"), []
    kernel(np.ones(1000))
    with pipeline.observed(lambda stage, *_: stages.append(stage)):
        assert all((kernel(np.ones(n))[0] == 2).all() for n in (129, 1001, 300_000))
    assert not stages


def test_threads_share_a_kernel_from_its_first_call():
    kernel, ready = executable(SCALE), threading.Barrier(6)

    def work(number):
        ready.wait()
        xs = [np.full((200 + (number + step) % 12, 300), float(number)) for step in range(30)]
        return all((y == 2 * number).all() for y, _ in [kernel(x, 2.0) for x in xs])

    with ThreadPoolExecutor(6) as executor:
        assert all(executor.map(work, range(6)))


@both_backends
def test_it_pickles(backend):
    kernel = executable(GATHER, backend)
    kernel([1.0, 2.0], [1])
    copy = pickle.loads(pickle.dumps(kernel))
    assert copy.backend == backend and copy([1.0, 2.0], [1])[0].tolist() == [2]


def test_the_environment_chooses_the_default_backend(monkeypatch):
    monkeypatch.setenv("TENSORAD_BACKEND", "numpy")
    assert (executable(GATHER, None).backend, executable(GATHER, "c").backend) == ("numpy", "c")
    monkeypatch.setenv("TENSORAD_BACKEND", "cuda")
    with pytest.raises(ArgumentError, match="TENSORAD_BACKEND must be 'c' or 'numpy', not 'cuda'"):
        executable(GATHER, None)


def test_without_a_compiler_numpy_runs_with_one_warning():
    script = """
        import warnings, tensorad as ta
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            print(ta.compile("y = 2*x")(1.0), ta.compile("y = 3*x")(1.0))
        print(len(caught), "set CC" in str(caught[0].message))
    """
    assert processes.run(script, CC="/no/such/compiler", TENSORAD_BACKEND="").split() == ["2.0", "3.0", "1", "True"]


def test_without_pythons_headers_calls_are_still_right():
    script = """
        import sysconfig
        sysconfig.get_path = lambda name: "/no/such/folder"
        from tensorad.execution import executable, recipe
        kernel = executable.Executable(recipe.Recipe.from_text("y = 2*x"), "c")
        print(*kernel(1.0), *kernel(2.0), kernel.repeat(2.0))
    """
    assert processes.run(script) == "2.0 4.0 None"


def test_a_warm_start_imports_no_compiler_library_and_runs_no_subprocess():
    script = """
        import subprocess, sys, numpy as np
        {}
        import tensorad as ta
        value, gradient = ta.value_and_grad(ta.compile("s = sum_i (x[i+1] - x[i])^2"))(np.arange({}))
        print(value, *sorted({{"lark", "islpy", "sympy", "jinja2", "scipy", "pycparser"}} & set(sys.modules)))
    """
    processes.run(script.format("", 200.0), TENSORAD_BACKEND="c")
    assert processes.run(script.format("subprocess.Popen = None", 300.0), TENSORAD_BACKEND="c") == "299.0"


def test_bits_do_not_depend_on_the_number_of_threads():
    script = """
        import hashlib, numpy as np, tensorad as ta
        rng = np.random.default_rng(0)
        kernel = ta.value_and_grad(ta.compile("s = sum_n tanh(sum_d w[d]*X[n,d])"))
        value, gradient = kernel(rng.normal(size=40), rng.normal(size=(30_000, 40)))
        print(value.hex(), hashlib.sha256(gradient).hexdigest())
    """
    assert len({processes.run(script, OMP_NUM_THREADS=threads, TENSORAD_BACKEND="c") for threads in (1, 2, 5)}) == 1
