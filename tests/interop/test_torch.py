import copy
import pickle
import sys

import numpy as np
import pytest
from support import processes

import tensorad as ta

pytestmark = pytest.mark.integration
torch = pytest.importorskip("torch")

CONV = "input X[N], W[K]\nY[i] = tanh(sum_k X[i+k]*W[k])"
LOSS = "input w[D], X[N,D], label[N]: int\nL = mean_n (logsumexp_d (X[n,d]*w[d]) - X[n,label[n]]^2)"
SEVERAL = "input x[N], a\nY[i] = exp(a*x[i])\nbest = argmax_i x[i]\nS = sum_i Y[i]*x[i]\noutput Y, S, best"
SCAN = "input a, x[N]\nsize T\nh[t < T] = sin(x[t % N] + (a*h[t-1] if t > 0 else 0))"
COMPLEX = "input z[N]: complex, r[N]\nY[i] = exp(z[i])*conj(z[N-1-i])*r[i]"
COMPLEX_LOSS = "input z[N]: complex, r[N]\nL = sum_i r[i]*real(z[i]^3)"


def conv(x, w):
    return torch.tanh(x.unfold(0, len(w), 1) @ w)


def loss(w, x, label):
    return (torch.logsumexp(x * w, 1) - x.gather(1, label[:, None])[:, 0] ** 2).mean()


