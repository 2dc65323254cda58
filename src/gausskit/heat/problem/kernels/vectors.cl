// Operations on plain vectors, one pass over memory each. reduction.cl shares out the values.
//
// Defines: PADDED, if only the first `width` of every `pitch` values count in a survey.

#include "reduction.cl"

#define FOR_SHARE(i, count)              \
    const Share share = share_of(count); \
    _Pragma("unroll 4") for (index_t i = share.first; i < share.end; i += share.stride)

// out[i] = value, which may read out[i]. A GPU needs several loads in flight before each store.
#if GROUP_X == 1
#define MAP(out, i, count, value)        \
    const Share share = share_of(count); \
    for (index_t i = share.first; i < share.end; i++) out[i] = value
#else
#define MAP(out, i, count, value)                                                            \
    const Share share = share_of(count);                                                     \
    for (index_t first = share.first; first < count; first += 4 * share.stride) {            \
        real values[4];                                                                      \
        FOR_UNROLLED(int j = 0; j < 4; j++) {                                                \
            const index_t i = first + j * share.stride;                                      \
            values[j] = i < count ? value : 0;                                               \
        }                                                                                    \
        FOR_UNROLLED(int j = 0; j < 4; j++)                                                  \
            if (first + j * share.stride < count) out[first + j * share.stride] = values[j]; \
    }
#endif

#define COMBINE(name, Out, Other)                                                     \
    KERNEL name(index_t count, ARRAY(Out, out), real a, ARRAY(const real, x), real b, \
                ARRAY(const Other, y))                                                \
    {                                                                                 \
        OPEN(out), OPEN(x), OPEN(y);                                                  \
        MAP(out, i, count, a * x[i] + b * y[i]);                                      \
    }
COMBINE(combine, real, real)
COMBINE(combine_to_float, float, real)
COMBINE(combine_with_float, real, float)

KERNEL take(index_t count, ARRAY(real, out), ARRAY(const real, x), ARRAY(const index_t, places))
{
    OPEN(out), OPEN(x), OPEN(places);
    FOR_SHARE(i, count) out[i] = x[places[i]];
}

KERNEL scatter(index_t count, ARRAY(real, out), ARRAY(const real, x), ARRAY(const index_t, places))
{
    OPEN(out), OPEN(x), OPEN(places);
    FOR_SHARE(i, count) out[places[i]] = x[i];
}

// The magnitude keeps a conductivity of -0 from becoming a resistivity of minus infinity.
KERNEL invert(index_t count, ARRAY(real, values))
{
    OPEN(values);
    FOR_SHARE(i, count) values[i] = 1 / fabs(values[i]);
}

// For each group: the sum of x y, and the largest |y|. Eight of each let their loads overlap.
KERNEL measure(index_t count, ARRAY(const real, x), ARRAY(const real, y), ARRAY(real, found))
{
    SHARED real sums[GROUP_X], peaks[GROUP_X];
    OPEN(x), OPEN(y), OPEN(found);
    const Share share = share_of(count);
    real sum[8] = {0}, peak[8] = {0};
#define TAKE_IN(j, i) sum[j] += x[i] * y[i], peak[j] = fabs(y[i]) > peak[j] ? fabs(y[i]) : peak[j]
    index_t i = share.first;
    for (; i + 7 * share.stride < share.end; i += 8 * share.stride)
        FOR_UNROLLED(int j = 0; j < 8; j++) TAKE_IN(j, i + j * share.stride);
    for (; i < share.end; i += share.stride) TAKE_IN(0, i);
    FOR_UNROLLED(int j = 1; j < 8; j++) sum[0] += sum[j], peak[0] = fmax(peak[0], peak[j]);
    REDUCE_GROUP(sums, sum[0], add, found[2 * group_id(0)]);
    REDUCE_GROUP(peaks, peak[0], fmax, found[2 * group_id(0) + 1]);
}

// For each group: the keys of minus the least positive value, and of the greatest.
KERNEL positive_range(index_t count, ARRAY(const real, x), ARRAY(key, found))
{
    SHARED key keys[2][GROUP_X];
    OPEN(x), OPEN(found);
    key least = key_of(INFINITY), greatest = 0;
    FOR_SHARE(i, count) {
        const key bits = bits_of(x[i]);
        least = min(least, bits > 0 ? bits : HIGHEST_KEY);
        greatest = max(greatest, bits);
    }
    REDUCE_GROUP(keys[0], ~least, max, found[2 * group_id(0)]);
    REDUCE_GROUP(keys[1], greatest, max, found[2 * group_id(0) + 1]);
}

// For each group: the keys of minus the lowest value, the highest, and the most |field - before|.
KERNEL survey(index_t count, ARRAY(const real, field), ARRAY(const real, before), index_t width,
              index_t pitch, ARRAY(key, found))
{
    SHARED key keys[3][GROUP_X];
    OPEN(field), OPEN(before), OPEN(found);
    const index_t column_stride = share_of(count).stride % pitch;
    index_t column = share_of(count).first % pitch;
    key worst[3] = {LOWEST_KEY, LOWEST_KEY, LOWEST_KEY};
    FOR_SHARE(i, count) {
        const real value = field[i], change = fabs(value - before[i]);
        if (!PADDED || column < width) {
            worst[0] = max(worst[0], ~key_of(value));
            worst[1] = max(worst[1], key_of(value));
            worst[2] = max(worst[2], bits_of(change));
        }
        column += column_stride;
        if (column >= pitch) column -= pitch;
    }
    FOR_UNROLLED(int kind = 0; kind < 3; kind++) {
        REDUCE_GROUP(keys[kind], worst[kind], max, found[3 * group_id(0) + kind]);
    }
}
