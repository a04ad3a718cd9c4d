"""The C emitter: `emit_hosted` for the Python runtime to load, and `emit_library` for users to link.

From the outside in: `files` and `interface`, then one `kernel` with its `frame`, then `nests` and `expressions`.
"""

from tensorad.emit.c.files import emit_hosted, emit_library

__all__ = ["emit_hosted", "emit_library"]
