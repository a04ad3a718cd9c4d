"""Building, caching, loading and calling C. Nothing here knows the IR."""
