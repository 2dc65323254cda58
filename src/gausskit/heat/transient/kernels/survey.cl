// Passes over one array, or two alike: `count` cells in lines `pitch` apart, of which the first
// `width` cells count.

#include "reduction.cl"

// For each group: the keys of minus the lowest value, the highest, and the most |field - before|.
KERNEL survey(ARRAY(const real, field), ARRAY(const real, before), const index_t count,
              const index_t width, const index_t pitch, ARRAY(key, found))
{
    SHARED key keys[3][GROUP_X];
    OPEN(field), OPEN(before), OPEN(found);
    const Share share = share_of(count);
    const index_t column_stride = share.stride % pitch;
    index_t column = share.first % pitch;
    key worst[3] = {LOWEST_KEY, LOWEST_KEY, LOWEST_KEY};
    _Pragma("unroll 4") for (index_t i = share.first; i < share.end; i += share.stride)
    {
        const real value = field[i], change = fabs(value - before[i]);
        if (!PADDED || column < width) {
            worst[0] = max(worst[0], ~key_of(value));
            worst[1] = max(worst[1], key_of(value));
            worst[2] = max(worst[2], bits_of(change));
        }
        column += column_stride;
        if (column >= pitch) column -= pitch;
    }
    FOR_UNROLLED(int kind = 0; kind < 3; kind++)
        store_group_maximum(keys[kind], worst[kind], found + 3 * group_id(0) + kind);
}

// The magnitude keeps a conductivity of -0 from becoming a resistivity of minus infinity.
KERNEL invert(ARRAY(real, values), const index_t count)
{
    OPEN(values);
    const Share share = share_of(count);
    _Pragma("unroll 4") for (index_t i = share.first; i < share.end; i += share.stride) values[i] =
        1 / fabs(values[i]);
}
