"""Derivatives and batching, as passes from a program to a program. They nest freely.

`scalar` has the chain rule for one expression, `linearise` applies it to each statement, and `sweep` carries a seed
through the result in either direction, with guards from `emptiness`; `matrices` seeds it with the identity.
`transforms` packages that for callers, after `lowering`. `residuals` splits a derivative into a forward and a linear
half, and `batching` is `vmap`.
"""

from tensorad.autodiff.batching import vmap
from tensorad.autodiff.lowering import lower
from tensorad.autodiff.residuals import Split, split_jvp, split_vjp
from tensorad.autodiff.transforms import grad, hessian, hvp, jacobian, jvp, vjp

__all__ = ["Split", "grad", "hessian", "hvp", "jacobian", "jvp", "lower", "split_jvp", "split_vjp", "vjp", "vmap"]
