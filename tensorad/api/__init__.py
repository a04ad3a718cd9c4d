"""What Python programs call: kernels and their transforms."""
