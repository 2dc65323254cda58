// Random data, made where it is used. An element depends on its index and the seed alone, so every
// device gets the same.

// SplitMix64's finaliser.
FUNCTION u64 scramble(u64 seed, index_t index)
{
    u64 x = seed + (u64)(index + 1) * 0x9e3779b97f4a7c15UL;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9UL;
    x = (x ^ x >> 27) * 0x94d049bb133111ebUL;
    return x ^ x >> 31;
}

KERNEL uniform(ARRAY(real, values), index_t size, index_t seed, real low, real high)
{
    OPEN(values);
    const index_t i = global_id(0);
    if (i < size) values[i] = fma((real)(scramble(seed, i) >> 11) * 0x1p-53f, high - low, low);
}

KERNEL add_to_diagonal(ARRAY(real, matrix), index_t n, real weight)
{
    OPEN(matrix);
    if (global_id(0) < n) matrix[global_id(0) * (n + 1)] += weight;
}
