"""The tensor IR that every other stage reads and writes.

- `expr` has the scalar expressions, `build` their constructors, and `functions` the table of scalar functions.
- `program` puts them into statements and tensors.
- `delta` solves a statement's equalities, `loops` bounds its indices, and `domain` proves things about its conditions.
- `order` finds the recurrences, and `sizes` the values of the sizes at one call. `wording` spells them for messages.
"""

# `expr` and `build` refer to each other, and load only in this order.
from tensorad.ir import expr  # noqa: F401
