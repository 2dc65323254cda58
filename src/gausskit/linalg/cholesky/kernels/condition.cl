// The condition number of a large positive definite matrix, scaled to a unit diagonal, and its
// verdict. The estimate is that of conclude.cl, from PROBES vectors at once.
//
// One group takes one matrix, along the first axis. `roots` is as in load.cl.

#include "../../kernels/status.cl"
#include "probes.cl"

// The inverse's norm comes from its column sums if it has any, else from the probes and the
// factor's diagonal if `is_probed`. The flags are cleared.
KERNEL conclude(REPORT_PARAMETERS, ARRAY(uint, flags), index_t n, index_t shares,
                ARRAY(const real, sums), index_t inverse_shares, ARRAY(const real, inverse_sums),
                index_t is_probed, ARRAY(const scalar, work), index_t pitch, index_t stride,
                index_t size, ARRAY(const real, roots))
{
    SHARED real slots[GROUP_X];
    const index_t matrix = group_id(0);
    const bool is_inverse = inverse_shares;
    work += work_offset + matrix * stride;
    roots += roots_offset + matrix * n;
    const real norm = one_norm(sums + sums_offset + matrix * shares * n, shares, n, slots);
    real inverse_norm = one_norm(inverse_sums + inverse_sums_offset + matrix * inverse_shares * n,
                                 inverse_shares, is_inverse ? n : 0, slots);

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
