"""Kernels as PyTorch operations.

One custom operator runs any program, named by its key, so that `torch.compile` can put it in a graph. One autograd
function wraps that operator, and each of its rules applies it again, to a transformed program.
"""

from __future__ import annotations

import contextlib
import inspect
import itertools
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch

from tensorad.api.kernel import Arguments, Kernel, Keywords, remember
from tensorad.errors import ArgumentError
from tensorad.frontend.symbolic import Example
from tensorad.frontend.tracer.watch import snapshot
from tensorad.interop.arguments import Prepared, common_precision, prepare, stage
from tensorad.interop.openmp import BorrowedTeam
from tensorad.interop.operation import Operation, Positions, Pullback, Sizes
from tensorad.ir.expr import Size

_NAMES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float32 float64 complex64 complex128"
_TO_NUMPY = {getattr(torch, name): np.dtype(name) for name in _NAMES.split()}
_TO_TORCH = {dtype: own for own, dtype in _TO_NUMPY.items()}
_PLAIN = frozenset([torch.Tensor, torch.nn.Parameter])

_handles = itertools.count()
_kernels: weakref.WeakValueDictionary[str, Kernel] = weakref.WeakValueDictionary()
_operations: weakref.WeakValueDictionary[str, Operation] = weakref.WeakValueDictionary()
_in_graphs: set[Operation] = set()  # a graph has only the key


class TorchKernel(torch.nn.Module):
    """Takes the kernel's arguments as CPU tensors."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.kernel = kernel
        self._register()

    def _register(self) -> None:
        self._handle = next((key for key, kernel in _kernels.items() if kernel is self.kernel), str(next(_handles)))
        _kernels[self._handle] = self.kernel
        self._checked: dict[Hashable, tuple[Any, Operation, Sizes]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_checked": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._register()

    def forward(self, /, *args: Any, **keywords: Any) -> Any:
        if torch.compiler.is_compiling() or self.kernel.is_traced or not _are_plain(args):
            return _call(self._handle, args, keywords)
        # After a large kernel the caches are cold, and checking the same shapes again would take as long as autograd.
        sizes = [(name, size) for name, size in keywords.items() if type(size) is int]
        key = (*[(tensor.shape, tensor.dtype, tensor.is_cpu, tensor.layout) for tensor in args], *sizes)
        if len(sizes) == len(keywords) and (checked := self._checked.get(key)):
            build, operation, values = checked
            return build(_apply(operation, args, values))
        (call, operation, values), inputs = _prepare(self.kernel, args, keywords)
        if len(sizes) == len(keywords) and list(map(id, inputs)) == list(map(id, args)):
            remember(self._checked, key, (call.staged.results.build, operation, values))
        return call.staged.results.build(_apply(operation, inputs, values))

    def extra_repr(self) -> str:
        return f"{self.kernel.__name__}({', '.join(self.kernel.inputs)})"


@torch._dynamo.nonstrict_trace
def _call(handle: str, args: Arguments, keywords: Keywords) -> Any:
    """Opaque to the compiler's reader of bytecode. Its tracer runs this on tensors that have no contents."""
    keywords = {name: int(value) if isinstance(value, torch.SymInt) else value for name, value in keywords.items()}
    (call, operation, sizes), inputs = _prepare(_kernels[handle], args, keywords)
    if any(isinstance(extent, torch.SymInt) for tensor in inputs for extent in tensor.shape):
        sizes = _symbolic_sizes(operation, inputs, sizes, bool(call.pins or call.sizes.keys() - keywords.keys()))
    return call.staged.results.build(_apply(operation, inputs, sizes))


def _prepare(kernel: Kernel, args: Arguments, keywords: Keywords) -> tuple[Prepared, list[Any]]:
    call, operation, _ = prepared = prepare(stage(kernel, args, keywords, _describe), _describe, _precision)
    for name, value in zip(operation.program.inputs, call.values, strict=True):
        _check(name, value)
    return prepared, list(map(_converted, call.values, operation.input_dtypes))


def _are_plain(values: Sequence[Any]) -> bool:
    """Whether these are ordinary tensors, whose operations nothing is recording."""
    recording = torch._C._len_torch_dispatch_stack() or torch._C._get_tracing_state()
    return not recording and _PLAIN.issuperset(map(type, values))


