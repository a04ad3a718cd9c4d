/* Masked, strided and transposing moves. A lane that is off reads as 0 and touches no memory. */

/* Hides an address from GCC, which would warn of the bounds of lanes that are off,
   and at -O3 would merge the lanes' stores into an instruction that faults on them. */
#define TA_HIDE(pointer) __asm__("" : "+r"(pointer))

TA_INLINE ta_vec ta_load_lanes(const ta_real *p, int64_t stride, ta_mask m) {
    ta_vec v = {0};
    for (int l = 0; l < TA_LANES; l++) {
        TA_HIDE(p);
        if (ta_lane_on(m, l)) v[l] = p[l * stride];
    }
    return v;
}

TA_INLINE void ta_store_lanes(ta_real *p, int64_t stride, ta_vec v, ta_mask m) {
    for (int l = 0; l < TA_LANES; l++) {
        TA_HIDE(p);
        if (ta_lane_on(m, l)) p[l * stride] = v[l];
    }
}

TA_INLINE ta_vec ta_load_masked(const ta_real *p, ta_mask m) {
#if TA_X86 == 512
    return TA_IA32(loadu, 512_mask)(p, (ta_vec){0}, m);
#elif TA_X86 == 256
    int on = TA_IA32(movmsk, 256)((ta_vec)m);
    if (__builtin_constant_p(on) && on == (1 << TA_LANES) - 1) return ta_load(p); /* spares the mask's register */
    return TA_IA32(maskload, 256)((const void *)p, m);
#else
    TA_HIDE(p);
    if (!ta_any(ta_not(m))) return ta_load(p);
    return ta_load_lanes(p, 1, m);
#endif
}

/* Stores the first lanes of a 256-bit vector, but not all, in pieces. `on` has a bit for each. */
TA_INLINE void ta_store_first(ta_real *p, ta_vec v, int on) {
#if TA_X86 == 256
    typedef ta_real half __attribute__((vector_size(16), aligned(sizeof(ta_real))));
    union { ta_vec whole; half halves[2]; } parts = {v};
    half rest = parts.halves[0];
    if (on >> (TA_LANES / 2 - 1)) *(half *)p = rest, rest = parts.halves[1], p += TA_LANES / 2, on >>= TA_LANES / 2;
#if TA_SINGLE
    if (on & 2) p[0] = rest[0], p[1] = rest[1], rest[0] = rest[2], p += 2, on >>= 2;
#endif
    if (on) *p = rest[0];
#else
    (void)p, (void)v, (void)on;
#endif
}

TA_INLINE void ta_store_masked(ta_real *p, ta_vec v, ta_mask m) {
#if TA_X86 == 512
    TA_IA32(storeu, 512_mask)(p, v, m);
#elif TA_X86 == 256
    /* AMD's masked store takes as long as ten plain ones, and no load can be served from it. */
    int on = TA_IA32(movmsk, 256)((ta_vec)m);
    TA_HIDE(p);
    if (on == (1 << TA_LANES) - 1) ta_store(p, v);
    else if (on & (on + 1)) TA_IA32(maskstore, 256)((void *)p, m, v);
    else ta_store_first(p, v, on);
#else
    TA_HIDE(p);
    if (ta_any(ta_not(m))) ta_store_lanes(p, 1, v, m);
    else ta_store(p, v);
#endif
}

/* A loop over lanes. With AVX-512 the compiler can vectorise it; otherwise it would pass them through memory. */
#if TA_X86 == 512
#define TA_FOR_LANES for (int lane = 0; lane < TA_LANES; lane++)
#else
#define TA_FOR_LANES _Pragma("GCC unroll 8") for (int lane = 0; lane < TA_LANES; lane++)
#endif

TA_INLINE ta_vec ta_pack(const ta_real *lanes) {
#define TA_PACKED(l) lanes[l]
    return TA_X86 == 512 ? ta_load(lanes) : (ta_vec)TA_EACH_LANE(TA_PACKED);
}

/* The lanes whose bytes are not 0. */
TA_INLINE ta_mask ta_load_flags(const uint8_t *p) {
#if TA_X86 == 512
    typedef char bytes __attribute__((vector_size(16)));
    typedef uint64_t words __attribute__((vector_size(16)));
    uint64_t low, high;
    __builtin_memcpy(&low, p, 8), __builtin_memcpy(&high, p + TA_LANES - 8, 8);
    return (ta_mask)__builtin_ia32_pmovmskb128((bytes)((bytes)(words){low, high} != 0));
#else
#define TA_FLAG(l) p[l]
    return ta_made_mask((ta_mask)((ta_ivec)TA_EACH_LANE(TA_FLAG) != 0));
#endif
}

