"""Python functions to programs, by running them on values that record what is done to them.

`trace` is the state of one run and `value` has the values. `elementwise`, `indexing`, `rearranging`, `reductions` and
`contractions` give them NumPy's meaning, and `notation` the language's. `watch` and `proxies` find out when a trace
has gone stale, and `tracing` puts it all together.
"""

# Importing these registers the NumPy functions that they implement.
from tensorad.frontend.tracer import contractions, elementwise, indexing, rearranging, reductions  # noqa: F401
