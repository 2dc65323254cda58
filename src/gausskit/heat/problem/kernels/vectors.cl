// Operations on plain vectors, one pass over memory each. reduction.cl shares out the values.
//
// Defines: PADDED, if only the first `width` of every `pitch` values count in a survey.

#include "reduction.cl"

#define FOR_SHARE(i, count)              \
    const Share share = share_of(count); \
    _Pragma("unroll 4") for (index_t i = share.first; i < share.end; i += share.stride)

KERNEL combine(index_t count, ARRAY(real, out), real a, ARRAY(const real, x), real b,
               ARRAY(const real, y))
{
    OPEN(out), OPEN(x), OPEN(y);
    FOR_SHARE(i, count) out[i] = a * x[i] + b * y[i];
}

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

KERNEL dot_product(index_t count, ARRAY(const real, x), ARRAY(const real, y), ARRAY(real, found))
{
    SHARED real sums[GROUP_X];
    OPEN(x), OPEN(y), OPEN(found);
    real sum = 0;
    FOR_SHARE(i, count) sum += x[i] * y[i];
    REDUCE_GROUP(sums, sum, add, found[group_id(0)]);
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
