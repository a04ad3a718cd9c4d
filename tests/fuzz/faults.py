"""Faults to plant in the compiler, one in each of several passes, to show that random programs find them."""

from dataclasses import replace
from unittest.mock import patch

from fuzz.campaign import BATCH, Campaign

from tensorad.autodiff import scalar
from tensorad.emit.c import nests as c_nests
from tensorad.emit.numpy import frames
from tensorad.ir.program import Reduction
from tensorad.optimize import arithmetic
from tensorad.schedule import storage, tasks
from tensorad.schedule.lowering import body


def _wrapped(module, name, wrapper):
    original = getattr(module, name)
    return patch.object(module, name, lambda *arguments, **options: wrapper(original, *arguments, *options.values()))


def _unguarded_branch(step, node, position, cotangent, result):
    return cotangent if getattr(node, "op", None) == "select" else step(node, position, cotangent, result)


def _narrow_window(shrink, *arguments):
    buffer = shrink(*arguments)
    return replace(
        buffer, extents=tuple((e + 1) // 2 if n in buffer.windows else e for n, e in enumerate(buffer.extents))
    )


def _max_for_min(combine, reduction, *rest):
    return combine(Reduction.MAX if reduction is Reduction.MIN else reduction, *rest)


# Each with whether it takes C to see it.
FAULTS = {
    "autodiff: a cotangent reaches the branch not taken": (False, _wrapped(scalar, "_pull_step", _unguarded_branch)),
    "optimize: an odd power loses a factor": (
        False,
        _wrapped(arithmetic, "_repeated", lambda f, x, n: f(x, n - (n == 3))),
    ),
    "NumPy: a mask is dropped": (
        False,
        _wrapped(frames, "_frame", lambda f, *a: replace(f(*a), masks=f(*a).masks[1:])),
    ),
    "tasks: a tensor is not cleared": (True, patch.object(tasks, "_covers", lambda task, *_: task.statement.is_gather)),
    "storage: a window is half as long": (True, _wrapped(storage, "_shrunk", _narrow_window)),
    "body: no tail is clamped": (True, _wrapped(body.Body, "_at", lambda f, *a: f(*a[:3], False))),
    "C: a minimum is a maximum": (True, _wrapped(c_nests, "combined", _max_for_min)),
}


def hunt(fault, limit):
    """The number and the failure of the first case that fails only with the fault; None if none below the limit."""
    compiled, planted = FAULTS[fault]
    for first in range(0, limit, BATCH):
        faulty, sound = Campaign(sanitized=True), Campaign(sanitized=True)
        with planted:
            faulty.run(range(first, first + BATCH), compiled)
        for number, failure in sorted(faulty.failures.items()):
            sound.run([number], compiled)
            if number not in sound.failures:
                return number, failure
    return None
