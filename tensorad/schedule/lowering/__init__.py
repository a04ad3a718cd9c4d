"""From a planned nest to the loop IR in `code`: `bounds` finds the loops, `nests` lays them out, `body` fills them."""
