/* Fills a CSR matrix: each slot is a sum of elements of some tables of values. This is hosted C; `real` is defined
 * before it. tensorad/sparse/assembly.py explains the pieces and the sources. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef void (*ta_chunk_fn)(const void *context, int64_t chunk, int worker);
typedef struct {
    int workers;
    void (*run)(int64_t chunks, ta_chunk_fn fn, const void *context);
} ta_threads;

typedef struct { int64_t slot, width, repeats, source; } piece;

enum { TABLE_BITS = 15, ROWS_AT_ONCE = 64 };
enum { CHUNKS, TABLES, INDICES_BYTES, INDPTR_BYTES };                     /* sizes */
enum { FIRST_PIECE, PIECES, SOURCES, STEPS, INDICES, INDPTR, FIRST_TABLE }; /* data; the results follow the tables */

typedef struct { const int64_t *sizes; void *const *data; } call;

static const real *element(void *const *tables, int64_t source) {
    return (const real *)tables[source >> 1 & ((1 << TABLE_BITS) - 1)] + (source >> (TABLE_BITS + 1));
}

static void fill_once(real *out, const int64_t *source, const int64_t *end, void *const *tables) {
    for (double sum = 0; source < end; source++) {
        *out = (real)(sum += *element(tables, *source));
        out += *source & 1;
        sum = *source & 1 ? 0 : sum;
    }
}

/* Rows `first` to `first + rows` of a repeating piece, one slot of each at a time. */
static void fill_rows(real *out, int64_t width, int64_t first, int64_t rows, const int64_t *source, const int64_t *step,
                      void *const *tables) {
    for (int64_t slot = 0; slot < width; slot++) {
        real *to = out + first * width + slot;
        const real *a = element(tables, *source) + first * *step;
        int64_t a_step = *step++;
        if (*source++ & 1) {
            _Pragma("GCC unroll 4") for (int64_t r = 0; r < rows; r++) to[r * width] = a[r * a_step];
            continue;
        }
        do {
            const real *b = element(tables, *source) + first * *step;
            int64_t b_step = *step++;
            _Pragma("GCC unroll 4") for (int64_t r = 0; r < rows; r++) to[r * width] = a[r * a_step] + b[r * b_step];
            a = to, a_step = width;
        } while (!(*source++ & 1));
    }
}

static void copy_share(void *to, const void *from, int64_t bytes, int64_t chunk, int64_t chunks) {
    int64_t first = bytes / chunks * chunk, end = chunk + 1 < chunks ? first + bytes / chunks : bytes;
    memcpy((char *)to + first, (const char *)from + first, (size_t)(end - first));
}

static void fill_chunk(const void *context, int64_t chunk, int worker) {
    const int64_t *sizes = ((const call *)context)->sizes;
    void *const *data = ((const call *)context)->data, *const *tables = data + FIRST_TABLE;
    void *const *results = tables + sizes[TABLES];
    const int64_t *first_piece = data[FIRST_PIECE], *sources = data[SOURCES], *steps = data[STEPS];
    (void)worker;
    for (int64_t n = first_piece[chunk]; n < first_piece[chunk + 1]; n++) {
        const piece *p = (const piece *)data[PIECES] + n;
        real *out = (real *)results[0] + p->slot;
        if (p->repeats == 1) {
            fill_once(out, sources + p->source, sources + p[1].source, tables);
            continue;
        }
        for (int64_t first = 0; first < p->repeats; first += ROWS_AT_ONCE) {
            int64_t rows = p->repeats - first < ROWS_AT_ONCE ? p->repeats - first : ROWS_AT_ONCE;
            fill_rows(out, p->width, first, rows, sources + p->source, steps + p->source, tables);
        }
    }
    copy_share(results[1], data[INDICES], sizes[INDICES_BYTES], chunk, sizes[CHUNKS]);
    copy_share(results[2], data[INDPTR], sizes[INDPTR_BYTES], chunk, sizes[CHUNKS]);
}

static size_t ta_bytes(const int64_t *sizes, int workers) { return (void)sizes, (void)workers, 0; }

static int ta_run(const int64_t *sizes, void *const *data, void *work, const ta_threads *threads) {
    call context = {sizes, data};
    (void)work;
    if (sizes[CHUNKS] > 1) threads->run(sizes[CHUNKS], fill_chunk, &context);
    else fill_chunk(&context, 0, 0);
    return 0;
}
