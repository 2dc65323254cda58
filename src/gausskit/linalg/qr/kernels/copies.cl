// The copies of blocked least squares, each walking as walking.cl says. `peaks` has an entry for
// each column of a matrix, as in scaling.cl.
//
// Defines: RUN.

#include "../../kernels/status.cl"

#include "../../blas/kernels/walking.cl"
#include "scaling.cl"

#define EACH_OWN(column, columns)                                                              \
    for (index_t column = global_id(0) * RUN; column < min((global_id(0) + 1) * RUN, columns); \
         column++)

// `peaks` starts as zeros.
KERNEL find_peaks(ARRAY(uint, peaks), index_t peaks_stride, ARRAY(const scalar, given),
                  index_t step, index_t down, index_t across, index_t rows, index_t columns)
{
    given += given_offset + group_id(2) * step;
    SHARE(rows, first, last);
    EACH_OWN(column, columns)
    {
        uint peak = 0;
        for (index_t row = first; row < last; row += AHEAD)
            EACH_AHEAD(i, row, last)
                peak = max(peak, peak_of(given[(row + i) * down + column * across]));
        atomic_max(peaks + peaks_offset + group_id(2) * peaks_stride + column, peak);
    }
}

// Copies `given` into `work`, padded with zeros, and scales its columns or else its rows.
KERNEL load(ARRAY(scalar, work), index_t pitch, index_t stride, index_t all_rows,
            index_t all_columns, ARRAY(const uint, peaks), index_t peaks_stride,
            ARRAY(const scalar, given), index_t step, index_t down, index_t across, index_t rows,
            index_t columns, index_t scales_rows, index_t conjugates)
{
    work += work_offset + group_id(2) * stride;
    peaks += peaks_offset + group_id(2) * peaks_stride;
    given += given_offset + group_id(2) * step;
    SHARE(all_rows, first, last);
    for (index_t row = first; row < last; row += AHEAD) EACH_OWN(column, all_columns)
        {
            scalar values[AHEAD];
            EACH_AHEAD(i, row, last) {
                values[i] = from_real(0);
                if (row + i < rows && column < columns)
                    values[i] =
                        scale(given[(row + i) * down + column * across],
                              power_of_two(-exponent_of(peaks[scales_rows ? row + i : column])));
            }
            EACH_AHEAD(i, row, last)
                work[(row + i) * pitch + column] = conjugates ? conjugate(values[i]) : values[i];
        }
}

// Copies out the vectors of some factored columns, as V and as V'. The first column's diagonal is in
// row `top`.
KERNEL take_vectors(ARRAY(scalar, v), index_t v_pitch, index_t v_stride, ARRAY(scalar, adjoint),
                    index_t adjoint_pitch, index_t adjoint_stride, ARRAY(const scalar, work),
                    index_t pitch, index_t stride, ARRAY(const scalar, heads), index_t heads_stride,
                    index_t rows, index_t columns, index_t top)
{
    v += v_offset + group_id(2) * v_stride;
    adjoint += adjoint_offset + group_id(2) * adjoint_stride;
    work += work_offset + group_id(2) * stride;
    heads += heads_offset + group_id(2) * heads_stride;
    SHARE(rows, first, last);
    for (index_t row = first; row < last; row += AHEAD) EACH_OWN(column, columns)
        {
            scalar values[AHEAD];
            EACH_AHEAD(i, row, last) {
                const index_t depth = row + i - top - column;
                values[i] = depth > 0 ? work[(row + i) * pitch + column]
                            : depth   ? from_real(0)
                                      : heads[column];
            }
            EACH_AHEAD(i, row, last) {
                v[(row + i) * v_pitch + column] = values[i];
                adjoint[column * adjoint_pitch + row + i] = conjugate(values[i]);
            }
        }
}

// The negated sum of a matrix's `slices` packed terms, which are left as zeros.
KERNEL collect(ARRAY(scalar, sums), index_t pitch, index_t stride, ARRAY(scalar, terms),
               index_t slices, index_t rows, index_t columns)
{
    const index_t size = rows * columns;
    sums += sums_offset + group_id(2) * stride;
    terms += terms_offset + group_id(2) * slices * size;
    SHARE(rows, first, last);
    for (index_t row = first; row < last; row++) EACH_OWN(column, columns)
        {
            GLOBAL scalar *term = terms + row * columns + column;
            scalar sum = from_real(0);
            for (index_t slice = 0; slice < slices; slice += AHEAD)
                EACH_AHEAD(i, slice, slices) sum = subtract(sum, term[(slice + i) * size]);
            for (index_t slice = 0; slice < slices; slice++) term[slice * size] = from_real(0);
            sums[row * pitch + column] = sum;
        }
}