def _describe(value: Any) -> Example | None:
    if not isinstance(value, torch.Tensor):
        return Example((), np.dtype(np.float64)) if isinstance(value, torch.SymFloat) else None
    dtype = _TO_NUMPY.get(value.dtype) or np.dtype(np.complex64 if value.is_complex() else np.float32)
    return Example(tuple(map(_hint, value.shape)), dtype)


def _hint(size: Any) -> int:
    """A dynamic size's present value. Asking for it does not tie the graph to it."""
    return int(size if type(size) is int or size.node.hint is None else size.node.hint)


def _precision(values: Sequence[Any]) -> str:
    arrays = [value for value in values if hasattr(value, "dtype")]
    return common_precision([(_describe(array) or array).dtype for array in arrays], "float64")


def _check(name: str, value: Any) -> None:
    if isinstance(value, torch.Tensor):
        if not value.is_cpu:
            raise ArgumentError(
                f"{name} is on the device {value.device}, but kernels run on the CPU: pass {name}.cpu()"
            )
        if value.layout is not torch.strided:
            raise ArgumentError(f"{name} has the layout {value.layout}, but kernels need {name}.to_dense()")


def _converted(value: Any, dtype: np.dtype[Any]) -> Any:
    wanted = _TO_TORCH[dtype]
    if isinstance(value, torch.Tensor):
        return value if value.dtype is wanted else value.to(wanted)
    if isinstance(value, torch.SymFloat | torch.SymInt):
        return torch.scalar_tensor(value, dtype=wanted)
    if isinstance(value, np.ndarray) and torch.is_grad_enabled():
        value = snapshot(value)  # autograd would not notice a write to it before the backward pass
    return torch.from_numpy(np.require(value, dtype, ["C", "W"]))


def _symbolic_sizes(operation: Operation, inputs: Sequence[Any], sizes: Sizes, pinned: bool) -> tuple[int, ...]:
    """Under dynamic shapes, sizes stay dynamic if every extent is a bare size. Otherwise the graph is tied to them."""
    found = {}
    for name, tensor in zip(operation.program.inputs, inputs, strict=True):
        for declared, extent in zip(operation.program.tensors[name].shape, tensor.shape, strict=True):
            if isinstance(declared, Size) and not pinned:
                found[declared.name] = extent
            else:
                pinned = True
    if pinned:
        for extent in itertools.chain(*(tensor.shape for tensor in inputs)):
            int(extent)
        return tuple(sizes)
    return tuple(found.get(name, value) for name, value in operation.named(sizes).items())


# The operator

_team = BorrowedTeam(torch._C.__file__)
_library = torch.library.Library("tensorad", "DEF")
_library.define("run(str key, Tensor[] inputs, SymInt[] sizes) -> Tensor[]")


def _run_by_key(key: str, inputs: Sequence[Any], sizes: Sizes) -> list[Any]:
    return _run(_operations[key], inputs, sizes)


def _run(operation: Operation, inputs: Sequence[Any], sizes: Sizes) -> list[Any]:
    arrays = [tensor.numpy(force=True) for tensor in inputs]  # a view of the same memory
    with _team:
        results = operation.run(arrays, sizes)
    return [torch.from_numpy(np.asarray(result)) for result in results]


def _run_without_data(key: str, inputs: Sequence[Any], sizes: Sizes) -> list[Any]:
    _in_graphs.add(operation := _operations[key])
    results = zip(operation.shapes(sizes), operation.output_dtypes, strict=True)
    return [torch.empty(shape, dtype=_TO_TORCH[dtype], device="cpu") for shape, dtype in results]


_library.impl("run", _run_by_key, "CompositeExplicitAutograd")
_library.impl("run", torch.library.fallthrough_kernel, "Autograd")
torch.library.register_fake("tensorad::run", _run_without_data, lib=_library)


# Its derivatives


def _apply(operation: Operation, inputs: Sequence[Any], sizes: Sizes) -> Sequence[Any]:
    """The outputs. If their derivatives may be wanted, the same pass computes what those need."""
    wrt = tuple([at for at, tensor in enumerate(inputs) if tensor.requires_grad])
    if not (wrt and operation.floating_outputs and torch.is_grad_enabled()):
        return tuple(_Function.apply(_Node(operation, sizes, operation, (), None), *inputs))
    pullback = operation.pullback(wrt, list(map(_hint, sizes)))
    outputs = _Function.apply(_Node(pullback.forward, sizes, operation, wrt, pullback), *inputs)
    return tuple(outputs[: len(operation.output_dtypes)])


