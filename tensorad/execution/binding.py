"""What a call's arguments mean to a program: their arrays, the precision, the sizes and the results' shapes."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorad.errors import AllocationError, ArgumentError, ShapeError
from tensorad.ir.expr import DTYPE_KINDS, Kind
from tensorad.ir.program import Program, Tensor
from tensorad.ir.sizes import Shape, result_shapes, solve

_DTYPES: dict[str, tuple[np.dtype[Any], ...]] = {  # by Kind
    "float32": tuple(map(np.dtype, ("bool", "int64", "float32", "complex64"))),
    "float64": tuple(map(np.dtype, ("bool", "int64", "float64", "complex128"))),
}
_WANTED = {Kind.BOOL: "booleans", Kind.INT: "integers", Kind.REAL: "real numbers"}
_WAY_OUT = {
    Kind.BOOL: "compare it, as in `{name} != 0`",
    Kind.INT: "convert it with `.astype(int)` if its values are whole",
    Kind.REAL: "pass its `.real`, or declare the input `: complex`",
}


@dataclass(frozen=True)
class Binding:
    """A call's precision ("float32" or "float64"), every size in the program's order, and each result's shape."""

    dtype: str
    sizes: Mapping[str, int]
    shapes: tuple[Shape, ...]


def bind(program: Program, shapes: Sequence[Shape], keywords: Mapping[str, int], dtype: str) -> Binding:
    """The binding for inputs of these shapes."""
    values = solve(program, shapes, keywords)
    return Binding(dtype, values, result_shapes(program, values))


def numpy_dtype(kind: Kind, dtype: str) -> np.dtype[Any]:
    """How values of a kind are stored in a call of this precision."""
    return _DTYPES[dtype][kind]


def as_arrays(program: Program, arguments: Sequence[Any]) -> list[NDArray[Any]]:
    """Each argument as an array of numbers that its input can take, in any dtype and layout."""
    if len(arguments) != len(program.inputs):
        count, names = len(program.inputs), ", ".join(program.inputs)
        raise ArgumentError(f"{program.name}({names}) takes {count} argument{'s' * (count != 1)}, not {len(arguments)}")
    return [_as_array(program.tensors[name], value) for name, value in zip(program.inputs, arguments, strict=True)]


def as_sizes(program: Program, keywords: Mapping[str, Any]) -> dict[str, int]:
    """The keyword arguments, as Python integers."""
    values = {}
    for name, value in keywords.items():
        if all(size.name != name for size in program.sizes):
            known = ", ".join(size.name for size in program.sizes if size.keyword) or "none"
            raise ArgumentError(f"{program.name} has no size {name} (sizes that it takes by keyword: {known})")
        try:
            values[name] = operator.index(value)
        except TypeError:
            raise ArgumentError(f"size {name} must be an integer, not {value!r:.60}") from None
    return values


def precision(arguments: Sequence[Any], arrays: Sequence[NDArray[Any]]) -> str:
    """float32 if there are floating arrays and all are single, else float64. Python's own scalars adapt."""
    floating = {
        array.dtype.char
        for argument, array in zip(arguments, arrays, strict=True)
        if array.dtype.kind in "fc" and type(argument) not in (int, float, complex)
    }
    return "float32" if floating and floating <= {"f", "F"} else "float64"


def cast(name: str, array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """The array as compiled code reads it: C-contiguous, aligned and of this dtype. It is copied only if it must be."""
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    try:
        with np.errstate(over="ignore"):
            return array.astype(dtype, order="C")
    except (MemoryError, ValueError):
        raise AllocationError(f"a contiguous copy of {name}, of shape {array.shape}, cannot be allocated") from None


def _as_array(tensor: Tensor, argument: Any) -> NDArray[Any]:
    name = tensor.name
    try:
        array = np.asarray(argument)
    except ValueError as error:
        raise ShapeError(f"{name} is not a rectangular array: {error}") from None
    except (TypeError, RuntimeError) as error:
        raise ArgumentError(f"{name} cannot be converted to a NumPy array: {error}") from None
    if array.dtype.kind not in DTYPE_KINDS:
        array = _as_numbers(name, array, argument)
    if array.size == 0:  # `[]` is float64 to NumPy, but has no value of the wrong kind
        return array if DTYPE_KINDS[array.dtype.kind] <= tensor.kind else np.empty(array.shape, np.bool_)
    if DTYPE_KINDS[array.dtype.kind] > max(tensor.kind, Kind.INT):
        way_out = _WAY_OUT[tensor.kind].format(name=name)
        raise ArgumentError(f"{name} must hold {_WANTED[tensor.kind]}, but has dtype {array.dtype}: {way_out}")
    if tensor.kind is Kind.INT and array.dtype.kind == "u" and array.itemsize == 8 and int(array.max()) >> 63:
        raise ArgumentError(f"{name} holds {array.max()}, which does not fit in 64 signed bits")
    return array


def _as_numbers(name: str, array: NDArray[Any], argument: Any) -> NDArray[Any]:
    """Numbers that NumPy has no dtype of its own for: bfloat16, fractions, integers past 64 bits."""
    if array.dtype.kind == "V" and np.can_cast(array.dtype, np.float64):
        return array.astype(np.float64)
    if array.dtype.kind == "O" and all(isinstance(item, numbers.Number | np.bool_) for item in array.flat):
        if (native := np.array(array.tolist()).reshape(array.shape)).dtype.kind in DTYPE_KINDS:
            return native
        try:
            return array.astype(np.float64)
        except (OverflowError, TypeError) as error:
            raise ArgumentError(f"{name} cannot be converted to float64: {error}") from None
    found = f"has dtype {array.dtype}" if isinstance(argument, np.ndarray) else f"is {argument!r:.60}"
    raise ArgumentError(f"{name} must be a number or an array of numbers, but {found}")
