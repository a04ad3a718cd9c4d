"""Hand-written hosted C, for testing the runtime without the compiler above it."""

import numpy as np

from tensorad.runtime import memory, native

PRELUDE = """
#include <stddef.h>
#include <stdint.h>
typedef void (*ta_chunk_fn)(const void *context, int64_t chunk, int worker);
typedef struct { int workers; void (*run)(int64_t chunks, ta_chunk_fn fn, const void *context); } ta_threads;
"""

# y = 2*x in `chunks` chunks, `rounds` times over. It fails if a chunk runs twice or never, if a worker's number is out
# of range or shared, or if the workspace is not aligned. The second result says which worker last ran each chunk.
DOUBLE = (
    PRELUDE
    + """
typedef struct { int64_t n, chunks; int workers; const double *x; double *y; int64_t *who, *runs, *busy, *bad; } job;
static void chunk(const void *context, int64_t c, int worker) {
    const job *j = context;
    if (worker >= j->workers || worker >= j->chunks) { *j->bad = 1; return; }
    if (__atomic_exchange_n(&j->busy[worker], 1, __ATOMIC_SEQ_CST)) *j->bad = 1;
    for (int64_t i = j->n * c / j->chunks; i < j->n * (c + 1) / j->chunks; i++) j->y[i] = 2 * j->x[i];
    j->who[c] = worker;
    __atomic_fetch_add(&j->runs[c], 1, __ATOMIC_SEQ_CST);
    __atomic_store_n(&j->busy[worker], 0, __ATOMIC_SEQ_CST);
}
static size_t ta_bytes(const int64_t *sizes, int workers) { return 8 * (size_t)(sizes[1] + workers); }
static int ta_run(const int64_t *sizes, void *const *data, void *work, const ta_threads *threads) {
    int64_t bad = (uintptr_t)work % 64, *runs = work;
    job j = {sizes[0], sizes[1], threads->workers, data[0], data[1], data[2], runs, runs + sizes[1], &bad};
    for (int64_t i = 0; i < j.chunks + j.workers; i++) runs[i] = 0;
    for (int64_t round = 1; round <= sizes[2]; round++) {
        threads->run(j.chunks, chunk, &j);
        for (int64_t c = 0; c < j.chunks; c++) if (runs[c] != round) bad = 1;
    }
    return bad ? 2 : 0;
}
"""
)


def doubling(n, chunks, rounds=1):
    """The call that takes `[x]` and gives `[2*x, the worker of each chunk]`."""
    results = [memory.Request((n,), np.dtype(float), "y"), memory.Request((chunks,), np.dtype(np.int64), "who")]
    return native.Call(native.load(lambda: DOUBLE), [n, chunks, rounds], results)