TA_INLINE ta_mask ta_load_flags_masked(const uint8_t *p, ta_mask m) {
    TA_HIDE(p);
    if (!ta_any(ta_not(m))) return ta_load_flags(p);
    uint32_t bits = 0;
    for (int l = 0; l < TA_LANES; l++) {
        TA_HIDE(p);
        if (ta_lane_on(m, l)) bits |= (uint32_t)(p[l] != 0) << l;
    }
    return ta_mask_from_bits(bits);
}

#define TA_KNOWN_IN(n, low, high) (__builtin_constant_p(n) && (n) >= (low) && (n) <= (high))

TA_INLINE ta_vec ta_reverse(ta_vec v) { return ta_shuffle(v, v, TA_LANES - 1 - ta_lane_numbers()); }

TA_INLINE ta_mask ta_shuffle_mask(ta_mask m, ta_ivec index) {
    ta_vec ones = ta_select(m, ta_splat(1), ta_splat(0));
    return ta_eq(ta_shuffle(ones, ones, index), ta_splat(1));
}

TA_INLINE ta_mask ta_reverse_mask(ta_mask m) { return ta_shuffle_mask(m, TA_LANES - 1 - ta_lane_numbers()); }

/* All ones where index >= n, for small numbers. GCC folds this shift of a constant, but not a comparison. */
TA_INLINE ta_ivec ta_ones_from(ta_ivec index, ta_int n) { return (n - 1 - index) >> 31; }

/* Lane l is element index[l] of the first `count` (2 to 4) vectors of v, laid end to end. */
TA_INLINE ta_vec ta_shuffle_many(const ta_vec *v, int64_t count, ta_ivec index) {
    ta_vec low = ta_shuffle(v[0], v[1], index);
    if (count == 2) return low;
    ta_ivec is_high = ta_ones_from(index, 2 * TA_LANES), lane = ta_lane_numbers();
    if (count == 3) return ta_shuffle(low, v[2], (is_high & (index - TA_LANES)) | (~is_high & lane));
    return ta_shuffle(low, ta_shuffle(v[2], v[3], index), lane + (is_high & TA_LANES));
}

/* Which elements of the k-th vector of memory the lanes m of a strided access touch. */
TA_INLINE ta_mask ta_spread_mask(ta_mask m, int64_t stride, int k) {
#if TA_X86 == 512 && defined(__BMI2__)
    uint64_t hits = stride == 2 ? 0x5555555555555555 : stride == 3 ? 0x1249249249249249 : 0x1111111111111111;
    if (!__builtin_constant_p(m) || m != (ta_mask)-1) hits = __builtin_ia32_pdep_di(m, hits);
    return (ta_mask)(hits >> k * TA_LANES);
#else
    ta_ivec element = ta_lane_numbers() + k * TA_LANES;
    ta_mask hit = ta_eq(__builtin_convertvector(element % (ta_int)stride, ta_vec), ta_splat(0));
    return ta_and(hit, ta_shuffle_mask(m, element / (ta_int)stride));
#endif
}

TA_INLINE ta_vec ta_load_strided(const ta_real *p, int64_t stride) {
    ta_ivec lane = ta_lane_numbers();
    if (TA_KNOWN_IN(stride, 1, 1)) return ta_load(p);
    if (TA_KNOWN_IN(stride, -1, -1)) return ta_reverse(ta_load(p - (TA_LANES - 1)));
    if (TA_KNOWN_IN(stride, 2, TA_LANES >= 8 ? 4 : TA_LANES / 2)) {
        /* The last load steps back, to end at the last lane's element. */
        ta_int back = (ta_int)stride - 1;
        ta_vec v[4] = {ta_load(p), ta_load(p + TA_LANES - (stride == 2))};
        if (stride == 4) v[2] = ta_load(p + 2 * TA_LANES);
        v[back] = ta_load(p + back * (TA_LANES - 1));
        ta_ivec index = lane * (ta_int)stride;
        return ta_shuffle_many(v, stride, index + (ta_ones_from(index, back * TA_LANES) & back));
    }
#define TA_STRIDED(l) p[l * stride]
    return (ta_vec)TA_EACH_LANE(TA_STRIDED);
}

