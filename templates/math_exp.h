/* Exponentials, logarithms, and what follows from them.
   A scalar function takes a lane of the vector one where that has a lower latency than libm. */

#define TA_LOG2_E TA_CONST(1.4426950408889634)

#define TA_LN_2 TA_CONST(0.6931471805599453)

/* 2^n, for an integer n that gives a normal number. */
TA_INLINE ta_vec ta_pow2(ta_vec n) {
    return (ta_vec)((ta_uvec)(n + (TA_ROUNDER + TA_BY_TYPE(127, 1023))) << TA_MANTISSA_BITS);
}

/* x 2^n, for an integer n. */
TA_INLINE ta_vec ta_scale(ta_vec x, ta_vec n) {
#if TA_X86 == 512
    return TA_IA32(scalef, 512_mask)(x, n, x, (ta_mask)-1, 4);
#else
    ta_vec half = ta_fma(n, TA_CONST(0.5), ta_splat(TA_ROUNDER)) - TA_ROUNDER;
    return x * ta_pow2(half) * ta_pow2(n - half);
#endif
}

/* x - n log(2) */
TA_INLINE ta_vec ta_minus_ln2s(ta_vec x, ta_vec n) {
    return ta_fma(n, ta_splat(-ta_ln2_parts[1]), ta_fma(n, ta_splat(-ta_ln2_parts[0]), x));
}

/* expm1(r), for |r| <= log(2)/2. */
TA_INLINE ta_vec ta_expm1_reduced(ta_vec r) { return ta_fma(r * r, TA_POLY(r, ta_exp_poly), r); }

/* exp(x + low) 2^shift, where low is a rounding error of x. Lanes that vanish skip the slow way through underflow. */
TA_INLINE ta_vec ta_exp_extended(ta_vec x, ta_vec low, int has_low, int shift) {
    const ta_real rounder = TA_X86 == 512 ? TA_ROUNDER / 16 : TA_ROUNDER + 2 * TA_BY_TYPE(127, 1023) + shift;
    const ta_vec least = TA_CONST(TA_BY_TYPE(-104, -745.2));
    ta_mask alive = ta_not(ta_lt(x, least));
    x = ta_at_most(TA_X86 == 512 ? x : ta_at_least(x, least), TA_CONST(TA_BY_TYPE(90, 711)));
    ta_vec rounded = ta_fma(x, TA_LOG2_E, ta_splat(rounder)), n = rounded - rounder, r = ta_minus_ln2s(x, n);
#if TA_X86 == 512
    if (has_low) r += low;
    /* n counts in sixteenths, whose powers of two fit in registers. */
    ta_vec head = ta_shuffle(ta_load(ta_exp_table), ta_load(ta_exp_table + 16 - TA_LANES), (ta_ivec)rounded);
    ta_vec mantissa = ta_fma(head, ta_fma(ta_normal_square(r), TA_POLY(r, ta_exp_near_poly), r), head);
    return TA_IA32(scalef, 512_mask)(mantissa, shift ? n + (ta_real)shift : n, ta_splat(0), alive, 4);
#else
    if (has_low) r += (ta_vec)(alive & (ta_ivec)low);
    /* The last bits hold n with two biases: its halves are the exponents of two normal factors. */
    ta_uvec both = (ta_uvec)(alive & (ta_ivec)rounded), half = both >> 1;
    ta_vec first = (ta_vec)(half << TA_MANTISSA_BITS), second = (ta_vec)((both - half) << TA_MANTISSA_BITS);
    return ta_fma(ta_expm1_reduced(r), first, first) * second;
#endif
}

TA_INLINE ta_vec ta_vexp(ta_vec x) { return ta_exp_extended(x, x, 0, 0); }

TA_INLINE ta_real ta_exp(ta_real x) { return TA_LIBM(exp)(x); }

/* expm1(x), for |x| < 64. */
TA_INLINE ta_vec ta_expm1_moderate(ta_vec x) {
    ta_vec n = ta_fma(x, TA_LOG2_E, ta_splat(TA_ROUNDER)) - TA_ROUNDER, power = ta_pow2(n);
    return ta_fma(ta_expm1_reduced(ta_minus_ln2s(x, n)), power, power - 1);
}

