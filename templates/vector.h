/* Vectors and masks at the target's widest width. The includer defines TA_SINGLE as 1 (float) or 0 (double).
   In every prelude header a paragraph is the unit that tensorad/emit/prelude.py copies, and a name
   belongs to the first paragraph whose code mentions it. So a definition holds no blank line. */

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#if TA_SINGLE
typedef float ta_real;
#define TA_BY_TYPE(single, wide) single
#else
typedef double ta_real;
#define TA_BY_TYPE(single, wide) wide
#endif
#define TA_INLINE static inline __attribute__((always_inline, unused))

#define TA_OUTLINE static __attribute__((noinline, unused))

TA_INLINE int64_t ta_imin(int64_t a, int64_t b) { return a < b ? a : b; }

TA_INLINE int64_t ta_imax(int64_t a, int64_t b) { return a > b ? a : b; }

/* TA_X86 is the register width in bits, or 0 on other processors. */
#if defined(__AVX512F__)
#define TA_X86 512
#define TA_LANES TA_BY_TYPE(16, 8)
#elif defined(__AVX2__)
#define TA_X86 256
#define TA_LANES TA_BY_TYPE(8, 4)
#elif defined(__SSE2__)
#define TA_X86 128
#define TA_LANES TA_BY_TYPE(4, 2)
#else
#define TA_X86 0
#define TA_LANES TA_BY_TYPE(4, 2)
#endif
typedef ta_real ta_vec __attribute__((vector_size(TA_LANES * sizeof(ta_real))));
typedef TA_BY_TYPE(int, long long) ta_int;
typedef ta_int ta_ivec __attribute__((vector_size(sizeof(ta_vec))));

/* The compiler's own x86 built-ins: immintrin.h takes longer to compile than most kernels. */
#define TA_IA32(name, suffix) TA_BY_TYPE(__builtin_ia32_##name##ps##suffix, __builtin_ia32_##name##pd##suffix)

#if TA_LANES == 2
#define TA_EACH_LANE(f) {f(0), f(1)}
#elif TA_LANES == 4
#define TA_EACH_LANE(f) {f(0), f(1), f(2), f(3)}
#elif TA_LANES == 8
#define TA_EACH_LANE(f) {f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)}
#else
#define TA_EACH_LANE(f) {f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7), \
                         f(8), f(9), f(10), f(11), f(12), f(13), f(14), f(15)}
#endif

TA_INLINE ta_vec ta_splat(ta_real x) { return x - (ta_vec){0}; }

TA_INLINE ta_vec ta_iota(void) { return (ta_vec)TA_EACH_LANE(+); }

TA_INLINE ta_ivec ta_lane_numbers(void) { return (ta_ivec)TA_EACH_LANE(+); }

typedef ta_real ta_unaligned __attribute__((vector_size(sizeof(ta_vec)), aligned(sizeof(ta_real))));

TA_INLINE ta_vec ta_load(const ta_real *p) { return *(const ta_unaligned *)p; }

/* Keeps a loaded vector in a register. GCC would otherwise load it again as an operand of each instruction. */
TA_INLINE ta_vec ta_keep(ta_vec v) {
#if TA_X86 == 512
    __asm__("" : "+v"(v));
#elif TA_X86
    __asm__("" : "+x"(v));
#endif
    return v;
}

TA_INLINE void ta_store(ta_real *p, ta_vec v) { *(ta_unaligned *)p = v; }

/* A bit for each lane on AVX-512; elsewhere, lanes of all ones or all zeros. */
#if TA_X86 == 512
typedef TA_BY_TYPE(uint16_t, uint8_t) ta_mask;
#else
typedef ta_ivec ta_mask;
#endif

/* Every mask is made through this: on SSE2, GCC 12 can crash when it sees where one came from. */
TA_INLINE ta_mask ta_made_mask(ta_mask m) {
#if TA_X86 == 128
    __asm__("" : "+x"(m));
#endif
    return m;
}