class _Node:
    """What runs, the operation that it stands for, and the pullback by `wrt` that it is the forward half of."""

    def __init__(
        self, run: Operation, sizes: Sizes, primal: Operation, wrt: Positions, pullback: Pullback | None
    ) -> None:
        self.run, self.sizes, self.primal, self.wrt, self.pullback = run, sizes, primal, wrt, pullback


class _Function(torch.autograd.Function):
    """Residuals are outputs like any other, so derivatives of the backward pass flow through them."""

    @staticmethod
    def forward(*arguments: Any) -> tuple[Any, ...]:
        node, *inputs = arguments
        if _are_plain(inputs):
            return tuple(_run(node.run, inputs, node.sizes))
        operation = _operations.setdefault(node.run.key, node.run)
        return tuple(torch.ops.tensorad.run.default(operation.key, inputs, node.sizes))

    @staticmethod
    def setup_context(context: Any, arguments: Sequence[Any], outputs: Sequence[Any]) -> None:
        context.node, *inputs = arguments
        values, kept = (*inputs, *outputs), context.node.pullback.kept if context.node.pullback else ()
        context.save_for_backward(*inputs, *[values[at] for at in kept])
        context.save_for_forward(*inputs)
        context.set_materialize_grads(False)

    @staticmethod
    def backward(context: Any, *seeds: Any) -> tuple[Any, ...]:
        node, wanted = context.node, context.needs_input_grad[1:]
        wrt = tuple([at for at, is_wanted in enumerate(wanted) if is_wanted])
        present = {at: _conjugate(seeds[at]) for at in node.run.floating_outputs if seeds[at] is not None}
        saved, of = context.saved_tensors, node.primal.floating_outputs
        inputs, kept = saved[: len(wanted)], saved[len(wanted) :]
        if not present:
            cotangents: Sequence[Any] = [None] * len(wrt)
        elif wrt != node.wrt or max(present) > of[-1]:
            cotangents = _apply(node.run.vjp(wrt, tuple(present)), [*inputs, *present.values()], node.sizes)
        elif node.pullback.linear is None:
            as_they_are = _can_hand_over(present[0])
            cotangents = [gradient.detach() if as_they_are else present[0] * gradient for gradient in kept]
        else:
            absent = tuple([len(kept) + order for order, at in enumerate(of) if at not in present])
            cotangents = _apply(node.pullback.linear.with_zeros(absent), [*kept, *present.values()], node.sizes)
        found = dict(zip(wrt, map(_conjugate, cotangents), strict=True))
        return None, *map(found.get, range(len(wanted)))

    @staticmethod
    def jvp(context: Any, _node: None, *tangents: Any) -> tuple[Any, ...]:
        operation = context.node.run
        dtypes = operation.input_dtypes
        present = {
            at: tangent for at, tangent in enumerate(tangents) if tangent is not None and dtypes[at].kind in "fc"
        }
        results = _apply(operation.jvp(tuple(present)), [*context.saved_tensors, *present.values()], context.node.sizes)
        found = dict(zip(operation.floating_outputs, results, strict=True))
        return tuple(map(found.get, range(len(operation.output_dtypes))))

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], node: _Node, *inputs: Any) -> tuple[Any, ...]:
        outputs = _apply(node.run.batched(tuple(axes[1:])), inputs, (*node.sizes, info.batch_size))
        return outputs, (0,) * len(outputs)


# `apply` asks for this at every call, and would otherwise work it out each time.
_Function.forward.__signature__ = inspect.signature(_Function.forward)  # type: ignore[attr-defined]


def _conjugate(value: Any) -> Any:
    """PyTorch's complex cotangents are the conjugates of ours."""
    return value.conj_physical() if value is not None and value.is_complex() else value


def _can_hand_over(seed: Any) -> bool:
    """Whether stored gradients can be the result as they are: the seed is a plain 1, and no pass needs them again."""
    if type(seed) is not torch.Tensor or torch.is_grad_enabled() or torch.autograd.forward_ad._current_level >= 0:
        return False
    with contextlib.suppress(RuntimeError):  # a batched seed has no one value
        return not torch._C._autograd._get_current_graph_task_keep_graph() and seed.item() == 1
    return False
