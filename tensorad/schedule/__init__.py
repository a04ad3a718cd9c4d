"""From statements to tiles, threads and registers."""
