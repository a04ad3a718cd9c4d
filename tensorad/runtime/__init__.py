"""Building, caching, loading and calling C. Nothing here knows the IR.

`toolchain` runs the compiler, and `cache` keeps what it builds. `native` loads a kernel and calls it on arrays from
`memory`; `launcher` repeats such a call without Python. `host` says what the machine allows.
"""
