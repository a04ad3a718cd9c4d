"""From the IR to text, with one emitter for each target: `c`, `numpy`, `tdsl`, `latex` and `dot`.

`notation` is what `tdsl` and `latex` share, and `formula` uses it for comments and labels. `explain` shows how deltas
are solved.
"""
