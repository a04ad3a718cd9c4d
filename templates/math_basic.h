/* Signs, rounding, roots, and the tools that the other functions are built from.
   ta_NAME takes scalars and ta_vNAME vectors; both follow NumPy at NaN, infinities and zeros. */

#define TA_LIBM(name) TA_BY_TYPE(name##f, name)

#define TA_CONST(x) ta_splat((ta_real)(x))

#define TA_MANTISSA_BITS TA_BY_TYPE(23, 52)

/* Adding this rounds a small number to an integer, which then sits in the sum's low bits. */
#define TA_ROUNDER TA_BY_TYPE(0x1.8p23f, 0x1.8p52)

typedef TA_BY_TYPE(uint32_t, uint64_t) ta_uvec __attribute__((vector_size(sizeof(ta_vec))));

#if TA_X86 == 512 || (TA_X86 && defined(__FMA__)) || defined(__aarch64__)
#define TA_HAS_FMA 1
#else
#define TA_HAS_FMA 0
#endif

/* a*b + c, rounded once if TA_HAS_FMA, whatever the compiler's flags. */
TA_INLINE ta_vec ta_fma(ta_vec a, ta_vec b, ta_vec c) {
#if !TA_HAS_FMA
    return a * b + c;
#elif TA_X86 == 512
    return TA_IA32(vfmadd, 512_mask)(a, b, c, (ta_mask)-1, 4);
#elif TA_X86 == 256
    return TA_IA32(vfmadd, 256)(a, b, c);
#elif TA_X86 == 128
    return TA_IA32(vfmadd, )(a, b, c);
#else
    __asm__("fmla " TA_NEON_REGISTER(0) "," TA_NEON_REGISTER(1) "," TA_NEON_REGISTER(2) : "+w"(c) : "w"(a), "w"(b));
    return c;
#endif
}

/* x^2, kept just above the subnormal numbers, on which many processors stall. */
TA_INLINE ta_vec ta_normal_square(ta_vec x) { return ta_fma(x, x, TA_CONST(TA_BY_TYPE(0x1p-60, 0x1p-200))); }

/* c[k] + c[k + 1] x, as far as there are coefficients. */
TA_INLINE ta_vec ta_linear(ta_vec x, const ta_real *c, int k, int count) {
    return k + 1 < count ? ta_fma(ta_splat(c[k + 1]), x, ta_splat(c[k])) : ta_splat(c[k]);
}

/* c[0] + c[1] x + ..., by Horner's rule on groups of two or four terms, which cuts the latency. */
TA_INLINE ta_vec ta_polynomial(ta_vec x, const ta_real *c, int count) {
    const int group = count > 7 ? 4 : 2;
    ta_vec square = ta_normal_square(x), power = group == 4 ? ta_normal_square(square) : square, sum = x;
#pragma GCC unroll 8
    for (int k = (count - 1) / group * group; k >= 0; k -= group) {
        ta_vec terms = ta_linear(x, c, k, count);
        if (group == 4 && k + 2 < count) terms = ta_fma(ta_linear(x, c, k + 2, count), square, terms);
        sum = k + group < count ? ta_fma(sum, power, terms) : terms;
    }
    return sum;
}
#define TA_POLY(x, c) ta_polynomial(x, c, sizeof c / sizeof *c)

/* `result`, with its lanes m replaced by function(x). */
TA_OUTLINE ta_vec ta_patch_lanes(ta_vec result, ta_mask m, ta_real (*function)(ta_real), ta_vec x) {
    for (int l = 0; l < TA_LANES; l++)
        if (ta_lane_on(m, l)) result[l] = function(x[l]);
    return result;
}

/* The same, for arguments that are rare. */
TA_INLINE ta_vec ta_patch_rare(ta_vec result, ta_mask m, ta_real (*function)(ta_real), ta_vec x) {
    return __builtin_expect(ta_any(m), 0) ? ta_patch_lanes(result, m, function, x) : result;
}

TA_INLINE ta_uvec ta_sign_bit(ta_vec x) { return (ta_uvec)x & (ta_uvec)TA_CONST(-0.0); }

