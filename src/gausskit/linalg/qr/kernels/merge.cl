// One verdict for each matrix, from those on the shares of its right-hand sides. The statuses that
// can occur are in the order of their gravity. An answer has `size` entries.
//
// A group takes a matrix.

#include "../../kernels/status.cl"

KERNEL merge(ARRAY(const unsigned char, statuses), ARRAY(const real, rconds), ARRAY(scalar, x),
             REPORT_PARAMETERS, index_t shares, index_t size)
{
    SHARED uint gravest;
    const index_t matrix = group_id(0);
    statuses += statuses_offset + matrix * shares;
    if (local_id(0) == 0) gravest = OK;
    BARRIER();
    uint verdict = OK;
    for (index_t share = local_id(0); share < shares; share += GROUP_X)
        verdict = max(verdict, (uint)statuses[share]);
    if (verdict) atomic_max(&gravest, verdict);
    BARRIER();
    verdict = gravest;
    if (verdict == NOT_FINITE)
        for (index_t i = local_id(0); i < size; i += GROUP_X)
            x[x_offset + matrix * size + i] = no_answer();
    if (local_id(0)) return;
    const Report report = REPORT_ARGUMENTS;
    const real estimate = rconds[rconds_offset + matrix * shares];
    deliver(&report, matrix, verdict,
            verdict == OK           ? estimate
            : verdict == NOT_FINITE ? (real)NAN
                                    : 0);
}
