"""Text that ends up in generated code, or that is compiled on the user's machine. `tensorad.templating` reads it.

- `*.j2`: the skeletons of emitted files.
- `vector*.h`, `math_*.h`, `chunks.h`: the prelude, of which emitted C gets the paragraphs that it uses.
- `numpy_helpers.py`: likewise for emitted NumPy. It is never imported.
- `pool.c`, `launcher.c`, `entry.c`, `xla_handler.c`: threads, and the ways in from Python and from XLA.
- `reach.c`, `colour_*.c`, `assemble.c`, `sparse_pattern.c`: the loops of sparse derivatives.
"""
