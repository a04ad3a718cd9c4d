/* Circular functions and their inverses. */

/* x = r + n pi/2, with the integer n in the low bits of `quadrant`. The compiler shares this between sin and cos. */
typedef struct { ta_vec sin_r, cos_r; ta_uvec quadrant; } ta_angle;
TA_INLINE ta_angle ta_reduce_angle(ta_vec x) {
    ta_vec rounded = ta_fma(x, TA_CONST(0.6366197723675814), ta_splat(TA_ROUNDER)), n = rounded - TA_ROUNDER, r = x;
    const ta_real *parts = TA_HAS_FMA ? ta_half_pi_parts : ta_half_pi_short_parts;
#pragma GCC unroll 5
    for (int k = 0; k < (TA_HAS_FMA ? 3 : TA_BY_TYPE(5, 4)); k++) r = ta_fma(n, ta_splat(-parts[k]), r);
    ta_vec z = ta_normal_square(r);
    ta_vec sin_r = ta_select(ta_eq(x, ta_splat(0)), x, ta_fma(r * z, TA_POLY(z, ta_sin_poly), r));
    return (ta_angle){sin_r, ta_fma(z, TA_POLY(z, ta_cos_poly), ta_splat(1)), (ta_uvec)rounded};
}

/* The lanes that need more digits of pi than ta_reduce_angle has. */
TA_INLINE ta_mask ta_huge_angle(ta_vec x) {
    return ta_lt(TA_CONST(TA_HAS_FMA ? TA_BY_TYPE(1e5, 1e12) : TA_BY_TYPE(1e4, 1e7)), ta_vabs(x));
}

/* sin(x + quarters pi/2) */
TA_INLINE ta_vec ta_turned_sine(ta_vec x, unsigned quarters) {
    ta_angle angle = ta_reduce_angle(x);
    ta_uvec quadrant = angle.quadrant + quarters, odd = -(quadrant & 1);
    ta_vec value = (ta_vec)((odd & (ta_uvec)angle.cos_r) | (~odd & (ta_uvec)angle.sin_r));
    return ta_times_sign(value, (ta_vec)(quadrant << TA_BY_TYPE(30, 62)));
}

TA_INLINE ta_real ta_sin(ta_real x) { return TA_LIBM(sin)(x); }

TA_INLINE ta_vec ta_vsin(ta_vec x) { return ta_patch_rare(ta_turned_sine(x, 0), ta_huge_angle(x), TA_LIBM(sin), x); }

TA_INLINE ta_real ta_cos(ta_real x) { return TA_LIBM(cos)(x); }

TA_INLINE ta_vec ta_vcos(ta_vec x) { return ta_patch_rare(ta_turned_sine(x, 1), ta_huge_angle(x), TA_LIBM(cos), x); }

TA_INLINE ta_real ta_tan(ta_real x) { return TA_LIBM(tan)(x); }

TA_INLINE ta_vec ta_vtan(ta_vec x) {
    return ta_patch_rare(ta_turned_sine(x, 0) / ta_turned_sine(x, 1), ta_huge_angle(x), TA_LIBM(tan), x);
}

/* quarters pi/2 - angle */
TA_INLINE ta_vec ta_complement(ta_real quarters, ta_vec angle) {
    return quarters * ta_half_pi_parts[0] - (angle - quarters * ta_half_pi_parts[1]);
}

/* atan(t), or atan(1/t) in the lanes that are steep, for t in [0, 1]. */
TA_INLINE ta_vec ta_atan_quadrant(ta_vec t, ta_mask steep) {
    ta_vec z = ta_normal_square(t), angle = ta_fma(t * z, TA_POLY(z, ta_atan_poly), t);
    return ta_select(steep, ta_complement(1, angle), angle);
}

TA_INLINE ta_real ta_atan(ta_real x) { return ta_opaque(TA_LIBM(atan)(x)); }

TA_INLINE ta_vec ta_vatan(ta_vec x) {
    ta_vec size = ta_vabs(x);
    ta_mask steep = ta_lt(ta_splat(1), size);
    return ta_times_sign(ta_atan_quadrant(ta_select(steep, 1 / size, size), steep), x);
}

TA_INLINE ta_real ta_atan2(ta_real y, ta_real x) { return TA_LIBM(atan2)(y, x); }

TA_INLINE ta_vec ta_vatan2(ta_vec y, ta_vec x) {
    ta_vec rise = ta_vabs(y), run = ta_vabs(x), zero = ta_splat(0), one = ta_splat(1);
    ta_mask steep = ta_lt(run, rise);
    ta_vec t = ta_select(steep, run, rise) / ta_select(steep, rise, run);
    t = ta_select(ta_eq(rise, run), ta_select(ta_eq(run, zero), zero, one), t); /* 0/0 and inf/inf */
    ta_vec angle = ta_atan_quadrant(t, steep);
    return ta_times_sign(ta_select(ta_lt(ta_times_sign(one, x), zero), ta_complement(2, angle), angle), y);
}

TA_INLINE ta_real ta_asin(ta_real x) { return TA_LIBM(asin)(x); }

TA_INLINE ta_vec ta_vasin(ta_vec x) { return ta_vatan2(x, ta_vsqrt((1 - x) * (1 + x))); }

TA_INLINE ta_real ta_acos(ta_real x) { return TA_LIBM(acos)(x); }

TA_INLINE ta_vec ta_vacos(ta_vec x) { return ta_vatan2(ta_vsqrt((1 - x) * (1 + x)), x); }