/* 2^n (expm1(r) + 1 - 2^-n) */
TA_INLINE ta_vec ta_vexpm1(ta_vec x) {
    ta_vec limited = ta_at_most(ta_at_least(x, ta_splat(-40)), ta_splat(TA_BY_TYPE(90, 711)));
    ta_vec n = ta_fma(limited, TA_LOG2_E, ta_splat(TA_ROUNDER)) - TA_ROUNDER;
    ta_vec sum = ta_expm1_reduced(ta_minus_ln2s(limited, n)) + (1 - ta_pow2(-ta_at_most(n, ta_splat(64))));
    return ta_copysign(ta_scale(sum, n), x);
}

TA_INLINE ta_real ta_expm1(ta_real x) { return ta_vexpm1(ta_splat(x))[0]; }

/* x = mantissa 2^exponent, with the mantissa in [0.75, 1.5). Where log(x) is not finite, the exponent equals it. */
typedef struct { ta_vec mantissa, exponent; } ta_factors;
TA_INLINE ta_factors ta_factorize(ta_vec x) {
#if TA_X86 == 512
    const ta_mask all = (ta_mask)-1;
    ta_vec mantissa = TA_IA32(getmant, 512_mask)(x, 15, x, all, 4);
    ta_vec exponent = TA_IA32(getexp, 512_mask)(x, x, all, 4) - TA_IA32(getexp, 512_mask)(mantissa, x, all, 4);
#else
    const ta_real bias = TA_BY_TYPE(127, 1023);
    ta_vec zero = ta_splat(0), one = ta_splat(1), infinity = ta_splat(INFINITY), rounder = ta_splat(TA_ROUNDER);
    ta_mask subnormal = ta_lt(x, ta_splat(TA_BY_TYPE(0x1p-126f, 0x1p-1022)));
    ta_uvec bits = (ta_uvec)ta_select(subnormal, x * (ta_real)0x1p54, x);
    ta_uvec biased = (bits + ((ta_uvec)one - (ta_uvec)TA_CONST(0.75))) >> TA_MANTISSA_BITS;
    ta_vec mantissa = (ta_vec)(bits - (biased << TA_MANTISSA_BITS) + (ta_uvec)one);
    ta_vec exponent = (ta_vec)(biased | (ta_uvec)rounder) - ta_select(subnormal, rounder + bias + 54, rounder + bias);
    ta_vec special = ta_select(ta_eq(x, zero), -infinity, (ta_vec)((ta_ivec)x | ta_lt(x, zero)));
    exponent = ta_select(ta_and(ta_lt(zero, x), ta_lt(x, infinity)), exponent, special);
#endif
    return (ta_factors){mantissa, exponent};
}

/* log1p(f) = 2 atanh(s), with s = f / (2 + f) and 2s = f - s f. The polynomial decides the range of f. */
TA_INLINE ta_vec ta_log1p_series(ta_vec f, const ta_real *c, int count) {
    ta_vec s = f / (2 + f), z = ta_normal_square(s);
    return ta_fma(s, ta_fma(z, ta_polynomial(z, c, count), -f), f);
}
#define TA_LOG1P(f, c) ta_log1p_series(f, c, sizeof c / sizeof *c)

TA_INLINE ta_vec ta_vlog(ta_vec x) {
    ta_factors factors = ta_factorize(x);
    return ta_fma(factors.exponent, TA_LN_2, TA_LOG1P(factors.mantissa - 1, ta_log_poly));
}

TA_INLINE ta_real ta_log(ta_real x) { return TA_LIBM(log)(x); }

TA_INLINE ta_vec ta_vlog2(ta_vec x) {
    ta_factors factors = ta_factorize(x);
    return ta_fma(TA_LOG1P(factors.mantissa - 1, ta_log_poly), TA_LOG2_E, factors.exponent);
}

TA_INLINE ta_real ta_log2(ta_real x) { return TA_LIBM(log2)(x); }

