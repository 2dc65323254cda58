// The condition number of a large matrix, and its verdict.
//
// The norm of an inverse that was not formed is estimated by one step of Hager's method on PROBES
// vectors p at once. With x = inverse(A) p, both |x|_1 / |p|_1 and the largest entry of
// adjoint(inverse(A)) sign(x) are lower bounds on it. The second is nearly exact whenever the
// matrix is close to singular, and the first, from a unit vector, covers the well-conditioned ones.
//
// One group takes one matrix, along the first axis.

#include "../../kernels/status.cl"
#include "../../kernels/exponents.cl"
#include "../../kernels/probes.cl"

#define PROBES 4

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

// The inverse's norm comes from its column sums if `is_inverse`, else from the probes if
// `is_probed`. The flags and peaks are cleared.
KERNEL conclude(REPORT_PARAMETERS, ARRAY(uint, flags), ARRAY(uint, peaks), index_t n,
                index_t shares, ARRAY(const real, sums), index_t is_inverse,
                ARRAY(const real, inverse_sums), index_t is_probed, ARRAY(const scalar, x),
                index_t pitch, index_t stride, ARRAY(const real, bound))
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

    OPEN(flags);
    OPEN(peaks);
    const bool has_grown = n > ALWAYS_STABLE_ORDER && as_float(peaks[matrix]) > highest_peak(norm);
    const Report report = REPORT_ARGUMENTS;
    judge_matrix(&report, matrix, flags[matrix] | has_grown * GROWN,
                 is_inverse || is_probed ? 1 / (norm * inverse_norm) : 1);
    flags[matrix] = peaks[matrix] = 0;
}
