// The condition number of a large positive definite matrix, scaled to a unit diagonal, and its
// verdict. The estimate is that of conclude.cl, from PROBES vectors at once.
//
// One group takes one matrix, along the first axis. `roots` is as in copies.cl.

#include "../../kernels/probes.cl"
#include "../../kernels/status.cl"

#define PROBES 2

// Ones, and scattered values.
FUNCTION real own_probe(int which, index_t row, index_t n) { return probe(2 * which, row, n); }

// Fills the first `width` columns, with zeros after the probes.
// Groups: (share of the entries, 1, matrix).
KERNEL plant_probes(ARRAY(scalar, x), index_t pitch, index_t stride, index_t size, index_t n,
                    index_t width, ARRAY(const real, roots))
{
    x += x_offset + group_id(2) * stride;
    roots += roots_offset + group_id(2) * 2 * n;
    for (uint entry = global_id(0); entry < size * width; entry += group_count(0) * GROUP_X) {
        const uint row = entry / (uint)width, which = entry % (uint)width;
        x[row * pitch + which] =
            from_real(row < n && which < PROBES ? own_probe(which, row, n) * roots[row] : 0);
    }
}

// The inverse's norm comes from its column sums if `is_inverse`, else from the probes and the
// factor's diagonal if `is_probed`. The flags are cleared.
KERNEL conclude(REPORT_PARAMETERS, ARRAY(uint, flags), index_t n, index_t shares,
                ARRAY(const real, sums), index_t is_inverse, ARRAY(const real, inverse_sums),
                index_t is_probed, ARRAY(const scalar, work), index_t pitch, index_t stride,
                index_t size, ARRAY(const real, roots))
{
    SHARED real slots[GROUP_X];
    const index_t matrix = group_id(0), first_sum = matrix * shares * n;
    work += work_offset + matrix * stride;
    roots += roots_offset + matrix * 2 * n;
    const real norm = one_norm(sums + sums_offset + first_sum, shares, n, slots);
    real inverse_norm =
        one_norm(inverse_sums + inverse_sums_offset + first_sum, shares, is_inverse ? n : 0, slots);

    real squares[PROBES] = {0}, products[PROBES] = {0};
    for (index_t row = local_id(0); row < (is_probed ? n : 0); row += GROUP_X) {
        const real ratio = roots[row] / real_part(work[row * pitch + row]);
        inverse_norm = larger(inverse_norm, ratio * ratio);
        FOR_UNROLLED(int which = 0; which < PROBES; which++) {
            const scalar entry = scale(work[row * pitch + size + which], roots[row]);
            squares[which] += real_part(multiply(entry, conjugate(entry)));
            products[which] += own_probe(which, row, n) * real_part(entry);
            // No entry of a probe is larger than 1.
            inverse_norm = larger(inverse_norm, magnitude(entry));
        }
    }
    inverse_norm = over_group(inverse_norm, false, slots);
    FOR_UNROLLED(int which = 0; which < PROBES; which++) {
        const real square = over_group(squares[which], true, slots);
        const real bound = square / fabs(over_group(products[which], true, slots));
        if (is_probed) inverse_norm = larger(inverse_norm, bound);
    }
    if (local_id(0)) return;

    OPEN(flags);
    const Report report = REPORT_ARGUMENTS;
    judge_matrix(&report, matrix, flags[matrix],
                 is_inverse || is_probed ? 1 / (norm * inverse_norm) : 1);
    flags[matrix] = 0;
}