/* Near 0, where rounding 1 + x would matter, x itself is the reduced argument. */
TA_INLINE ta_vec ta_vlog1p(ta_vec x) {
    ta_factors factors = ta_factorize(1 + x);
    ta_vec f = ta_select(ta_eq(factors.exponent, ta_splat(0)), x, factors.mantissa - 1);
    return ta_copysign(ta_fma(factors.exponent, TA_LN_2, TA_LOG1P(f, ta_log_poly)), x);
}

TA_INLINE ta_real ta_log1p(ta_real x) { return TA_LIBM(log1p)(x); }

/* exp(-|x|): the compiler shares it between softplus and its derivative. */
TA_INLINE ta_vec ta_decay(ta_vec x) { return ta_vexp(-ta_vabs(x)); }

TA_INLINE ta_vec ta_vsigmoid(ta_vec x) {
    ta_vec decay = ta_decay(x);
    return ta_select(ta_lt(x, ta_splat(0)), decay, ta_splat(1)) / (1 + decay);
}

TA_INLINE ta_real ta_sigmoid(ta_real x) { return ta_vsigmoid(ta_splat(x))[0]; }

TA_INLINE ta_vec ta_vsoftplus(ta_vec x) { return ta_vrelu(x) + TA_LOG1P(ta_decay(x), ta_log_wide_poly); }

TA_INLINE ta_real ta_softplus(ta_real x) { return ta_vsoftplus(ta_splat(x))[0]; }

TA_INLINE ta_vec ta_vlogaddexp(ta_vec a, ta_vec b) {
    ta_vec gap = ta_select(ta_ne(a, b), a - b, ta_splat(0)); /* also between equal infinities */
    return ta_at_least(a, b) + TA_LOG1P(ta_decay(gap), ta_log_wide_poly);
}

TA_INLINE ta_real ta_logaddexp(ta_real a, ta_real b) { return ta_vlogaddexp(ta_splat(a), ta_splat(b))[0]; }

TA_INLINE ta_vec ta_vtanh(ta_vec x) {
    ta_vec size = ta_at_most(ta_vabs(x), ta_splat(20)), grown = ta_expm1_moderate(size + size);
    return ta_times_sign(grown, x) / (grown + 2);
}

TA_INLINE ta_real ta_tanh(ta_real x) { return ta_vtanh(ta_splat(x))[0]; }

TA_INLINE ta_vec ta_vcosh(ta_vec x) {
    ta_vec half = ta_exp_extended(ta_vabs(x), x, 0, -1);
    return half + TA_CONST(0.25) / half;
}

TA_INLINE ta_real ta_cosh(ta_real x) { return TA_LIBM(cosh)(x); }

TA_INLINE ta_vec ta_vsinh(ta_vec x) {
    ta_vec size = ta_vabs(x), half = ta_exp_extended(size, x, 0, -1), z = ta_normal_square(x);
    ta_vec near = ta_fma(size * z, TA_POLY(z, ta_sinh_poly), size);
    return ta_times_sign(ta_select(ta_lt(size, ta_splat(1)), near, half - TA_CONST(0.25) / half), x);
}

TA_INLINE ta_real ta_sinh(ta_real x) { return ta_vsinh(ta_splat(x))[0]; }

/* log1p(f); or log(2x) where x is so large that f may have overflowed. */
TA_INLINE ta_vec ta_log1p_or_log_twice(ta_vec f, ta_vec x) {
    ta_mask large = ta_lt(TA_CONST(0x1p30), x);
    return ta_vlog1p(ta_select(large, x - 1, f)) + ta_select(large, TA_LN_2, ta_splat(0));
}

TA_INLINE ta_vec ta_vasinh(ta_vec x) {
    ta_vec size = ta_vabs(x), square = x * x;
    return ta_times_sign(ta_log1p_or_log_twice(size + square / (1 + ta_vsqrt(1 + square)), size), x);
}

TA_INLINE ta_real ta_asinh(ta_real x) { return TA_LIBM(asinh)(x); }

TA_INLINE ta_vec ta_vacosh(ta_vec x) {
    ta_vec t = x - 1;
    return ta_log1p_or_log_twice(t + ta_vsqrt(t * (ta_vabs(x) + 1)), x);
}

TA_INLINE ta_real ta_acosh(ta_real x) { return TA_LIBM(acosh)(x); }

