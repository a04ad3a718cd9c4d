"""Sparse Jacobians and Hessians. `derivative` is what users call, and `plan` chooses the route.

- For every size: `dependence` reads the links between elements off the subscripts, and `terms` chains them.
- At one call: `points` lists them, and `structure` and `reach` make the pattern of that, as one of `arrays`.
- The values: `direct` tabulates the terms, or `compressed` runs one product for each colour (`coloring`, `greedy`).
  `assembly` puts either into a matrix, and `export` writes the second route as C that stands alone.
"""
