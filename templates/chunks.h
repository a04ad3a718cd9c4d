/* Running chunks on threads, and dividing the workspace. */

typedef void (*ta_chunk_fn)(const void *context, int64_t chunk, int worker);

/* `run` calls the function once for each chunk. No two calls at one time have the same `worker`, which is less than
   both `workers` and `chunks`. */
typedef struct {
    int workers;
    void (*run)(int64_t chunks, ta_chunk_fn function, const void *context);
} ta_threads;

TA_INLINE void ta_share(const ta_threads *threads, int64_t chunks, ta_chunk_fn function, const void *context) {
    if (chunks > 1) threads->run(chunks, function, context);
    if (chunks == 1) function(context, 0, 0);
}

/* Sizes are doubles here, so that an absurd request is seen as such and does not wrap around. */
typedef struct {
    uintptr_t base;
    double used, most, shared;
} ta_arena;

#define TA_MAX_BYTES 0x1p48

TA_INLINE ta_arena ta_arena_at(void *work) { return (ta_arena){((uintptr_t)work + 63) & ~(uintptr_t)63, 0, 0, -1}; }

TA_INLINE void ta_grow(ta_arena *arena, double bytes) {
    arena->used = arena->used + bytes < TA_MAX_BYTES ? arena->used + bytes : TA_MAX_BYTES;
    if (arena->used > arena->most) arena->most = arena->used;
}

/* Each part starts on a cache line. The gap keeps parts of equal length off each other's cache sets. */
TA_INLINE void *ta_take(ta_arena *arena, double bytes) {
    uintptr_t start = arena->base + (uintptr_t)(int64_t)arena->used;
    ta_grow(arena, bytes < TA_MAX_BYTES ? (double)(((int64_t)(bytes > 0 ? bytes : 0) + 255) & ~63) : TA_MAX_BYTES);
    return (void *)start;
}

/* What is taken from here on overlaps whatever was taken since the previous call. */
TA_INLINE void ta_reuse(ta_arena *arena) {
    if (arena->shared < 0) arena->shared = arena->used;
    arena->used = arena->shared;
}

/* Makes `count` of what was taken since ta_reuse, and gives their spacing. */
TA_INLINE int64_t ta_repeat(ta_arena *arena, int64_t count) {
    double each = arena->used - arena->shared;
    ta_grow(arena, each * (double)(count > 1 ? count - 1 : 0));
    return (int64_t)each;
}

TA_INLINE size_t ta_arena_bytes(const ta_arena *arena) {
    return arena->most >= TA_MAX_BYTES ? SIZE_MAX : arena->most > 0 ? (size_t)arena->most + 64 : 0;
}

TA_INLINE void *ta_offset(void *start, int64_t bytes) { return (char *)start + bytes; }

/* The distance, in elements, between the chunks' copies of a tensor. */
TA_INLINE int64_t ta_spaced(int64_t count) { return (count + 63) / 64 * 64 + 64; }

typedef struct {
    void *whole;
    const void *copies;
    int64_t count, chunks, pieces;
} ta_joining;

TA_INLINE void ta_join(const ta_threads *threads, ta_chunk_fn function, ta_joining job) {
    job.pieces = ta_imin(1 + job.count * (job.chunks - 1) / 32768, 64);
    if (job.chunks > 1) ta_share(threads, job.pieces, function, &job);
}
