/* Checks the prelude's masks, moves and integers against plain loops. Arrays touch a page that faults. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))
#define FOR_LANES for (int l = 0; l < TA_LANES; l++)
#define ROOM (1 << 16)
#define ALL ((1u << TA_LANES) - 1)

static ta_real *arenas[2];

static ta_real *guarded_arena(void) {
    char *pages = mmap(NULL, 3 * ROOM, PROT_NONE, MAP_PRIVATE, open("/dev/zero", O_RDONLY), 0);
    CHECK(pages != MAP_FAILED && mprotect(pages + ROOM, ROOM, PROT_READ | PROT_WRITE) == 0);
    return (ta_real *)(pages + ROOM);
}

/* 1, 2, 3, ... against the lower or the upper guard. */
static __attribute__((noinline)) ta_real *numbered(int arena, int64_t count, int at_end) {
    ta_real *p = arenas[arena] + (at_end ? ROOM / sizeof *p - count : 0);
    for (int64_t i = 0; i < count; i++) p[i] = (ta_real)(i + 1);
    return p;
}

static uint32_t bits_of(ta_mask m) {
    uint32_t bits = 0;
    FOR_LANES bits |= (uint32_t)ta_lane_on(m, l) << l;
    return bits;
}

static void check_masks(void) {
    const int64_t counts[] = {INT64_MIN, -(1LL << 32) + 1, -1, 0, 1, 3, TA_LANES, 33, 1LL << 32, INT64_MAX};
    for (int k = 0; k < 10; k++) FOR_LANES {
        CHECK(ta_lane_on(ta_lanes_below(counts[k]), l) == (l < counts[k]));
        CHECK(ta_lane_on(ta_lanes_from(counts[k]), l) == (l >= counts[k]));
    }
    for (int k = 0; k < 100; k++) {
        uint32_t a = k ? rand() & ALL : 0, b = rand() & ALL;
        ta_mask m = ta_mask_from_bits(a), n = ta_mask_from_bits(b);
        CHECK(bits_of(ta_and(m, n)) == (a & b) && bits_of(ta_or(m, n)) == (a | b) && bits_of(ta_not(m)) == (~a & ALL));
        CHECK(ta_any(m) == (a != 0) && bits_of(ta_mask_splat(k)) == (k ? ALL : 0));
        FOR_LANES CHECK(ta_select(m, ta_iota(), ta_splat(-1))[l] == (a >> l & 1 ? l : -1));
    }
    ta_vec one = ta_splat(1), nan = ta_splat(NAN);
    CHECK(bits_of(ta_lt(ta_iota(), one)) == 1 && bits_of(ta_le(ta_iota(), one)) == 3);
    CHECK(bits_of(ta_eq(ta_iota(), one)) == 2 && signbit(ta_splat(-0.0f)[1]));
    CHECK(!ta_any(ta_lt(nan, one)) && !ta_any(ta_le(one, nan)) && !ta_any(ta_eq(nan, nan)));
}

static void check_reductions(void) {
    CHECK(ta_reduce_add(ta_iota()) == TA_LANES * (TA_LANES - 1) / 2);
    FOR_LANES {
        ta_vec v = ta_splat(2);
        v[l] = 3;
        CHECK(ta_reduce_mul(v) == 3 << (TA_LANES - 1) && ta_reduce_max(v) == 3 && ta_reduce_min(-v) == -3);
        v[l] = NAN;
        CHECK(isnan(ta_reduce_max(v)) && isnan(ta_reduce_min(v)));
    }
}

/* Loads from p, and stores the negated values back. */
typedef ta_vec (*negation)(ta_real *p, int64_t stride, uint32_t bits);
#define NEGATION(name, STRIDE)                                                             \
    static ta_vec name(ta_real *p, int64_t stride, uint32_t bits) {                        \
        (void)stride;                                                                      \
        ta_mask m = ta_mask_from_bits(bits);                                               \
        ta_vec v = bits == ALL ? ta_load_strided(p, STRIDE) : ta_load_strided_masked(p, STRIDE, m); \
        if (bits == ALL) ta_store_strided(p, STRIDE, -v);                                  \
        else ta_store_strided_masked(p, STRIDE, -v, m);                                    \
        return v;                                                                          \
    }
NEGATION(backwards, -1) NEGATION(by_1, 1) NEGATION(by_2, 2) NEGATION(by_3, 3) NEGATION(by_4, 4) NEGATION(by_any, stride)

