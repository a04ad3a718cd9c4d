"""From statements to tiles, threads and registers.

`scheduler` lists the passes that build the schedule `tree`. `shape`, `pricing` and `registers` plan one of its nests,
and `lowering` turns a plan into the loop IR that the C emitter spells out.
"""
