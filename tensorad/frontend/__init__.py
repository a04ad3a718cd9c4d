"""From text and from Python to the IR. Both become `surface` terms, and `builder` makes a program of those.

- Text: `text` drives `source`, `syntax`, `declarations` and `resolve`. `vocabulary` has the language's words, and
  `mistakes` and `unknown_names` the hints.
- Python: `tracer`, of which callers need only `symbolic` until something is traced.
- Each definition: `draft` reads it, with `lowering` and `scopes`; `ranges` infers its extents, with `extremes`;
  `flatten` makes its statements; `bounds` proves its subscripts, or checks them where `demand` says.
- The whole kernel: `sizes` collects what calls must promise, and `splice` calls one program from another.
"""
