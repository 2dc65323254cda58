// What is concluded about each matrix: its condition number, status and determinant.
//
// The norm of an inverse that was not formed is estimated by one step of Hager's method on PROBES
// vectors p at once. With x = inverse(A) p, both |x|_1 / |p|_1 and the largest entry of
// adjoint(inverse(A)) sign(x) are lower bounds on it. The second is nearly exact whenever the
// matrix is close to singular, and the first, from a unit vector, covers the well-conditioned ones.
//
// One group takes one matrix, along the first axis. GROUP_X is a power of two.

#include "../../kernels/status.cl"
#include "../../lu/kernels/flags.cl"

#define PROBES 4

// The larger, with NaN larger than everything.
FUNCTION real larger(real a, real b) { return a > b || isnan(a) ? a : b; }

#if HAS_SHUFFLES

FUNCTION real over_lanes(real value, bool is_sum, const int lanes)
{
    FOR_UNROLLED(int distance = 1; distance < lanes; distance *= 2) {
        const real other = lane_real(value, local_id(0) % LANES ^ distance);
        value = is_sum ? value + other : larger(value, other);
    }
    return value;
}

FUNCTION real over_group(real value, bool is_sum, LOCAL real *slots)
{
    const int item = local_id(0), warps = GROUP_X / LANES;
    value = over_lanes(value, is_sum, LANES);
    BARRIER();
    if (item % LANES == 0) slots[item / LANES] = value;
    BARRIER();
    return over_lanes(slots[item % warps], is_sum, warps);
}

#else

FUNCTION real over_group(real value, bool is_sum, LOCAL real *slots)
{
    const int item = local_id(0);
    BARRIER();
    slots[item] = value;
    FOR_ROLLED(int width = GROUP_X / 2; width; width /= 2) {
        BARRIER();
        if (item < width) {
            const real other = slots[item + width];
            slots[item] = value = is_sum ? value + other : larger(value, other);
        }
    }
    BARRIER();
    return slots[0];
}

#endif

FUNCTION real one_norm(const GLOBAL real *sums, index_t shares, index_t n, LOCAL real *slots)
{
    real norm = 0;
    for (index_t column = local_id(0); column < n; column += GROUP_X) {
        real total = 0;
        _Pragma("unroll 8") for (index_t share = 0; share < shares; share++) total +=
            sums[share * n + column];
        norm = larger(norm, total);
    }
    return over_group(norm, false, slots);
}

// Ones; LAPACK's alternating ramp; scattered values; a unit vector.
FUNCTION real probe(int which, index_t row, index_t n)
{
    if (row >= n) return 0;
    uint scattered = ((uint)row + 1) * 0x9e3779b9u;
    scattered = (scattered ^ scattered >> 15) * 0x85ebca6bu;
    return which == 0   ? 1
           : which == 1 ? (row % 2 ? -1 : 1) * (1 + (real)row / (real)n) / 2
           : which == 2 ? (real)(scattered >> 8) / (1 << 23) - 1
                        : row == n / 2;
}

FUNCTION scalar direction_of(scalar value)
{
#if IS_COMPLEX
    const real size = magnitude(value);
    return size == 0 ? from_real(1) : make_scalar(value.x / size, value.y / size);
#else
    return value < 0 ? -1 : 1;
#endif
}

KERNEL plant_probes(ARRAY(scalar, x), index_t pitch, index_t stride, index_t size, index_t n)
{
    x += x_offset + group_id(0) * stride;
    for (index_t row = local_id(0); row < size; row += GROUP_X) {
        scalar values[PROBES];
        FOR_UNROLLED(int which = 0; which < PROBES; which++)
            values[which] = from_real(probe(which, row, n));
        STORE_PACKETS(GLOBAL, x + row * pitch, values, PROBES);
    }
}

// Keeps the first bound, and replaces each solved probe by its signs.
KERNEL turn_probes(ARRAY(scalar, x), index_t pitch, index_t stride, index_t n, ARRAY(real, bound))
{
    SHARED real slots[GROUP_X];
    x += x_offset + group_id(0) * stride;
    real solved[PROBES], planted[PROBES], best = 0;
    FOR_UNROLLED(int which = 0; which < PROBES; which++) solved[which] = planted[which] = 0;
    for (index_t row = local_id(0); row < n; row += GROUP_X) {
        scalar values[PROBES];
        LOAD_PACKETS(values, GLOBAL, x + row * pitch, PROBES);
        FOR_UNROLLED(int which = 0; which < PROBES; which++) {
            // Both sums are taken as means, so that they overflow only if the bound does.
            solved[which] += magnitude(values[which]) / n;
            planted[which] += fabs(probe(which, row, n)) / n;
            values[which] = direction_of(values[which]);
        }
        STORE_PACKETS(GLOBAL, x + row * pitch, values, PROBES);
    }
    FOR_UNROLLED(int which = 0; which < PROBES; which++) {
        const real growth = over_group(solved[which], true, slots);
        best = larger(best, growth / over_group(planted[which], true, slots));
    }
    if (local_id(0) == 0) bound[bound_offset + group_id(0)] = best;
}

