"""From statements to tiles, threads and registers. `scheduler` lists the passes in order."""
