"""Sparse Jacobians and Hessians: patterns, colouring and assembly."""
