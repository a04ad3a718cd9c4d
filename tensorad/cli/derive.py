"""The derivatives that commands ask for by name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensorad.execution.recipe import Recipe
    from tensorad.ir.program import Program

# Gives the programs to emit, by the end of their names: {"vjp": ...} is emitted as `kernel_vjp`.
Derivation = Callable[["Program", Sequence[str]], dict[str, "Program"]]


def _dense(transform: str, **keywords: Any) -> Derivation:
    return lambda program, wrt: {transform: _apply(transform, program, wrt, **keywords)}


def _grad(program: Program, wrt: Sequence[str]) -> dict[str, Program]:
    return {"grad": _apply("grad", program, wrt, value=True, aux=len(program.outputs) > 1)}


DERIVATIONS: dict[str, Derivation] = {
    "vjp": _dense("vjp"),
    "grad": _grad,
    "jvp": _dense("jvp"),
    "hvp": _dense("hvp"),
    "jacobian": _dense("jacobian"),
    "hessian": _dense("hessian"),
}


def derived(recipe: Recipe, transform: str, wrt: Sequence[str], **keywords: Any) -> Recipe:
    """A transform of `tensorad.autodiff`, through the disk cache."""
    return recipe.derive(lambda program: _apply(transform, program, wrt, **keywords), ("cli", transform, wrt, keywords))


def _apply(transform: str, program: Program, wrt: Sequence[str], **keywords: Any) -> Program:
    from tensorad import autodiff

    result: Program = getattr(autodiff, transform)(program, tuple(wrt), **keywords)
    return result
