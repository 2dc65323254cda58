// What the CPU kernels share. They run in groups of one, with explicit vectors along the rows.
//
// A vector holds VECTOR_REALS reals, so a complex row is simply twice as many of them. All sizes
// are multiples of WIDTH.
//
// Defines: VECTOR_REALS.

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#if IS_DOUBLE
typedef JOIN(double, VECTOR_REALS) vector;
#else
typedef JOIN(float, VECTOR_REALS) vector;
#endif
#define load(index, address) JOIN(vload, VECTOR_REALS)(index, address)
#define store(value, index, address) JOIN(vstore, VECTOR_REALS)(value, index, address)

#define PARTS (1 + IS_COMPLEX)
#define WIDTH 32
#define ROW_VECTORS (WIDTH * PARTS / VECTOR_REALS)

#if IS_COMPLEX
FUNCTION vector times_i(vector v)
{
    vector result;
    result.even = -v.odd;
    result.odd = v.even;
    return result;
}
#endif

FUNCTION vector minus_multiple(vector sum, scalar factor, vector v)
{
#if IS_COMPLEX
    return fma((vector)-factor.y, times_i(v), fma((vector)-factor.x, v, sum));
#else
    return fma((vector)-factor, v, sum);
#endif
}

FUNCTION void swap_rows(GLOBAL scalar *one, GLOBAL scalar *other)
{
    FOR_UNROLLED(size_t v = 0; v < ROW_VECTORS; v++) {
        const vector held = load(v, (GLOBAL real *)one);
        store(load(v, (GLOBAL real *)other), v, (GLOBAL real *)one);
        store(held, v, (GLOBAL real *)other);
    }
}