def random(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


CASES = {
    "conv": (CONV, lambda: (random(7), random(3)), {}),
    "loss": (LOSS, lambda: (random(3), random(4, 3), torch.tensor([0, 2, 1, 2], dtype=torch.int32)), {}),
    "several": (SEVERAL, lambda: (random(4), random()), {}),
    "scan": (SCAN, lambda: (random(), random(3)), {"T": 5}),
    "complex": (COMPLEX, lambda: (random(3, dtype=torch.complex128), random(3)), {}),
    "complex_loss": (COMPLEX_LOSS, lambda: (random(3, dtype=torch.complex128), random(3)), {}),
}


@pytest.mark.parametrize(("case", "backend"), [*((case, "numpy") for case in CASES), ("conv", "c"), ("loss", "c")])
def test_first_and_second_derivatives(case, backend):
    text, arguments, sizes = CASES[case]
    operation = ta.to_torch(ta.compile(text, backend))

    def f(*args):
        return operation(*args, **sizes)

    assert torch.autograd.gradcheck(f, arguments(), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(f, arguments(), check_fwd_over_rev=True)


def test_tensors_are_not_copied(monkeypatch):
    from tensorad.execution.executable import Executable

    seen, run = [], Executable.run

    def spy(self, arguments, *rest):
        seen.append((arguments, results := run(self, arguments, *rest)))
        return results

    monkeypatch.setattr(Executable, "run", spy)
    w, x, label = CASES["loss"][1]()
    ta.to_torch(ta.compile(LOSS))(w, x, label).backward()
    ((arguments, results),) = seen  # one pass gave both the value and the gradient
    assert [array.ctypes.data for array in arguments[:2]] == [w.data_ptr(), x.data_ptr()]
    assert [array.ctypes.data for array in results[1:]] == [w.grad.data_ptr(), x.grad.data_ptr()]


def test_a_gradient_carries_no_graph_unless_one_is_asked_for():
    f, arguments = ta.to_torch(ta.compile(LOSS)), CASES["loss"][1]()
    for wanted in (False, True):
        assert torch.autograd.grad(f(*arguments), arguments[0], create_graph=wanted)[0].requires_grad == wanted


def test_a_kept_graph_gives_fresh_gradients_each_time():
    w, x, label = CASES["loss"][1]()
    (expected,) = torch.autograd.grad(loss(w, x, label.long()), w)
    value = ta.to_torch(ta.compile(LOSS))(w, x, label)
    for _ in range(3):
        value.backward(retain_graph=True)
    (-0.5 * value).backward()
    torch.testing.assert_close(w.grad, 2.5 * expected)


def test_an_unused_output_adds_no_nan():
    x = torch.tensor([0.0, 4.0], requires_grad=True)
    ta.to_torch(ta.compile("A[i] = sqrt(x[i])\nB[i] = x[i]^2\noutput A, B", "numpy"))(x)[1].sum().backward()
    assert x.grad.tolist() == [0, 8]


def test_changing_an_input_before_backward_is_caught():
    x, w = random(7) * 1, random(3)
    y = ta.to_torch(ta.compile(CONV))(x, w)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_layouts_precisions_and_plain_values():
    f = ta.to_torch(ta.compile("Y[i,j] = a*X[i,j] + b[j]", "numpy"))
    x, b = random(3, 2, dtype=torch.float32), random(1, dtype=torch.float32).expand(3)
    torch.testing.assert_close(f(0.5, X=x.T, b=b), 0.5 * x.T + b)
    assert f(2, x.T, np.ones(3)).dtype == torch.float64
    half = x.detach().bfloat16().requires_grad_()
    f(2, half.T, b).sum().backward()
    torch.testing.assert_close(half.grad, torch.full_like(half, 2))
    assert f(2, x[:0], torch.ones(2)).shape == (0, 2)


def test_errors_name_the_cause():
    f = ta.to_torch(ta.compile(LOSS))
    w, x, label = CASES["loss"][1]()
    with pytest.raises(ta.ArgumentError, match=r"X is on the device meta.*X\.cpu\(\)"):
        f(w, x.to("meta"), label)
    with pytest.raises(ta.ArgumentError, match="to_dense"):
        f(w, x.to_sparse(), label)
    with pytest.raises(ta.ShapeError, match="axis 1 of X"):
        f(w, x[:, :2], label)
    with pytest.raises(ta.ArgumentError, match="label must hold integers"):
        f(w, x, label.double())
    with pytest.raises(ta.BoundsError, match="label"):
        f(w, x, label + 1)


def test_function_transforms():
    f, g = ta.to_torch(ta.compile(CONV, "numpy")), ta.to_torch(ta.compile(LOSS, "numpy"))
    x, w, xs = random(7), random(3), random(7, 4)
    func = torch.func
    for transform, arguments in [
        (lambda f: func.vmap(f, (1, None)), (xs, w)),
        (lambda f: func.vmap(func.grad(lambda x, w: f(x, w).sum(), 1), (1, None)), (xs, w)),
        (lambda f: func.grad(lambda x, w: func.vmap(f, (1, None))(x, w).sum(), (0, 1)), (xs, w)),
        (lambda f: func.jacrev(f, (0, 1)), (x, w)),
        (func.jacfwd, (x, w)),
    ]:
        torch.testing.assert_close(transform(f)(*arguments), transform(conv)(*arguments))
    arguments = (w, random(4, 3), torch.tensor([0, 2, 1, 2]))
    torch.testing.assert_close(func.hessian(g, (0, 1))(*arguments), func.hessian(loss, (0, 1))(*arguments))


def test_traced_functions_take_containers_and_closures():
    offset = np.arange(3.0)

    def f(parameters, x):
        y = ta.tensor(lambda i: parameters["w"][i] * x[i] + offset[i])
        return {"y": y, "sum": ta.sum(y * y) * parameters["scale"]}

    w, x = random(3), random(3)
    for operation in (ta.to_torch(f), torch.compile(ta.to_torch(f), fullgraph=True, backend="aot_eager")):
        result = operation({"w": w, "scale": 2.0}, x)
        torch.testing.assert_close(result["y"], w * x + torch.arange(3))
        torch.testing.assert_close(torch.autograd.grad(result["sum"], w)[0], 4 * result["y"] * x)


class Model(torch.nn.Module):
    def __init__(self, conv, loss):
        super().__init__()
        self.taps, self.w = torch.nn.Parameter(torch.linspace(-1, 1, 3)), torch.nn.Parameter(torch.ones(3))
        self.conv, self.loss = conv, loss

    def forward(self, x, label):
        return 3 * self.loss(self.w, self.conv(x.sin(), self.taps).reshape(-1, 3), label)


def assert_like_plain_pytorch(model, rows):
    x, label, plain = torch.randn(3 * rows + 2), torch.randint(3, (rows,)), Model(conv, loss)
    results = [(v := each(x, label), torch.autograd.grad(v, list(each.parameters()))) for each in (model, plain)]
    torch.testing.assert_close(*results)


def model():
    return Model(ta.to_torch(ta.compile(CONV)), ta.to_torch(ta.compile(LOSS)))


def test_modules_copy_and_pickle():
    assert_like_plain_pytorch(copy.deepcopy(model()), 4)
    assert_like_plain_pytorch(pickle.loads(pickle.dumps(model())), 4)


@pytest.mark.parametrize("backend", ["eager", "inductor"])
def test_compiles_as_one_graph(backend):
    assert_like_plain_pytorch(torch.compile(model(), fullgraph=True, backend=backend), 4)


def test_dynamic_shapes_share_a_graph():
    compiled = torch.compile(ta.to_torch(ta.compile(CONV)), fullgraph=True, dynamic=True, backend="aot_eager")
    compiled(random(40), random(3))
    with torch.compiler.set_stance("fail_on_recompile"):
        x, w = random(57), random(3)
        ours, theirs = compiled(x, w), conv(x, w)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(torch.autograd.grad(ours.sum(), x), torch.autograd.grad(theirs.sum(), x))


def test_sizes_and_scalars_may_change_under_compile():
    plain = ta.to_torch(ta.compile(SCAN, "numpy"))
    compiled = torch.compile(lambda a, x, steps: plain(a, x, T=steps), fullgraph=True, backend="aot_eager")
    for a, steps in [(0.5, 4), (0.25, 6), (0.75, 9)]:
        x = random(3)
        torch.testing.assert_close(compiled(a, x, steps), plain(a, x, T=steps))


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_runs_on_the_threads_of_pytorch_with_the_same_bits():
    script = """
        import os, numpy as np, torch, tensorad as ta
        kernel, x = ta.compile("L = sum_i sin(x[i])"), torch.linspace(0, 1, 4_000_000)
        kernel(np.ones(2, np.float32)), x.sin()
        threads = len(os.listdir("/proc/self/task"))
        value = ta.to_torch(kernel)(x).item()
        print(len(os.listdir("/proc/self/task")) - threads, value == kernel(x.numpy()), flush=True)
        if os.fork() == 0:
            os._exit(ta.to_torch(kernel)(x).item() != value)
        print(os.wait()[1])
    """
    assert processes.run(script, OMP_NUM_THREADS=2, PYTHONWARNINGS="ignore").split() == ["0", "True", "0"]


def test_a_numpy_array_may_change_before_the_backward_pass():
    batch, x = np.ones(3), torch.ones(3, dtype=torch.float64, requires_grad=True)
    y = ta.to_torch(lambda x, passed: x * x * batch * passed)(x, batch)
    batch[:] = 5
    y.sum().backward()
    assert x.grad.tolist() == [2, 2, 2]