/* Only the span from the first lane that is on to the last one exists. */
static __attribute__((noinline)) void check_stride(negation negate, int64_t stride) {
    for (int k = 0; k < 200; k++) {
        uint32_t bits = k < 2 ? ALL : rand() & ALL >> rand() % TA_LANES & ALL << rand() % 3;
        int first = bits ? __builtin_ctz(bits) : 0, last = bits ? 31 - __builtin_clz(bits) : 0, negated = 0;
        int64_t count = (last - first) * llabs(stride) + 1;
        ta_real *data = numbered(0, count, k % 2), *p = data - (stride > 0 ? first : last) * stride;
        ta_vec v = negate(p, stride, bits);
        FOR_LANES CHECK(bits >> l & 1 ? v[l] == p + l * stride - data + 1 && p[l * stride] == -v[l] : v[l] == 0);
        for (int64_t i = 0; i < count; i++) negated += data[i] != i + 1;
        CHECK(negated == __builtin_popcount(bits));
    }
}

typedef void (*transposition)(ta_real *, int64_t, const ta_real *, int64_t, int64_t, int64_t);
#define TRANSPOSITION(name, ROWS, COLUMNS)                                                                     \
    static void name(ta_real *dst, int64_t to, const ta_real *src, int64_t from, int64_t rows, int64_t columns) { \
        (void)rows, (void)columns;                                                                             \
        ta_transpose(dst, to, src, from, ROWS, COLUMNS);                                                       \
    }
TRANSPOSITION(any_shape, rows, columns)
TRANSPOSITION(rows_2, 2, columns) TRANSPOSITION(rows_3, 3, columns) TRANSPOSITION(rows_4, 4, columns)
TRANSPOSITION(columns_2, rows, 2) TRANSPOSITION(columns_3, rows, 3) TRANSPOSITION(columns_4, rows, 4)

static __attribute__((noinline)) void check_transpose(transposition transpose, int64_t rows, int64_t columns) {
    for (int k = 0; k < 4; k++) {
        int64_t to = rows + k / 2 * 3, from = columns + k / 2, count = (columns - 1) * to + rows;
        ta_real *src = numbered(0, (rows - 1) * from + columns, k % 2), *dst = numbered(1, count, k % 2);
        transpose(dst, to, src, from, rows, columns);
        for (int64_t i = 0; i < count; i++) CHECK(dst[i] == (i % to < rows ? src[i % to * from + i / to] : i + 1));
    }
}

static void check_integers(void) {
    const int64_t values[] = {INT64_MIN, INT64_MIN + 1, -17, -8, -7, -2, -1, 0, 1, 2, 7, 8, 17, INT64_MAX};
    for (int i = 0; i < 14; i++) {
        int64_t a = values[i];
        for (int j = 0; j < 14; j++) {
            int64_t b = values[j], quotient = ta_floordiv(a, b), rest = ta_mod(a, b);
            CHECK(b > 0 ? 0 <= rest && rest < b : b < 0 ? b < rest && rest <= 0 : rest == 0 && quotient == 0);
            CHECK(b == 0 || (a == INT64_MIN && b == -1) || (__int128)quotient * b + rest == a);
            CHECK(b != 7 || (ta_floordiv(a, 7) == quotient && ta_mod(a, 7) == rest));
            CHECK(b != 8 || (ta_floordiv(a, 8) == quotient && ta_mod(a, 8) == rest));
        }
    }
    CHECK(ta_to_int(-5) == -5 && ta_to_int(INFINITY) == 1LL << 62);
    CHECK(ta_to_int(-1e30f) == -(1LL << 62) && ta_to_int(NAN) == -(1LL << 62));
}

int main(void) {
    arenas[0] = guarded_arena(), arenas[1] = guarded_arena();
    check_masks();
    check_reductions();
    check_integers();
    const negation by_constant[] = {backwards, NULL, by_1, by_2, by_3, by_4};
    for (int stride = -5; stride < 8; stride++) {
        if (stride == 0) continue;
        check_stride(by_any, stride);
        if (stride >= -1 && stride <= 4) check_stride(by_constant[stride + 1], stride);
    }
    const transposition few_rows[] = {rows_2, rows_3, rows_4}, few_columns[] = {columns_2, columns_3, columns_4};
    const int extents[] = {1, 2, 3, 4, 5, 8, 9, 15, 16, 17, 32, 35, 70};
    for (int i = 0; i < 13; i++) {
        for (int j = 0; j < 13; j++) check_transpose(any_shape, extents[i], extents[j]);
        for (int few = 2; few <= 4; few++) {
            check_transpose(few_rows[few - 2], few, extents[i]);
            check_transpose(few_columns[few - 2], extents[i], few);
        }
    }
    return 0;
}