TA_INLINE ta_mask ta_and(ta_mask a, ta_mask b) { return a & b; }

TA_INLINE ta_mask ta_or(ta_mask a, ta_mask b) { return a | b; }

TA_INLINE ta_mask ta_not(ta_mask m) { return (ta_mask)~m; }

#if TA_X86 == 512
#define TA_COMPARE(a, op, b, predicate) TA_IA32(cmp, 512_mask)(a, b, predicate, (ta_mask)-1, 4)
#else
#define TA_COMPARE(a, op, b, predicate) ta_made_mask((ta_mask)(a op b))
#endif

TA_INLINE ta_mask ta_lt(ta_vec a, ta_vec b) { return TA_COMPARE(a, <, b, 17); }

TA_INLINE ta_mask ta_le(ta_vec a, ta_vec b) { return TA_COMPARE(a, <=, b, 18); }

TA_INLINE ta_mask ta_eq(ta_vec a, ta_vec b) { return TA_COMPARE(a, ==, b, 0); }

TA_INLINE ta_mask ta_ne(ta_vec a, ta_vec b) { return TA_COMPARE(a, !=, b, 4); }

TA_INLINE ta_vec ta_select(ta_mask m, ta_vec a, ta_vec b) {
#if TA_X86 == 512 && defined(__clang__)
    return TA_IA32(select, _512)(m, a, b);
#elif TA_X86 == 512
    return TA_IA32(mova, 512_mask)(a, b, m);
#elif TA_X86 == 256
    return TA_IA32(blendv, 256)(b, a, (ta_vec)m);
#else
    return (ta_vec)((m & (ta_ivec)a) | (~m & (ta_ivec)b));
#endif
}

TA_INLINE ta_mask ta_mask_splat(int condition) {
#if TA_X86 == 512
    return (ta_mask)-(condition != 0);
#else
    return ta_made_mask((ta_mask){0} - (ta_int)(condition != 0));
#endif
}

TA_INLINE ta_mask ta_mask_from_bits(uint32_t bits) {
#if TA_X86 == 512
    return (ta_mask)bits;
#else
    return ta_made_mask((ta_mask)(((ta_ivec)TA_EACH_LANE(1 <<) & (ta_int)bits) != 0));
#endif
}

/* The lanes l < n. */
TA_INLINE ta_mask ta_lanes_below(int64_t n) {
#if TA_X86 == 512
    return (ta_mask)((1u << ta_imin(ta_imax(n, 0), TA_LANES)) - 1);
#else
    typedef ta_int window __attribute__((vector_size(sizeof(ta_mask)), aligned(sizeof(ta_int))));
    static const ta_int ones_then_zeros[16] = {-1, -1, -1, -1, -1, -1, -1, -1};
    return *(const window *)(ones_then_zeros + 8 - ta_imin(ta_imax(n, 0), TA_LANES));
#endif
}

/* The lanes l >= n. */
TA_INLINE ta_mask ta_lanes_from(int64_t n) { return ta_not(ta_lanes_below(n)); }

TA_INLINE int ta_lane_on(ta_mask m, int64_t lane) {
#if TA_X86 == 512
    return (int)((uint32_t)m >> lane & 1);
#else
    return m[lane] != 0;
#endif
}

TA_INLINE int ta_any(ta_mask m) {
#if TA_X86 == 512
    return m != 0;
#elif TA_X86 == 256
    return TA_IA32(movmsk, 256)((ta_vec)m) != 0;
#elif TA_X86 == 128
    return TA_IA32(movmsk, )((ta_vec)m) != 0;
#else
    typedef uint64_t halves __attribute__((vector_size(16)));
    return (((halves)m)[0] | ((halves)m)[1]) != 0;
#endif
}