TA_INLINE ta_vec ta_load_strided_masked(const ta_real *p, int64_t stride, ta_mask m) {
    if (TA_KNOWN_IN(stride, 1, 1)) return ta_load_masked(p, m);
#if TA_X86 >= 256
    if (TA_KNOWN_IN(stride, -1, -1)) return ta_reverse(ta_load_masked(p - (TA_LANES - 1), ta_reverse_mask(m)));
    if (TA_KNOWN_IN(stride, 2, TA_LANES / 2 < 4 ? 2 : 4)) {
#define TA_PART(k) k < stride ? ta_load_masked(p + k * TA_LANES, ta_spread_mask(m, stride, k)) : ta_splat(0)
        ta_vec v[4] = {TA_PART(0), TA_PART(1), TA_PART(2), TA_PART(3)};
        return ta_shuffle_many(v, stride, ta_lane_numbers() * (ta_int)stride);
    }
#endif
#if TA_X86 == 512
    typedef int offsets __attribute__((vector_size(TA_LANES * sizeof(int))));
    if (__builtin_expect(stride > INT32_MIN / TA_LANES && stride < INT32_MAX / TA_LANES, 1))
        return TA_BY_TYPE(__builtin_ia32_gathersiv16sf, __builtin_ia32_gathersiv8df)(
            ta_splat(0), p, (offsets)TA_EACH_LANE(+) * (int)stride, m, sizeof(ta_real));
#endif
    return ta_load_lanes(p, stride, m);
}

TA_INLINE void ta_store_strided_masked(ta_real *p, int64_t stride, ta_vec v, ta_mask m) {
    if (TA_KNOWN_IN(stride, 1, 1)) {
        ta_store_masked(p, v, m);
    } else if (TA_X86 >= 256 && TA_KNOWN_IN(stride, -1, -1)) {
        ta_store_masked(p - (TA_LANES - 1), ta_reverse(v), ta_reverse_mask(m));
    } else if (TA_X86 == 512 && TA_KNOWN_IN(stride, 2, 4)) {
#pragma GCC unroll 4
        for (int k = 0; k < 4; k++) {
            if (k >= stride) continue;
            ta_ivec source = (ta_lane_numbers() + k * TA_LANES) / (ta_int)stride;
            ta_store_masked(p + k * TA_LANES, ta_shuffle(v, v, source), ta_spread_mask(m, stride, k));
        }
    } else {
        ta_store_lanes(p, stride, v, m);
    }
}

TA_INLINE void ta_store_strided(ta_real *p, int64_t stride, ta_vec v) {
    if (TA_KNOWN_IN(stride, 1, 1)) {
        ta_store(p, v);
    } else if (TA_KNOWN_IN(stride, -1, -1)) {
        ta_store(p - (TA_LANES - 1), ta_reverse(v));
    } else if (TA_X86 == 512 && TA_KNOWN_IN(stride, 2, 4)) {
        ta_store_strided_masked(p, stride, v, ta_mask_splat(1));
    } else {
#pragma GCC unroll 16
        for (int l = 0; l < TA_LANES; l++) p[l * stride] = v[l];
    }
}

/* Exchanges one bit of the lane's number with the same bit of the vector's number. */
TA_INLINE void ta_butterfly(ta_vec *v, int bit) {
    if (bit >= TA_LANES) return;
    ta_ivec lane = ta_lane_numbers();
    ta_ivec low = lane + (ta_ones_from(lane & bit, 1) & (TA_LANES - bit)), high = low + bit;
#pragma GCC unroll 8
    for (int pair = 0; pair < TA_LANES / 2; pair++) {
        int i = pair + (pair & -bit);
        ta_vec a = v[i], b = v[i + bit];
        v[i] = ta_shuffle(a, b, low);
        v[i + bit] = ta_shuffle(a, b, high);
    }
}

/* At most TA_LANES rows and columns. Only AVX-512 has masks cheap enough for partial blocks. */
TA_INLINE void ta_transpose_block(ta_real *dst, int64_t dst_stride, const ta_real *src, int64_t src_stride,
                                  int64_t rows, int64_t columns) {
    if (TA_X86 != 512 && (rows < TA_LANES || columns < TA_LANES)) {
        for (int64_t c = 0; c < columns; c++)
            for (int64_t r = 0; r < rows; r++) dst[c * dst_stride + r] = src[r * src_stride + c];
        return;
    }
    ta_vec v[TA_LANES];
    ta_mask in_row = ta_lanes_below(columns), in_column = ta_lanes_below(rows);
#pragma GCC unroll 16
    for (int r = 0; r < TA_LANES; r++) {
        v[r] = TA_X86 == 512 ? ta_load_masked(src, in_row) : ta_load(src);
        src += r + 1 < rows ? src_stride : 0;
    }
    ta_butterfly(v, 8);
    ta_butterfly(v, 4);
    ta_butterfly(v, 2);
    ta_butterfly(v, 1);
#pragma GCC unroll 16
    for (int c = 0; c < TA_LANES; c++, dst += dst_stride) {
        if (c >= columns) break;
        if (TA_X86 == 512) ta_store_masked(dst, v[c], in_column);
        else ta_store(dst, v[c]);
    }
}