/* magnitude, negated where the sign bit of x is set. */
TA_INLINE ta_vec ta_times_sign(ta_vec magnitude, ta_vec x) { return (ta_vec)((ta_uvec)magnitude ^ ta_sign_bit(x)); }

TA_INLINE ta_real ta_abs(ta_real x) { return TA_LIBM(fabs)(x); }

TA_INLINE ta_vec ta_vabs(ta_vec x) { return (ta_vec)((ta_uvec)x & ~(ta_uvec)TA_CONST(-0.0)); }

TA_INLINE ta_vec ta_copysign(ta_vec magnitude, ta_vec x) { return ta_times_sign(ta_vabs(magnitude), x); }

TA_INLINE ta_real ta_sign(ta_real x) { return x == x ? (ta_real)((x > 0) - (x < 0)) : x; }

TA_INLINE ta_vec ta_vsign(ta_vec x) {
    ta_vec zero = ta_splat(0);
    return ta_select(ta_lt(zero, x), ta_splat(1), ta_select(ta_lt(x, zero), ta_splat(-1), ta_vabs(x)));
}

/* The empty asm keeps this a well-predicted branch; a conditional move would triple the latency of ta_max. */
TA_INLINE ta_real ta_unless_nan(ta_real x, ta_real result) {
    if (__builtin_expect(x == x, 1)) return result;
    __asm__ volatile("");
    return x;
}

TA_INLINE ta_real ta_max(ta_real a, ta_real b) { return ta_unless_nan(b, b > a ? b : a); }

TA_INLINE ta_real ta_min(ta_real a, ta_real b) { return ta_unless_nan(b, b < a ? b : a); }

TA_INLINE ta_vec ta_vrelu(ta_vec x) { return ta_at_least(x, ta_splat(0)); }

/* GCC turns the scalar choice into a branch, which the sign of data mispredicts. */
TA_INLINE ta_real ta_relu(ta_real x) {
    typedef ta_real narrow __attribute__((vector_size(16)));
    narrow v = {x};
    return ((narrow)(~(v < 0) & (__typeof__(v < 0))v))[0];
}

TA_INLINE ta_real ta_floor(ta_real x) { return TA_LIBM(floor)(x); }

TA_INLINE ta_vec ta_vfloor(ta_vec x) {
#if TA_X86 == 512
    return TA_IA32(rndscale, _mask)(x, 9, x, (ta_mask)-1, 4);
#elif TA_X86 == 256
    return TA_IA32(round, 256)(x, 9);
#elif defined(__aarch64__)
    TA_NEON1("frintm", x, x);
    return x;
#else
    ta_vec size = ta_vabs(x), integral = TA_CONST(1LL << TA_MANTISSA_BITS);
    ta_vec nearest = ta_times_sign(size + integral - integral, x);
    return ta_select(ta_lt(size, integral), ta_select(ta_lt(x, nearest), nearest - 1, nearest), x);
#endif
}

TA_INLINE ta_real ta_ceil(ta_real x) { return TA_LIBM(ceil)(x); }

TA_INLINE ta_vec ta_vceil(ta_vec x) { return -ta_vfloor(-x); }