TA_INLINE ta_vec ta_vatanh(ta_vec x) {
    ta_vec size = ta_vabs(x);
    return ta_times_sign(TA_CONST(0.5) * ta_vlog1p(2 * (size / (1 - size))), x);
}

/* Hides where x came from: GCC rewrites sin(atan(x)) and its like into formulas that lose NaN. */
TA_INLINE ta_real ta_opaque(ta_real x) {
    volatile ta_real copy = x;
    return copy;
}

TA_INLINE ta_real ta_atanh(ta_real x) { return ta_opaque(TA_LIBM(atanh)(x)); }

/* log(x) = high + low, with ten more bits than one number holds. Each fma of a product and its negation is exact. */
typedef struct { ta_vec high, low; } ta_twofold;
TA_INLINE ta_twofold ta_log_twofold(ta_vec x) {
    ta_factors factors = ta_factorize(x);
    ta_vec e = factors.exponent, f = factors.mantissa - 1, divisor = 2 + f, inverse = 1 / divisor;
    ta_vec s = ta_fma(f, inverse, ta_splat(0)), twice = s + s, s_low = ta_fma(-s, f, f - twice) * inverse;
    ta_vec z = s * s, cube = z * s, cube_low = ta_fma(ta_fma(s, s, -z), s, ta_fma(z, s, -cube));
    ta_vec two_thirds = ta_splat(ta_two_thirds_parts[0]), ln2 = ta_splat(ta_ln2_parts[0]);
    ta_vec head = ta_fma(cube, two_thirds, twice), sum = ta_fma(e, ln2, head);
    ta_vec low = ta_fma(cube, two_thirds, twice - head) + (ta_fma(e, ln2, -sum) + head);
    low = ta_fma(cube_low, two_thirds, ta_fma(s_low + s_low, ta_fma(z, z, z) + 1, low));
    low = ta_fma(cube, ta_fma(z, TA_POLY(z, ta_log_fine_poly), ta_splat(ta_two_thirds_parts[1])), low);
    low = ta_fma(e, ta_splat(ta_ln2_parts[1]), low);
    ta_vec high = sum + low;
    return (ta_twofold){ta_select(ta_eq(high, high), high, e), sum - high + low};
}

TA_INLINE ta_real ta_pow(ta_real x, ta_real y) { return TA_LIBM(pow)(x, y); }

TA_INLINE ta_vec ta_vpow(ta_vec x, ta_vec y) {
#if TA_HAS_FMA
    ta_vec size = ta_vabs(x), zero = ta_splat(0), half = y * TA_CONST(0.5);
    ta_twofold logarithm = ta_log_twofold(size);
    ta_vec product = y * logarithm.high, low = ta_fma(y, logarithm.low, ta_fma(y, logarithm.high, -product));
    low = ta_select(ta_lt(ta_vabs(product), ta_splat(1000)), low, zero);
    product = ta_select(ta_and(ta_ne(y, zero), ta_ne(size, ta_splat(1))), product, zero);
    ta_vec power = ta_exp_extended(product, low, 1, 0);
    ta_mask integer = ta_eq(ta_vfloor(y), y), negative = ta_and(ta_lt(x, zero), ta_lt(size, ta_splat(INFINITY)));
    power = ta_select(ta_and(integer, ta_ne(ta_vfloor(half), half)), ta_times_sign(power, x), power);
    return ta_select(ta_and(negative, ta_not(integer)), ta_splat(NAN), power);
#else
    for (int l = 0; l < TA_LANES; l++) x[l] = ta_pow(x[l], y[l]);
    return x;
#endif
}

TA_OUTLINE ta_vec ta_high_power(ta_vec x, int64_t n) { return ta_vpow(x, ta_splat((ta_real)n)); }

/* By squaring. Where n is known the tests vanish, and neighbouring powers share their squares. */
TA_INLINE ta_vec ta_whole_power(ta_vec x, int64_t n) {
    if (__builtin_expect(n < -1 || n > 63, 0)) return ta_high_power(x, n);
    if (n < 0) return 1 / x;
    ta_vec power = ta_splat(1);
#pragma GCC unroll 6
    for (int bit = 0; bit < 6; bit++, x *= x)
        if (n >> bit & 1) power *= x;
    return power;
}
