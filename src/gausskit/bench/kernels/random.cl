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

FUNCTION real draw(index_t seed, index_t index, real low, real high)
{
    return fma((real)(scramble(seed, index) >> 11) * 0x1p-53f, high - low, low);
}

KERNEL uniform(ARRAY(scalar, values), index_t size, index_t seed, real low, real high)
{
    OPEN(values);
    const index_t i = global_id(0);
    if (i >= size) return;
#if IS_COMPLEX
    values[i] = make_scalar(draw(seed, 2 * i, low, high), draw(seed, 2 * i + 1, low, high));
#else
    values[i] = draw(seed, i, low, high);
#endif
}

// Give packed matrices a real diagonal over `weight`, and mirror or clear their upper triangles.
KERNEL impose_structure(ARRAY(scalar, a), index_t size, index_t n, real weight, index_t hermitian)
{
    OPEN(a);
    const index_t i = global_id(0), row = i / n % n, column = i % n;
    if (i >= size || column < row) return;
    if (column == row) a[i] = from_real(weight + fabs(real_part(a[i])));
    else a[i] = hermitian ? conjugate(a[i + (column - row) * (n - 1)]) : from_real(0);
}

KERNEL add_to_diagonal(ARRAY(real, matrix), index_t n, real weight)
{
    OPEN(matrix);
    if (global_id(0) < n) matrix[global_id(0) * (n + 1)] += weight;
}