/* Lane l is element index[l] of a followed by b; the index wraps around. */
TA_INLINE ta_vec ta_shuffle(ta_vec a, ta_vec b, ta_ivec index) {
#if !defined(__clang__)
    return __builtin_shuffle(a, b, index);
#elif TA_X86 == 512
    return TA_IA32(vpermi2var, 512)(a, index, b);
#else
#define TA_PICK(l) (index[l] & TA_LANES ? b : a)[index[l] & (TA_LANES - 1)]
    return (ta_vec)TA_EACH_LANE(TA_PICK);
#endif
}

/* limit > x ? limit : x, so a NaN in x passes on and a NaN in limit does not. */
TA_INLINE ta_vec ta_at_least(ta_vec x, ta_vec limit) {
#if TA_X86 == 512 && defined(__clang__)
    return TA_IA32(max, 512)(limit, x, 4);
#elif TA_X86 == 512
    return TA_IA32(max, 512_mask)(limit, x, x, (ta_mask)-1, 4);
#elif TA_X86 == 256
    return TA_IA32(max, 256)(limit, x);
#elif TA_X86 == 128
    return TA_IA32(max, )(limit, x);
#else
    return ta_select(ta_lt(x, limit), limit, x);
#endif
}

/* limit < x ? limit : x, so a NaN in x passes on and a NaN in limit does not. */
TA_INLINE ta_vec ta_at_most(ta_vec x, ta_vec limit) {
#if TA_X86 == 512 && defined(__clang__)
    return TA_IA32(min, 512)(limit, x, 4);
#elif TA_X86 == 512
    return TA_IA32(min, 512_mask)(limit, x, x, (ta_mask)-1, 4);
#elif TA_X86 == 256
    return TA_IA32(min, 256)(limit, x);
#elif TA_X86 == 128
    return TA_IA32(min, )(limit, x);
#else
    return ta_select(ta_lt(limit, x), limit, x);
#endif
}

/* A NEON instruction on whole registers, spelled alike for GCC and Clang. */
#define TA_NEON_REGISTER(n) "%" #n TA_BY_TYPE(".4s", ".2d")
#define TA_NEON1(name, result, a) \
    __asm__(name " " TA_NEON_REGISTER(0) "," TA_NEON_REGISTER(1) : "=w"(result) : "w"(a))
#define TA_NEON2(name, result, a, b) \
    __asm__(name " " TA_NEON_REGISTER(0) "," TA_NEON_REGISTER(1) "," TA_NEON_REGISTER(2) \
            : "=w"(result) : "w"(a), "w"(b))

TA_INLINE ta_vec ta_vmax(ta_vec a, ta_vec b) {
#ifdef __aarch64__
    TA_NEON2("fmax", a, a, b);
    return a;
#else
    return ta_select(ta_eq(b, b), ta_at_least(a, b), b);
#endif
}

TA_INLINE ta_vec ta_vmin(ta_vec a, ta_vec b) {
#ifdef __aarch64__
    TA_NEON2("fmin", a, a, b);
    return a;
#else
    return ta_select(ta_eq(b, b), ta_at_most(a, b), b);
#endif
}

/* Combines v with `other`, the lanes half a vector away, then a quarter, and so on. */
#define TA_REDUCE(v, combined)                                           \
    _Pragma("GCC unroll 4") for (int step = 1; step <= 4; step++) {      \
        if (TA_LANES >> step == 0) continue;                             \
        ta_vec other = ta_shuffle(v, v, ta_lane_numbers() ^ (TA_LANES >> step)); \
        v = combined;                                                    \
    }

TA_INLINE ta_real ta_reduce_add(ta_vec v) { TA_REDUCE(v, v + other) return v[0]; }

TA_INLINE ta_real ta_reduce_mul(ta_vec v) { TA_REDUCE(v, v * other) return v[0]; }

TA_INLINE ta_real ta_reduce_max(ta_vec v) { TA_REDUCE(v, ta_vmax(v, other)) return v[0]; }

TA_INLINE ta_real ta_reduce_min(ta_vec v) { TA_REDUCE(v, ta_vmin(v, other)) return v[0]; }
