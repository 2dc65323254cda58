// The peak of each matrix's U, as status.cl measures it, which `peaks` gathers as integers.
//
// A work-item takes RUN adjacent columns over a share of the rows, down to the diagonal.
// Groups: (share of the columns, share of the rows, matrix). Defines: RUN.

#include "../../kernels/status.cl"

KERNEL measure_growth(ARRAY(const scalar, lu), index_t pitch, index_t stride, index_t n,
                      ARRAY(uint, peaks))
{
    SHARED uint highest;
    const index_t share = (n + group_count(1) - 1) / group_count(1), top = group_id(1) * share;
    const index_t left = global_id(0) * RUN, right = min(left + RUN, n);
    lu += lu_offset + group_id(2) * stride;

    float peak = 0;
    _Pragma("unroll 8") for (index_t row = top; row < min(top + share, right);
                             row++) for (index_t column = RUN > 1 ? max(left, row) : left;
                                         column < right; column++) peak =
        peak_with(peak, lu[row * pitch + column]);

    if (local_id(0) == 0) highest = 0;
    BARRIER();
    if (peak > 0) atomic_max(&highest, as_uint(peak));
    BARRIER();
    if (local_id(0) == 0 && highest) atomic_max(peaks + peaks_offset + group_id(2), highest);
}
