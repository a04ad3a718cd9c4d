"""What Python programs call: kernels and their transforms.

- `kernel` is the callable, from text; `traced` makes one of a function, which is written with `operations`.
- `transforms` and `products` are the derivatives, whose structure `layouts` works out; `checking` tests them.
- For one call, every kernel comes down to `staged`: a flat program, with a `tree` for its arguments and its results.
- `constants` writes the values that a kernel closes over into its printed program.
"""
