"""Memory is reused when it is dropped, never while it is held, and only within a bound."""

import sys
import tracemalloc

import numpy as np
import pytest
from support import processes
from support.hosted import PRELUDE

from tensorad.errors import AllocationError
from tensorad.runtime import memory, native

MEGABYTE = memory.Request((512, 256), np.dtype(float), "Y")


def test_a_dropped_array_is_reused_and_aligned():
    blocks = memory.Blocks(8 << 20)
    address = blocks.empty(MEGABYTE).ctypes.data
    decoy = np.empty(MEGABYTE.size + 4096, np.uint8)  # would take that memory, had it gone back to malloc
    assert blocks.empty(MEGABYTE).ctypes.data == address and address % memory.ALIGNMENT == 0
    del decoy


@pytest.mark.parametrize(
    "hold",
    [
        lambda a: a,
        lambda a: a[3:][::2].T,
        lambda a: a.base,
        lambda a: a.view(np.int32).view(np.recarray),
        lambda a: memoryview(a),
        lambda a: a.flat,
        lambda a: np.from_dlpack(a),
        lambda a: a.ctypes.data_as(np.ctypeslib.ctypes.c_void_p),
        lambda a: np.lib.stride_tricks.as_strided(a, (2,), (8,)),
    ],
)
def test_a_held_array_is_never_reused(hold):
    blocks = memory.Blocks(8 << 20)
    array = blocks.empty(MEGABYTE)
    address, held = array.ctypes.data, hold(array)
    del array
    assert all(abs(blocks.empty(MEGABYTE).ctypes.data - address) >= MEGABYTE.size for _ in range(20))
    del held


def test_what_is_kept_stays_within_the_bound():
    blocks = memory.Blocks(4 << 20)
    tracemalloc.start()
    try:
        arrays = [blocks.empty(MEGABYTE) for _ in range(20)] + [
            blocks.empty(memory.Request((1 << 20,), np.dtype(float), ""))
        ]
        del arrays
        assert 3 << 20 < tracemalloc.get_traced_memory()[0] < 5 << 20
    finally:
        tracemalloc.stop()


def test_a_workspace_that_overflows_is_refused():
    source = f"""{PRELUDE}
    static size_t ta_bytes(const int64_t *sizes, int workers) {{ return SIZE_MAX; }}
    static int ta_run(const int64_t *s, void *const *d, void *w, const ta_threads *t) {{ return 0; }}
    """
    with pytest.raises(AllocationError, match=r"the workspace alone takes 18\.4 EB"):
        native.Call(native.load(lambda: source), [], [])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_under_a_cap_on_memory_kept_blocks_are_given_up_and_then_the_refusal_is_clear():
    script = """
        import resource, numpy as np
        from tensorad.errors import AllocationError
        from tensorad.runtime import memory
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (100 << 20),) * 2)
        for megabytes in (60, 80, 200):
            try:
                memory.empty(memory.Request((megabytes * 10**6,), np.dtype(np.uint8), "Y"))
            except AllocationError as error:
                print(error)
    """
    assert processes.run(script) == "Y needs 200 MB, which cannot be allocated"
