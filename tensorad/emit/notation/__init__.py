"""Programs as a person would write them, before the choice between `.tdsl` and LaTeX.

`tree` has the nodes. `expressions` and `equations` make them from the IR, after `sharing` has named what repeats and
with the spellings of `names`. `text` writes them in the language; `tensorad.emit.latex` typesets them.
"""
