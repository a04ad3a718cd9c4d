"""Rewrites that keep a program's meaning. Each module is one pass, or a tool for writing one.

- Into a smaller language: `expand`, `products`, `complex` with `complex_functions`, and `specialise`.
- After every transform: `simplify`, which uses `inline` and `share`.
- For tensors that are mostly zero or unread: `support`, `compress` and `localise`.
- For speed: `algebra` lists the passes in order, and `estimate` prices their choices.
- For adding tensors: `draft`, and on top of it `temporaries`.
"""
