"""Arrays from the command line and from files, and back into files. Nothing is ever unpickled."""

from __future__ import annotations

import ast
import json
import os
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from tensorad.cli.options import normal_name, require_known
from tensorad.errors import OptionError
from tensorad.ir.expr import Kind
from tensorad.ir.program import Program, Tensor

_TABLES = {".csv": ",", ".tsv": "\t", ".txt": None}
_SEPARATORS = {",": "commas", "\t": "tabs", None: "spaces"}
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]).*")  # a spreadsheet's #N/A or #DIV/0! must not hide its row
_UNREADABLE = (ValueError, EOFError, OverflowError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error)


def given_arrays(program: Program, words: Sequence[str]) -> dict[str, Any]:
    """The inputs that `X=VALUE` and `FILE.npz` give. The first form wins."""
    named: dict[str, Any] = {}
    bundled: dict[str, Any] = {}
    for word in words:
        name, equals, value = word.partition("=")
        name = normal_name(name)
        if equals and (name in program.inputs or not os.path.isfile(word)):
            if name not in program.inputs and any(size.name == name for size in program.sizes):
                raise OptionError(f"{name} is a size: give it as --size {word}")
            require_known(name, program.inputs, "input")
            if name in named:
                raise OptionError(f"the input {name} is given twice")
            named[name] = _value(program.tensors[name], value)
        elif word.lower().endswith(".npz"):
            bundled |= _bundle(word, program.inputs)
        else:
            raise OptionError(f"say which input {word} is, as in {next(iter(program.inputs), 'X')}={word}")
    return bundled | named


def files_among(words: Sequence[str]) -> list[str]:
    """Every file that `given_arrays` may have read."""
    return [*words, *(word.partition("=")[2] for word in words)]


def _value(tensor: Tensor, text: str) -> Any:
    for literal in (json.loads, ast.literal_eval) if text.startswith("[") else (int, float, json.loads, complex):
        try:
            return literal(text.replace("−", "-"))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    if text.startswith("[") and not os.path.exists(text):
        raise OptionError(f"{tensor.name}={text} is not a list of numbers such as [[1,2],[3,4.5]]")
    suffix = os.path.splitext(text)[1].lower()
    with _reading(text):
        if suffix in _TABLES:
            return _table(tensor, text, _TABLES[suffix])
        if suffix == ".npz":
            return _member(tensor.name, text)
        with open(text, "rb") as file:
            return _array(file)


def _table(tensor: Tensor, path: str, delimiter: str | None) -> NDArray[Any]:
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text: save it as UTF-8") from None
    lines = _COMMENT.sub("", text).replace("−", "-").rstrip(", \t\n").split("\n")
    if not any(map(str.strip, lines)):
        raise ValueError("it has no numbers; an empty array is given as []")
    line_number = 0

    def rows() -> Iterator[str]:
        nonlocal line_number
        for line in lines:
            line_number += 1
            if row := line.rstrip(" "):
                yield row.removesuffix(delimiter or "") or row

    dtype: type = {Kind.REAL: np.float64, Kind.COMPLEX: np.complex128}.get(tensor.kind, np.int64)
    rank: Any = min(tensor.rank, 2)
    convert = _whole if dtype is np.int64 else None
    try:
        return np.loadtxt(
            rows(), dtype, comments=None, delimiter=delimiter, converters=convert, ndmin=rank, quotechar='"'
        )
    except ValueError as error:
        cause = str(error).rpartition(" at row ")[0] or error  # NumPy's count of rows is not the file's
        form = f"numbers such as {'-12' if convert else '-1234.5'}, separated by {_SEPARATORS[delimiter]}"
        raise ValueError(f"line {line_number}: {cause}; a table has {form}, with no header or empty cell") from None


def _whole(cell: str) -> int:
    """Also as `np.savetxt` writes integers, 3.0e+00, and as spreadsheets write booleans."""
    number = Decimal({"true": 1, "false": 0}.get(cell.strip().lower(), cell))
    if number != number.to_integral_value() or abs(number) > 2**63:
        raise ValueError(cell)
    return int(number)


def _member(name: str, path: str) -> NDArray[Any]:
    """The array of that name, or the only one."""
    with zipfile.ZipFile(path) as archive:
        members = [_array_name(member) for member in archive.namelist()]
    if len(members) != 1:
        require_known(name, members, f"array in {path} named")
    name = members[0] if len(members) == 1 else name
    return _bundle(path, [name])[name]


def _bundle(path: str, names: Collection[str]) -> dict[str, NDArray[Any]]:
    arrays = {}
    with _reading(path), zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            if (name := _array_name(member)) in names:
                with archive.open(member) as file:
                    arrays[name] = _array(file)
    return arrays


def _array_name(member: str) -> str:
    return normal_name(member.removesuffix(".npy"))


def _array(file: Any) -> NDArray[Any]:
    try:
        array: NDArray[Any] = np.lib.format.read_array(file, allow_pickle=False)
    except ValueError as error:
        if "allow_pickle" in str(error):
            raise ValueError("it holds Python objects, which are never unpickled; save numbers instead") from None
        raise ValueError(f"it is not a whole array in NumPy's .npy format ({error})") from None
    return array


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except OptionError:
        raise
    except (OSError, MemoryError, *_UNREADABLE) as error:
        raise OptionError(f"cannot read {path or 'an empty value'}: {getattr(error, 'strerror', 0) or error}") from None


def write_npz(file: BinaryIO, arrays: Mapping[str, Any]) -> None:
    """As `np.savez`, which takes some names (`file`) for its own options."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
