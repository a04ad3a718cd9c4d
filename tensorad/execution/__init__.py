"""A program as a function of arrays.

`recipe` finds the program, in the disk cache if it can. `binding` says what a call's arguments mean to it, and
`executable` has it compiled for them and calls it.
"""
