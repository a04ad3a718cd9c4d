/* The error and gamma families, with SciPy's values at their poles. */

TA_INLINE ta_real ta_erf(ta_real x) { return TA_LIBM(erf)(x); }

TA_INLINE ta_vec ta_verf(ta_vec x) {
    ta_vec size = ta_at_most(ta_vabs(x), ta_splat(6));
    return ta_copysign(ta_expm1_moderate(-ta_fma(size, TA_POLY(size, ta_erf_poly), size)), x);
}

TA_INLINE ta_real ta_erfc(ta_real x) { return TA_LIBM(erfc)(x); }

TA_INLINE ta_vec ta_verfc(ta_vec x) {
    /* The exponent needs the square exactly: that of the leading bits, and the rest. */
    ta_vec size = ta_at_most(ta_vabs(x), ta_splat(28)), t = size / (size + 3), one = ta_splat(1);
    ta_vec head = size + TA_BY_TYPE(0x1p15f, 0x1p32) - TA_BY_TYPE(0x1p15f, 0x1p32);
    ta_vec exact = -head * head, rest = (head - size) * (head + size), exponent = exact + rest;
    ta_vec ratio = ta_fma(t, TA_POLY(t - TA_CONST(0.5), ta_erfc_poly), one) / ta_fma(size, ta_splat(2), one);
    ta_vec tail = ta_exp_extended(exponent, exact - exponent + rest, 1, 0) * ratio;
    return ta_select(ta_lt(x, ta_splat(0)), 2 - tail, tail);
}

/* lgamma itself writes the global signgam, and strict C11 hides the declaration of the version that does not. */
TA_OUTLINE ta_real ta_lgamma(ta_real x) {
    extern double lgamma_r(double, int *);
    int sign;
    return isinf(x) ? x : (ta_real)lgamma_r(x, &sign);
}

/* Stirling's series from 7 on; below, gamma(x + 1) = x gamma(x) leads to [1.5, 2.5]. One logarithm serves both. */
TA_INLINE ta_vec ta_vlgamma(ta_vec x) {
    ta_vec n = x + TA_ROUNDER - TA_ROUNDER, t = x - n, one = ta_splat(1), inverse = 1 / x;
    ta_mask far = ta_le(ta_splat(7), x), below = ta_lt(n, ta_splat(2));
    ta_vec product = ta_select(ta_lt(n, one), ta_fma(x, x, x), ta_select(ta_or(below, far), x, one));
    ta_vec steps = ta_select(far, one, n);
#pragma GCC unroll 5
    for (int k = 2; k < 7; k++) product = ta_select(ta_lt(TA_CONST(k), steps), product * (t + (ta_real)k), product);
    ta_vec logarithm = ta_vlog(product);
    ta_vec near = ta_fma(t, TA_POLY(t, ta_lgamma_poly), ta_select(below, -logarithm, logarithm));
    ta_vec z = ta_normal_square(inverse);
    ta_vec tail = ta_fma(inverse, TA_POLY(z, ta_lgamma_far_poly), TA_CONST(0.41893853320467274));
    ta_vec result = ta_select(far, ta_fma(x - TA_CONST(0.5), logarithm - 1, tail), near);
    return ta_patch_rare(result, ta_lt(x, ta_splat(0)), ta_lgamma, x);
}

/* For x >= 0. The asymptotic series from 7 on; below, digamma(x + 1) = digamma(x) + 1/x leads to [1, 2). */
TA_INLINE ta_vec ta_digamma_positive(ta_vec x) {
    ta_vec n = ta_vfloor(x), t = x - n, zero = ta_splat(0), one = ta_splat(1);
    ta_mask far = ta_le(ta_splat(7), x), whole = ta_or(far, ta_lt(x, one));
    ta_vec top = zero, bottom = one; /* the sum of the steps' reciprocals, as one fraction */
#pragma GCC unroll 5
    for (int k = 1; k < 6; k++) {
        ta_mask step = ta_lt(TA_CONST(k), n);
        top = ta_select(step, ta_fma(top, t + (ta_real)k, bottom), top);
        bottom = ta_select(step, bottom * (t + (ta_real)k), bottom);
    }
    ta_vec fraction = ta_select(whole, -one, top) / ta_select(whole, x, bottom), z = ta_normal_square(fraction);
    ta_vec from_root = t - (ta_digamma_root_parts[0] - 1) - ta_digamma_root_parts[1];
    ta_vec near = ta_fma(from_root, TA_POLY(t - TA_CONST(0.5), ta_digamma_poly), fraction);
    return ta_select(far, ta_vlog(x) + ta_fma(-z, TA_POLY(z, ta_digamma_far_poly), fraction * TA_CONST(0.5)), near);
}

