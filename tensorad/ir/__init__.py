"""The tensor IR that every other stage reads and writes.

`expr` has the scalar expressions and `build` their constructors; `program` puts them into statements and tensors.
`domain`, `loops`, `delta` and `order` answer the integer questions about statements.
"""

# `expr` and `build` refer to each other, and load only in this order.
from tensorad.ir import expr  # noqa: F401