/* Python's a % b, which has the sign of b. */
TA_INLINE ta_real ta_remainder(ta_real a, ta_real b) {
    ta_real rest = TA_LIBM(fmod)(a, b);
    return rest == 0 ? TA_LIBM(copysign)(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

TA_INLINE ta_real ta_floor_divide(ta_real a, ta_real b) {
    if (b == 0) return a / b;
    ta_real rest = TA_LIBM(fmod)(a, b), near = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
    ta_real below = ta_floor(near);
    return near == 0 ? TA_LIBM(copysign)(0, a / b) : below + (near - below > (ta_real)0.5);
}

TA_OUTLINE ta_vec ta_patch_pairs(ta_vec result, ta_mask m, ta_real (*function)(ta_real, ta_real), ta_vec a, ta_vec b) {
    for (int l = 0; l < TA_LANES; l++)
        if (ta_lane_on(m, l)) result[l] = function(a[l], b[l]);
    return result;
}

/* The rounded quotient's floor is right unless it is huge, or leaves a rest of the wrong sign. */
TA_INLINE ta_vec ta_divide_exactly(ta_vec a, ta_vec b, int gives_rest) {
    ta_vec quotient = ta_vfloor(a / b), rest = ta_fma(-quotient, b, a);
    ta_mask small = ta_lt(ta_vabs(quotient), TA_CONST(TA_HAS_FMA * (1LL << (TA_MANTISSA_BITS - 2))));
    ta_mask doubtful = ta_not(ta_and(small, ta_le(ta_splat(0), ta_times_sign(rest, b))));
    ta_vec result = gives_rest ? ta_copysign(rest, b) : quotient;
    if (__builtin_expect(!ta_any(doubtful), 1)) return result;
    return ta_patch_pairs(result, doubtful, gives_rest ? ta_remainder : ta_floor_divide, a, b);
}

TA_INLINE ta_vec ta_vremainder(ta_vec a, ta_vec b) { return ta_divide_exactly(a, b, 1); }

TA_INLINE ta_vec ta_vfloor_divide(ta_vec a, ta_vec b) { return ta_divide_exactly(a, b, 0); }

TA_INLINE ta_real ta_sqrt(ta_real x) { return TA_LIBM(sqrt)(x); }

TA_INLINE ta_vec ta_vsqrt(ta_vec x) {
#if TA_X86 == 512 && defined(__clang__)
    return TA_IA32(sqrt, 512)(x, 4);
#elif TA_X86 == 512
    return TA_IA32(sqrt, 512_mask)(x, x, (ta_mask)-1, 4);
#elif TA_X86 == 256
    return TA_IA32(sqrt, 256)(x);
#elif TA_X86 == 128
    return TA_IA32(sqrt, )(x);
#elif defined(__aarch64__)
    TA_NEON1("fsqrt", x, x);
    return x;
#else
    for (int l = 0; l < TA_LANES; l++) x[l] = ta_sqrt(x[l]);
    return x;
#endif
}

TA_INLINE ta_real ta_rsqrt(ta_real x) { return 1 / ta_sqrt(x); }

TA_INLINE ta_vec ta_vrsqrt(ta_vec x) {
#if TA_X86 == 512
    /* y (1 - h)^(-1/2) as a series in h = 1 - x y^2. At 0 and infinity y is exact, and h is NaN until it is limited. */
    ta_vec y = TA_IA32(rsqrt14, 512_mask)(x, x, (ta_mask)-1), one = ta_splat(1);
    ta_vec h = ta_at_most(one, ta_fma(-(x * y), y, one)), series = TA_CONST(0.5);
    if (!TA_SINGLE) series = ta_fma(ta_fma(h, TA_CONST(0.3125), TA_CONST(0.375)), h, series);
    return ta_fma(y * h, series, y);
#else
    return 1 / ta_vsqrt(x);
#endif
}

TA_INLINE ta_real ta_cbrt(ta_real x) { return TA_LIBM(cbrt)(x); }

TA_INLINE ta_vec ta_vcbrt(ta_vec x) { return ta_patch_lanes(x, ta_mask_splat(1), TA_LIBM(cbrt), x); }

TA_INLINE ta_real ta_hypot(ta_real x, ta_real y) { return TA_LIBM(hypot)(x, y); }

/* Scaled by a power of two where a square would overflow or underflow. */
TA_INLINE ta_vec ta_vhypot(ta_vec x, ta_vec y) {
    const ta_real edge = TA_BY_TYPE(0x1p50f, 0x1p450), shift = TA_BY_TYPE(0x1p90f, 0x1p600);
    ta_vec a = ta_vabs(x), b = ta_vabs(y), larger = ta_at_least(a, b), infinity = ta_splat(INFINITY);
    ta_mask huge = ta_lt(ta_splat(edge), larger), tiny = ta_lt(larger, ta_splat(1 / edge));
    ta_vec scale = ta_select(huge, ta_splat(1 / shift), ta_select(tiny, ta_splat(shift), ta_splat(1)));
    ta_vec unscale = ta_select(huge, ta_splat(shift), ta_select(tiny, ta_splat(1 / shift), ta_splat(1)));
    ta_vec u = a * scale, v = b * scale;
    return ta_select(ta_or(ta_eq(a, infinity), ta_eq(b, infinity)), infinity, ta_vsqrt(ta_fma(u, u, v * v)) * unscale);
}
