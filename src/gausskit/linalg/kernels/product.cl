// A product of pivots, whose mantissas are multiplied and whose exponents are added, so that nothing
// overflows on the way. It needs status.cl.

#include "exponents.cl"

#if IS_DOUBLE
#define LOG_TWO 0.6931471805599453
#else
#define LOG_TWO 0.69314718f
#endif

FUNCTION scalar mantissa(scalar value, int *exponents)
{
    const int exponent = exponent_of(value);
    *exponents += exponent;
    return times_power_of_two(value, -exponent);
}

// `given` is the status of the factors. A determinant that does not fit its type is ILL_CONDITIONED.
FUNCTION void deliver_determinant(const Report *report, index_t matrix, uint given, scalar product,
                                  int exponents, GLOBAL scalar *value, GLOBAL real *logarithm,
                                  bool wants_logarithm)
{
    const real size = magnitude(product);
    // In [1, 2), a determinant of one has a logarithm of exactly zero.
    real log_size = fma((real)(exponents - 1), LOG_TWO, log(2 * size));
    scalar result =
        wants_logarithm ? direction_of(product) : times_power_of_two(product, exponents);
    // A subnormal determinant is sound if it lost no digit.
    const scalar lost = subtract(times_power_of_two(result, -exponents), product);
    const bool in_range =
        isfinite(log_size) && (wants_logarithm || rough_magnitude(lost) <= REAL_EPSILON * size);
    uint verdict = given >= NOT_FINITE ? given : in_range ? OK : ILL_CONDITIONED;
    if (given == SINGULAR) result = from_real(0), log_size = -INFINITY, verdict = OK;
    if (given == NOT_FINITE || given == NOT_POSITIVE_DEFINITE) result = no_answer(), log_size = NAN;
    value[matrix] = result;
    if (wants_logarithm) logarithm[matrix] = log_size;
    if (report->wants & WANTS_EACH) report->status[matrix] = verdict;
    summarise(report, matrix, verdict, 0);
}
