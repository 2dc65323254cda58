// The sign and logarithm of a determinant from stored factors, one matrix to a work-item.
//
// The pivots' mantissas are multiplied and their exponents added, so there is one logarithm and no
// overflow. The order of the rows changes the sign once for each pair that it inverts.

#include "../../kernels/status.cl"

#if IS_DOUBLE
#define LOG_TWO 0.6931471805599453
#else
#define LOG_TWO 0.69314718f
#endif

FUNCTION real largest_part(scalar value)
{
#if IS_COMPLEX
    return fmax(fabs(value.x), fabs(value.y));
#else
    return fabs(value);
#endif
}

// Take a power of two out of a number, leaving its largest part in [1/2, 1).
FUNCTION scalar mantissa(scalar value, int *exponents)
{
    int exponent;
    frexp(largest_part(value), &exponent);
    *exponents += exponent;
#if IS_COMPLEX
    return make_scalar(ldexp(value.x, -exponent), ldexp(value.y, -exponent));
#else
    return ldexp(value, -exponent);
#endif
}

KERNEL slogdet(ARRAY(const scalar, lu), index_t lu_step, index_t diagonal_step,
               ARRAY(const int, order), index_t order_step, ARRAY(const signed char, status),
               index_t status_step, ARRAY(scalar, sign), ARRAY(real, logarithm), index_t count,
               index_t n)
{
    const index_t matrix = global_id(0);
    if (matrix >= count) return;
    lu += lu_offset + matrix * lu_step;
    order += order_offset + matrix * order_step;

    scalar product = from_real(1);
    int exponents = 0;
    // Bit r is set while an odd number of the rows so far have had numbers above r.
    u64 odd_low = 0, odd_high = 0, inversions = 0;
    for (index_t i = 0; i < n; i++) {
        product =
            mantissa(multiply(product, mantissa(lu[i * diagonal_step], &exponents)), &exponents);
        const int row = order[i];
        const u64 below = ((u64)1 << row % 64) - 1;
        inversions += (row < 64 ? odd_low : odd_high) >> row % 64;
        odd_low ^= row < 64 ? below : ~(u64)0;
        odd_high ^= row < 64 ? 0 : below;
    }
    if (inversions & 1) product = scale(product, -1);

    // In [1, 2), a determinant of one has a logarithm of exactly zero.
    const real size = magnitude(product);
    real result = fma((real)(exponents - 1), LOG_TWO, log(2 * size));
#if IS_COMPLEX
    scalar direction = make_scalar(product.x / size, product.y / size);
#else
    scalar direction = product / size;
#endif
    const uint verdict = status[status_offset + matrix * status_step];
    if (verdict == SINGULAR) direction = from_real(0), result = -INFINITY;
    if (verdict == NOT_FINITE) direction = no_answer(), result = NAN;
    sign[sign_offset + matrix] = direction;
    logarithm[logarithm_offset + matrix] = result;
}