// The part of the status that decides whether there is an answer.
KERNEL find_status(ARRAY(signed char, status), ARRAY(const uint, flags))
{
    const uint found = flags[flags_offset + group_id(0)];
    if (local_id(0) == 0)
        status[status_offset + group_id(0)] = found & BAD_INPUT    ? NOT_FINITE
                                              : found & ZERO_PIVOT ? SINGULAR
                                                                   : OK;
}

// The inverse's norm comes from its column sums if `is_inverse`, else from the probes if
// `is_probed`. The flags are cleared.
KERNEL judge(ARRAY(signed char, status), ARRAY(real, rcond), ARRAY(uint, summary),
             ARRAY(uint, flags), index_t n, index_t shares, ARRAY(const real, sums),
             index_t is_inverse, ARRAY(const real, inverse_sums), index_t is_probed,
             ARRAY(const scalar, x), index_t pitch, index_t stride, ARRAY(const real, bound))
{
    SHARED real slots[GROUP_X];
    const index_t matrix = group_id(0), first_sum = matrix * shares * n;
    x += x_offset + matrix * stride;
    const real norm = one_norm(sums + sums_offset + first_sum, shares, n, slots);
    real inverse_norm =
        one_norm(inverse_sums + inverse_sums_offset + first_sum, shares, is_inverse ? n : 0, slots);
    if (is_probed) {
        inverse_norm = bound[bound_offset + matrix];
        for (index_t row = local_id(0); row < n; row += GROUP_X) {
            scalar values[PROBES];
            LOAD_PACKETS(values, GLOBAL, x + row * pitch, PROBES);
            FOR_UNROLLED(int which = 0; which < PROBES; which++)
                inverse_norm = larger(inverse_norm, magnitude(values[which]));
        }
    }
    inverse_norm = over_group(inverse_norm, false, slots);
    if (local_id(0)) return;

    const uint found = flags[flags_offset + matrix];
    flags[flags_offset + matrix] = 0;
    real estimate = is_inverse || is_probed ? 1 / (norm * inverse_norm) : 1;
    if (found || isnan(estimate)) estimate = 0;
    const int verdict = found & BAD_INPUT          ? NOT_FINITE
                        : found & ZERO_PIVOT       ? SINGULAR
                        : estimate >= REAL_EPSILON ? OK
                                                   : ILL_CONDITIONED;
    status[status_offset + matrix] = verdict;
    rcond[rcond_offset + matrix] = verdict == NOT_FINITE ? NAN : fmin(estimate, (real)1);
    summarise(summary + summary_offset, status_offset + matrix, verdict, estimate);
}

// Mantissas and exponents are multiplied apart, so that the logarithm is rounded only a few times.
KERNEL find_determinant(ARRAY(scalar, sign), ARRAY(real, logarithm), ARRAY(const scalar, lu),
                        index_t pitch, index_t stride, index_t n, ARRAY(const int, pivots),
                        index_t pivot_stride, ARRAY(const signed char, status), index_t status_step)
{
    SHARED real slots[GROUP_X];
    SHARED scalar directions[GROUP_X];
    const index_t matrix = group_id(0);
    lu += lu_offset + matrix * stride;
    pivots += pivots_offset + matrix * pivot_stride;

    scalar direction = from_real(1);
    real mantissa = 1;
    int exponent = 0;
    for (index_t row = local_id(0); row < n; row += GROUP_X) {
        const scalar pivot = lu[row * pitch + row];
        direction = multiply(direction, scale(direction_of(pivot), pivots[row] == row ? 1 : -1));
        int own, carried;
        mantissa = frexp(mantissa * frexp(magnitude(pivot), &own), &carried);
        exponent += own + carried;
    }
    // With mantissas in [1, 2), a determinant of 1 gives exactly 0.
    if (local_id(0) < n) {
        mantissa *= 2;
        exponent--;
    }
    directions[local_id(0)] = direction;
    const real from_mantissas = over_group(log(mantissa), true, slots);
    const real from_exponents = over_group(exponent, true, slots) * log((real)2);
    if (local_id(0)) return;

    for (int other = 1; other < GROUP_X; other++)
        direction = multiply(direction, directions[other]);
    const int verdict = status[status_offset + matrix * status_step];
    sign[sign_offset + matrix] = verdict == NOT_FINITE ? scale(direction, NAN)
                                 : verdict == SINGULAR ? from_real(0)
                                                       : direction_of(direction);
    logarithm[logarithm_offset + matrix] = verdict == NOT_FINITE ? NAN
                                           : verdict == SINGULAR ? -INFINITY
                                                                 : from_mantissas + from_exponents;
}
