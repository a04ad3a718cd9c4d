import os
import signal
import time

import numpy as np
import pytest

import tensorad as ta

pytestmark = pytest.mark.integration
dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

INPUTS = "input w[D], X[N,D], y[N]\nz[n] = sum_d X[n,d]*w[d]\n"
RIDGE = INPUTS + "L = mean_n softplus(-y[n]*z[n]) + 0.1*sum_d w[d]^2"


def arguments(rows=50):
    rng = np.random.default_rng(0)
    return rng.normal(size=4), rng.normal(size=(rows, 4)), rng.normal(size=rows)


def assert_same(ours, theirs):
    np.testing.assert_allclose(ours[0], theirs[0], rtol=1e-12)
    for a, b in zip(ours[1], theirs[1], strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-10, atol=1e-14, strict=True)


@pytest.mark.parametrize("argnums", [("w",), ("y", "w", "X"), ("X",)])
@pytest.mark.parametrize(
    "text",
    [
        RIDGE,
        INPUTS + "count = sum_n (y[n] > 0)\nL = sqrt(sum_{n | y[n] > 0} z[n]^2 / count)",
        INPUTS + "C[d,e] = mean_n X[n,d]*X[n,e]*z[n]\nL = sum_{d,e} C[d,e]^2 * sum_n y[n]*z[n]",
        INPUTS + "L = sum_d w[d]^2 * sum_n y[n]^2",
    ],
    ids=["ridge", "root", "moments", "product"],
)
def test_agrees_with_the_whole(text, argnums):
    kernel, (w, x, y) = ta.compile(text, "numpy"), arguments()
    lazy = ta.chunked_value_and_grad(kernel, argnums)(w, da.from_array(x, ((20, 1, *[3] * 9, 2), 2)), y)
    assert_same(dask.compute(*lazy), ta.value_and_grad(kernel, argnums)(w, x, y))


def test_a_traced_loss_along_its_last_axis():
    def loss(parameters, x, y):
        return np.mean((parameters["w"] @ x + parameters["b"] - y) ** 2)

    w, x, y = (array.astype(np.float32) for array in arguments())
    parameters = {"w": w, "b": 0.5}
    lazy = ta.chunked_value_and_grad(loss)(parameters, da.from_array(x.T, (4, 25)), da.from_array(y, 7))
    (value, gradient), expected = dask.compute(*lazy), ta.value_and_grad(loss)(parameters, x.T, y)
    assert value.dtype == lazy[0].dtype == np.float32
    np.testing.assert_allclose(value, expected[0], rtol=1e-5)
    for name in parameters:
        np.testing.assert_allclose(gradient[name], expected[1][name], rtol=1e-4)


def test_errors_name_the_cause():
    w, x, y = arguments()
    f, rows = ta.chunked_value_and_grad(ta.compile(RIDGE, "numpy")), da.from_array(x, (10, 4))
    with pytest.raises(ta.SplitError, match="axis 1 of X: L takes a maximum"):
        ta.chunked_value_and_grad(ta.compile(INPUTS + "L = max_{n,d} X[n,d]*w[d]"))(w, da.from_array(x, (50, 2)), y)
    with pytest.raises(ta.ArgumentError, match="no argument is a Dask array"):
        f(w, x, y)
    with pytest.raises(ta.ShapeError, match="axis 0 of y"):
        f(w, rows, y[1:])
    with pytest.raises(ta.ShapeError, match="compute_chunk_sizes"):
        f(w, rows[rows[:, 0] > 0], y)
    with pytest.raises(ta.ArgumentError, match="scalar"):
        ta.chunked_value_and_grad(ta.compile(INPUTS + "L[d] = sum_n X[n,d]*z[n]"))(w, rows, y)
    picked = ta.chunked_value_and_grad(ta.compile("L = sum_n w[label[n]]", "numpy"))
    with pytest.raises(ta.BoundsError, match="label"):
        picked(w, da.arange(6, chunks=2))[0].compute()


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(folder), "silence_logs": 50}
    environment = {"TENSORAD_CACHE_DIR": str(folder / "cache")}  # empty, so the workers must compile
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, env=environment, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_kernels_and_derivatives_run_on_every_worker(client):
    w, x, y = arguments()
    kernels = [(ta.grad(ta.compile(RIDGE)), (w, x, y)), (ta.hessian(lambda w: ta.sum(np.tanh(x @ w))), (w,))]
    for kernel, args in kernels:
        for worker in client.nthreads():
            np.testing.assert_allclose(
                client.submit(kernel, *args, workers=[worker], pure=False).result(), kernel(*args)
            )


def test_survives_a_worker_that_is_killed_midway(client, tmp_path):
    (w, x, y), kernel, gate = arguments(400), ta.compile(RIDGE), tmp_path / "open"

    def held_back(block, block_id=None):
        while block_id[0] >= 6 and not gate.exists():
            time.sleep(0.02)
        return block

    rows = da.from_array(x, (50, 4)).map_blocks(held_back, meta=x[:0])
    distributed.wait(loaded := rows[:300].persist(), timeout=60)
    futures = client.compute(list(ta.chunked_value_and_grad(kernel)(w, da.concatenate([loaded, rows[300:]]), y)))

    # The worker that holds the most dies with its share of the data, and with the last chunks still to come.
    held, processes = client.has_what(), client.run(os.getpid)
    victim = max(held, key=lambda worker: len(held[worker]))
    assert held[victim] and not any(future.done() for future in futures)
    os.kill(processes[victim], signal.SIGKILL)
    gate.touch()
    value, gradient = (future.result(timeout=120) for future in futures)
    assert victim not in client.nthreads()
    assert_same((value, [gradient]), ta.value_and_grad(kernel, (0,))(w, x, y))
