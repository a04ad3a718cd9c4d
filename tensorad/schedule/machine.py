"""What the scheduler assumes of the processor. It steers choices only: the code is right on any other."""

from dataclasses import dataclass

from tensorad.ir.expr import Size

LANES = Size("#lanes")  # the elements in one vector, which only the C compiler knows


@dataclass(frozen=True)
class Machine:
    vector_bytes: int = 32
    registers: int = 16
    tile_bytes: int = 128 << 10  # the data of one tile; well within the second-level cache
    cache_bytes: int = 512 << 10  # more than this is taken to come from memory each time
    chunk_cycles: int = 20_000  # the least work that is worth handing to another thread
    max_chunks: int = 48
    short_of_memory: bool = False  # then recurrences are checkpointed
    compact: bool = False  # then short code comes before fast code, since the program is too long for both
