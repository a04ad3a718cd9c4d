"""Kernels inside PyTorch, JAX and Dask."""
