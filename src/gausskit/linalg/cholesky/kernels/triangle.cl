// A caller's large triangle: its copy into a working matrix, as walking.cl says, and its verdict.
//
// Defines: RUN, for `load`.

#include "../../kernels/form.cl"
#include "../../kernels/status.cl"

#ifdef RUN
#include "../../blas/kernels/walking.cl"

// Pads with the identity. `flags` notes entries that are not finite, and zeros on the diagonal.
KERNEL load(ARRAY(scalar, work), index_t pitch, index_t stride, index_t size, FORM_PARAMETERS,
            index_t n, ARRAY(uint, flags))
{
    const index_t matrix = group_id(2), left = global_id(0) * RUN;
    const int run = min(size - left, (index_t)RUN);
    const Form form = FORM_OF(matrix);
    work += work_offset + matrix * stride + left;
    SHARE(size, first, last);

    uint found = 0;
    for (index_t row = first; row < last; row += AHEAD)
        for (int j = 0; j < run; j++) {
            scalar values[AHEAD];
            EACH_AHEAD(i, row, last)
                values[i] = row + i < n && left + j < n ? entry_of(&form, row + i, left + j)
                                                        : from_real(row + i == left + j);
            EACH_AHEAD(i, row, last) {
                work[(row + i) * pitch + j] = values[i];
                if (!is_finite(values[i])) found |= BAD_INPUT;
                if (row + i == left + j && is_zero(values[i])) found |= ZERO_PIVOT;
            }
        }
    if (found) atomic_or(flags + flags_offset + matrix, found);
}
#endif

// One group takes one matrix. The flags are cleared.
KERNEL conclude(REPORT_PARAMETERS, ARRAY(uint, flags))
{
    if (local_id(0)) return;
    const Report report = REPORT_ARGUMENTS;
    judge_matrix(&report, group_id(0), flags[flags_offset + group_id(0)], 1);
    flags[flags_offset + group_id(0)] = 0;
}
