// One verdict for a matrix whose right-hand sides were solved in shares (job.cl).
//
// A group takes a matrix. The worst share decides, and if it has no answer then none has. Every
// work-item reads all the shares' statuses, which saves a barrier.

#include "../../kernels/status.cl"

KERNEL merge(ARRAY(const signed char, statuses), ARRAY(const real, rconds), index_t shares,
             ARRAY(scalar, out), index_t out_size, ARRAY(signed char, status), ARRAY(real, rcond),
             ARRAY(uint, summary))
{
    const index_t matrix = group_id(0);
    statuses += statuses_offset + matrix * shares;
    rconds += rconds_offset + matrix * shares;
    uint worst = OK;
    for (index_t share = 0; share < shares; share++) worst = max(worst, (uint)statuses[share]);

    if (worst == NOT_FINITE)
        for (index_t i = local_id(0); i < out_size; i += GROUP_X)
            out[out_offset + matrix * out_size + i] = no_answer();

    if (local_id(0) == 0) {
        // Shares agree on the estimate, except that one whose answer overflowed has zero.
        real least = rconds[0];
        if (worst != OK)
            for (index_t share = 1; share < shares; share++) least = fmin(least, rconds[share]);
        summarise(summary + summary_offset, status_offset + matrix, worst, least);
        status[status_offset + matrix] = worst;
        rcond[rcond_offset + matrix] = worst == NOT_FINITE ? (real)NAN : least;
    }
}
