"""Python identifiers for tensors, sizes and indices, which have separate namespaces in the IR and one in Python."""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections.abc import Hashable

from tensorad.emit.numpy.helpers import reserved_names
from tensorad.ir.expr import Index, Size, Variable
from tensorad.ir.program import Namespace, Program

TEMPORARY = "_t"  # followed by a number


class Names:
    """The first to ask for a name gets it as the user spelt it, where Python allows."""

    def __init__(self) -> None:
        self._given: dict[Hashable, str] = {}
        self._names = Namespace(reserved_names())

    @classmethod
    def of_program(cls, program: Program) -> Names:
        """With the names that a caller must spell given out first."""
        names = cls()
        for name in program.inputs:
            names.tensor(name)
        for size in sorted(program.sizes, key=lambda size: not size.keyword):
            names.variable(Size(size.name))
        for name in program.outputs:
            names.tensor(name)
        return names

    def of(self, key: Hashable, wanted: str) -> str:
        if key not in self._given:
            normal = unicodedata.normalize("NFKC", wanted)  # as Python reads identifiers
            name = "".join(letter if f"_{letter}".isidentifier() else "_" for letter in normal)
            if not name.isidentifier():
                name = f"v{name}"
            if keyword.iskeyword(name) or name in reserved_names() or re.fullmatch(rf"{TEMPORARY}\d*", name):
                name += "_"
            self._given[key] = self._names.fresh(name)
        return self._given[key]

    def tensor(self, name: str) -> str:
        return self.of(name, name)

    def verbatim(self, code: str) -> Index:
        """An integer that stands for a piece of code."""
        self._given[Index(code)] = code
        return Index(code)

    def variable(self, variable: Variable) -> str:
        """An index that the emitter made up is `i#tag`, or the end of a slice: `i.start`, `i.stop`."""
        base, _, end = variable.name.rpartition(".")
        if isinstance(variable, Index) and end in ("start", "stop") and base:
            return f"{self.variable(Index(base))}.{end}"
        return self.of(variable, variable.name.partition("#")[0] or "i")
