"""Exact integer mathematics on plain numbers: lattices, projections and proofs."""