/* digamma(x) = digamma(1 - x) - pi / tan(pi x) */
TA_OUTLINE ta_real ta_digamma(ta_real x) {
    const double pi = 3.141592653589793;
    ta_real positive = ta_digamma_positive(ta_splat(x < 0 ? 1 - x : x))[0];
    if (!(x < 0)) return positive;
    double turn = x - rint(x);
    return turn == 0 ? NAN : (ta_real)(positive - pi / tan(pi * turn));
}

TA_INLINE ta_vec ta_vdigamma(ta_vec x) {
    return ta_patch_rare(ta_digamma_positive(x), ta_lt(x, ta_splat(0)), ta_digamma, x);
}

/* (n - 1)! / x^n, built so that the factorial cannot overflow on its own. */
TA_INLINE ta_vec ta_factorial_over_power(int n, ta_vec inverse) {
    ta_vec product = inverse;
    for (int k = 1; k < n; k++) product *= inverse * (ta_real)k;
    return product;
}

/* The sum of n! / (x + k)^(n+1) over k >= 0, for x >= 0: the first terms, then the Euler-Maclaurin formula. */
TA_OUTLINE ta_vec ta_polygamma_size(int n, ta_vec x) {
    static const ta_real bernoulli[] = { /* B(2k) / (2k)! */
        1 / 12.0, -1 / 720.0, 1 / 30240.0, -1 / 1209600.0, 1 / 47900160.0, -691 / 1307674368000.0,
        1 / 74724249600.0, -3617 / 10670622842880000.0, 43867 / 5109094217170944000.0};
    const int first_terms = n + TA_BY_TYPE(3, 9);
    ta_vec inverse = 1 / (x + (ta_real)first_terms), square = ta_normal_square(inverse), series = {0};
    for (int k = TA_BY_TYPE(4, 8); k >= 0; k--)
        series = (series + bernoulli[k]) * (square * (ta_real)((n + 2 * k) * (n + 2 * k + 1)));
    ta_vec sum = ta_factorial_over_power(n, inverse) * (1 + (inverse * ((ta_real)n / 2) + series));
    for (int k = first_terms - 1; k >= 0; k--) sum += ta_factorial_over_power(n + 1, 1 / (x + (ta_real)k));
    return sum;
}

/* The terms of a negative x are those on either side of 0, less those beyond x. */
TA_OUTLINE ta_real ta_polygamma(ta_real n, ta_real x) {
    if (!(n >= 1) || x != x) return n == 0 ? ta_digamma(x) : NAN;
    ta_real sign = n / 2 == ta_floor(n / 2) ? -1 : 1, whole = ta_floor(x);
    if (n > 170 || (x <= 0 && x == whole)) return sign * INFINITY; /* as SciPy, whose n! overflows */
    if (x > 0) return sign * ta_polygamma_size((int)n, ta_splat(x))[0];
    ta_vec sides = ta_select(ta_lanes_below(1), ta_splat(x - whole), ta_splat(whole + 1 - x));
    ta_vec around = ta_polygamma_size((int)n, sides);
    return sign * around[0] + around[1] - ta_polygamma_size((int)n, ta_splat(1 - x))[0];
}

TA_OUTLINE ta_vec ta_vpolygamma(ta_vec n, ta_vec x) {
    if (n[0] >= 1 && n[0] <= 170 && !ta_any(ta_or(ta_ne(n, ta_splat(n[0])), ta_lt(x, ta_splat(0)))))
        return ta_polygamma_size((int)n[0], x) * (ta_real)((int)n[0] % 2 ? 1 : -1);
    for (int l = 0; l < TA_LANES; l++) x[l] = ta_polygamma(n[l], x[l]);
    return x;
}