/* Bands of 32 rows keep both sides in the cache. */
TA_OUTLINE void ta_transpose_blocks(ta_real *dst, int64_t dst_stride, const ta_real *src, int64_t src_stride,
                                    int64_t rows, int64_t columns) {
    for (int64_t band = 0; band < rows; band += 32)
        for (int64_t c = 0; c < columns; c += TA_LANES)
            for (int64_t r = band; r < ta_imin(band + 32, rows); r += TA_LANES)
                ta_transpose_block(dst + c * dst_stride + r, dst_stride, src + r * src_stride + c, src_stride,
                                   ta_imin(rows - r, TA_LANES), ta_imin(columns - c, TA_LANES));
}

/* Splits `count` records of 2 to 4 fields, x0 y0 z0 x1 y1 z1 ..., into a row for each field. */
TA_INLINE void ta_unzip(ta_real *dst, int64_t dst_stride, const ta_real *src, int64_t count, int64_t fields) {
    const int64_t whole = count - count % TA_LANES;
    for (int64_t i = 0; i < whole; i += TA_LANES) {
#define TA_RECORDS(k) ta_load(src + i * fields + (k < fields ? k : 0) * TA_LANES)
        ta_vec v[4] = {TA_RECORDS(0), TA_RECORDS(1), TA_RECORDS(2), TA_RECORDS(3)};
#pragma GCC unroll 4
        for (int f = 0; f < 4; f++)
            if (f < fields)
                ta_store(dst + f * dst_stride + i, ta_shuffle_many(v, fields, ta_lane_numbers() * (ta_int)fields + f));
    }
    for (int64_t i = whole; i < count; i++)
        for (int f = 0; f < fields; f++) dst[f * dst_stride + i] = src[i * fields + f];
}

/* Stores a record for each lane, x0 y0 z0 x1 y1 z1 ..., from the first `fields` (2 to 4) of these vectors. */
TA_INLINE void ta_store_records(ta_real *p, int64_t fields, const ta_vec v[4]) {
#pragma GCC unroll 4
    for (int k = 0; k < 4; k++) {
        ta_ivec element = ta_lane_numbers() + k * TA_LANES;
        ta_ivec index = element % (ta_int)fields * TA_LANES + element / (ta_int)fields;
        if (k < fields) ta_store(p + k * TA_LANES, ta_shuffle_many(v, fields, index));
    }
}

/* Joins 2 to 4 rows into `count` records, x0 y0 z0 x1 y1 z1 ... */
TA_INLINE void ta_zip(ta_real *dst, const ta_real *src, int64_t src_stride, int64_t count, int64_t fields) {
    const int64_t whole = count - count % TA_LANES;
    for (int64_t i = 0; i < whole; i += TA_LANES) {
#define TA_FIELD(f) ta_load(src + (f < fields ? f : 0) * src_stride + i)
        ta_vec v[4] = {TA_FIELD(0), TA_FIELD(1), TA_FIELD(2), TA_FIELD(3)};
        ta_store_records(dst + i * fields, fields, v);
    }
    for (int64_t i = whole; i < count; i++)
        for (int f = 0; f < fields; f++) dst[i * fields + f] = src[f * src_stride + i];
}

/* dst[c*dst_stride + r] = src[r*src_stride + c] */
TA_INLINE void ta_transpose(ta_real *dst, int64_t dst_stride, const ta_real *src, int64_t src_stride,
                            int64_t rows, int64_t columns) {
    if (TA_KNOWN_IN(columns, 2, 4) && src_stride == columns) ta_unzip(dst, dst_stride, src, rows, columns);
    else if (TA_KNOWN_IN(rows, 2, 4) && dst_stride == rows) ta_zip(dst, src, src_stride, columns, rows);
    else ta_transpose_blocks(dst, dst_stride, src, src_stride, rows, columns);
}
