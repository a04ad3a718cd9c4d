"""Spellings that the language accepts, for names that may come from Python or collide with each other."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

from tensorad.frontend.vocabulary import ARITIES, KEYWORDS, REDUCTION_WORD
from tensorad.ir.expr import UserFunction
from tensorad.ir.functions import FUNCTIONS
from tensorad.ir.program import Program, fresh_name

_BUILT_IN_FUNCTIONS = frozenset({*FUNCTIONS, *ARITIES})
_LETTER = re.compile(r"[\w\u0300-\u036f]")


def identifier(name: str) -> str:
    """`params['w'][0]` becomes `params_w_0`, and `input` becomes `input_`."""
    if not (name.isascii() and name.isidentifier()):
        plain = unicodedata.normalize("NFKC", name)
        letters = "".join(c if _LETTER.match(c) and f"_{c}".isidentifier() else " " for c in plain)
        name = "_".join(letters.split()) or "t"
        name = name if name.isidentifier() else f"_{name}"
    return f"{name}_" if name in KEYWORDS else name


class Names:
    """Distinct spellings for one program. What a caller uses (inputs, keyword sizes, outputs) has first choice."""

    def __init__(self, program: Program | None = None) -> None:
        self._tensors: dict[str, str] = {}
        self._sizes: dict[str, str] = {}
        self._functions: dict[UserFunction, str] = {}
        self.bare: set[str] = set()  # of sizes and scalars, which an index or a constant of the same name would hide
        self.taken: set[str] = set()
        if program is not None:
            self._choose(program)

    def _choose(self, program: Program) -> None:
        shaped: set[str] = set()  # `K[` is a tensor even where `K` is a size

        def spell_tensors(names: Iterable[str]) -> None:
            for name in sorted(names, key=lambda name: identifier(name) != name):
                if name not in self._tensors:
                    scalar = not program.tensors[name].rank
                    spelling = fresh_name(identifier(name), self.taken if scalar else shaped)
                    self._tensors[name] = spelling
                    for used in (shaped, self.taken, *([self.bare] if scalar else [])):
                        used.add(spelling)

        def spell_sizes(keyword: bool) -> None:
            for size in program.sizes:
                if size.keyword == keyword:
                    self._sizes[size.name] = spelling = fresh_name(identifier(size.name), self.bare)
                    self.bare.add(spelling)
                    self.taken.add(spelling)

        spell_sizes(keyword=True)
        spell_tensors((*program.inputs, *program.outputs))
        spell_sizes(keyword=False)
        spell_tensors(program.tensors)

    def tensor(self, name: str) -> str:
        return self._tensors.get(name) or identifier(name)

    def size(self, name: str) -> str:
        return self._sizes.get(name) or identifier(name)

    @property
    def functions(self) -> list[UserFunction]:
        """Those that were given a spelling, in that order."""
        return list(self._functions)

    def function(self, function: UserFunction) -> str:
        if function not in self._functions:
            wanted = identifier(function.name)
            wanted = f"my_{wanted}" if wanted in _BUILT_IN_FUNCTIONS or REDUCTION_WORD.match(wanted) else wanted
            self._functions[function] = fresh_name(wanted, {*self._functions.values(), *self._tensors.values()})
        return self._functions[function]
