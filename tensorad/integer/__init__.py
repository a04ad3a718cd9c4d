"""Exact integer mathematics on plain numbers.

`smith` solves linear equations, `fourier_motzkin` projects inequalities, and `presburger` has isl prove the rest.
"""
