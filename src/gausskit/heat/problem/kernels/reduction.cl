// Maxima and sums over a whole array. Each group leaves its own, and the host finishes them.
//
// Numbers are compared as integer keys, under which NaN lies beyond both infinities and so is never
// lost. A GPU's work-items take cells in turn; a CPU's take a stretch each.

#if IS_DOUBLE
typedef index_t key;
#define bits_of(value) (key) as_ulong(value)
#else
typedef int key;
#define bits_of(value) (key) as_uint(value)
#endif
#define KEY_BITS (8 * (int)sizeof(key))
#define HIGHEST_KEY (key)(~(u64)0 >> (65 - KEY_BITS))
#define LOWEST_KEY (~HIGHEST_KEY)

// Ordered as the numbers are; ~key_of(x) is key_of(-x).
FUNCTION key key_of(const real value)
{
    const key bits = bits_of(value);
    return bits ^ (bits >> (KEY_BITS - 1) & HIGHEST_KEY);
}

typedef struct {
    index_t first, end, stride;
} Share;

FUNCTION Share share_of(const index_t count)
{
    const index_t stretch = (count + group_count(0) - 1) / group_count(0);
    const Share on_cpu = {group_id(0) * stretch, min(count, (group_id(0) + 1) * stretch), 1};
    const Share on_gpu = {global_id(0), count, group_count(0) * GROUP_X};
    if (GROUP_X == 1) return on_cpu;
    return on_gpu;
}

// The group's size is a power of two.
#define REDUCE_GROUP(values, own, combine, target)                                    \
    values[local_id(0)] = own;                                                        \
    for (int reach = GROUP_X / 2, item = local_id(0); reach; reach /= 2) {            \
        BARRIER();                                                                    \
        if (item < reach) values[item] = combine(values[item], values[item + reach]); \
    }                                                                                 \
    if (local_id(0) == 0) target = values[0]
