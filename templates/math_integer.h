/* Index arithmetic with Python's rounding. Every function is total: division by 0 gives 0. */

/* For integers from data, which may be anything: it wraps around, as in NumPy. */
TA_INLINE int64_t ta_imul(int64_t a, int64_t b) { return (int64_t)((uint64_t)a * (uint64_t)b); }

TA_INLINE int64_t ta_floordiv(int64_t a, int64_t b) {
    if (b > 0) {
        if (__builtin_constant_p(b) && (b & (b - 1)) == 0) return a >> __builtin_ctzll((uint64_t)b);
        int64_t flip = a >> 63; /* a // b = ~(~a // b) */
        return (int64_t)((uint64_t)(a ^ flip) / (uint64_t)b) ^ flip;
    }
    if (b == 0) return 0;
    if (b == -1) return (int64_t)(0 - (uint64_t)a);
    return a / b - (a % b > 0);
}

TA_INLINE int64_t ta_mod(int64_t a, int64_t b) {
    if (b > 0 && !__builtin_constant_p(b)) { /* a periodic subscript is seldom more than one period out */
        int64_t near = a < 0 ? a + b : a >= b ? a - b : a;
        if (__builtin_expect((uint64_t)near < (uint64_t)b, 1)) return near;
    }
    return b == 0 ? 0 : (int64_t)((uint64_t)a - (uint64_t)ta_floordiv(a, b) * (uint64_t)b);
}

/* Saturates at +-2^62. NaN gives -2^62, which fails any bounds check. */
TA_INLINE int64_t ta_to_int(ta_real x) {
    const ta_real limit = 0x1p62;
    x = x > -limit ? x : -limit;
    return (int64_t)(x < limit ? x : limit);
}

/* ta_to_int of every lane. */
TA_INLINE void ta_to_ints(int64_t *whole, ta_vec x) {
    typedef int64_t wide __attribute__((vector_size(TA_LANES * sizeof(int64_t)), aligned(sizeof(int64_t))));
    const ta_vec limit = ta_splat(0x1p62);
    *(wide *)whole = __builtin_convertvector(ta_at_most(ta_at_least(-limit, x), limit), wide);
}
