// The copies within and out of a large Cholesky's working matrix, each walking as walking.cl says.
//
// An inverse lies in its upper triangle. A factor has U there and L below. `roots` and column sums
// are as in load.cl.
//
// Defines: RUN.

#include "../../kernels/form.cl"
#include "../../kernels/status.cl"
#include "../../blas/kernels/walking.cl"

// Puts the bands' diagonal blocks, whose upper triangles are packed in `stored`, in their places.
KERNEL restore_diagonals(ARRAY(scalar, work), index_t pitch, index_t stride,
                         ARRAY(const scalar, stored), index_t size, index_t block, index_t band)
{
    SHARE(size, first, last);
    // A share lies within one band, and a block's last band may be short.
    const int start = (int)first / (int)block * block,
              top = first - (int)(first - start) % (int)band;
    const index_t left = global_id(0) * RUN, width = min(band, min(start + block, size) - top);
    work += work_offset + group_id(2) * stride + top;
    stored += stored_offset + (group_id(2) * size + top) * band;

    for (index_t row = first; row < last; row += AHEAD)
        for (index_t j = left; j < min(left + RUN, width); j++) {
            scalar values[AHEAD];
            EACH_AHEAD(i, row, last) {
                const int own = row + i - top;
                values[i] = stored[min(own, (int)j) * (int)band + max(own, (int)j)];
            }
            EACH_AHEAD(i, row, last)
                work[(row + i) * pitch + j] = row + i - top > j ? conjugate(values[i]) : values[i];
        }
}

// The working matrix holds the inverse's negative.
KERNEL store_inverse(ARRAY(scalar, out), FORM_PARAMETERS, index_t n, ARRAY(const real, roots),
                     ARRAY(real, sums), ARRAY(const uint, flags))
{
    const index_t matrix = group_id(2), left = global_id(0) * RUN;
    const int run = min(n - left, (index_t)RUN);
    const Form form = FORM_OF(matrix);
    const bool has_answer = !(flags[flags_offset + matrix] & NO_ANSWER);
    roots += roots_offset + matrix * n;
    out += out_offset + matrix * n * n + left;
    SHARE(n, first, last);

    real totals[RUN];
    for (int j = 0; j < RUN; j++) totals[j] = 0;
    for (index_t row = first; row < last; row += AHEAD)
        for (int j = 0; j < run; j++) {
            scalar values[AHEAD];
            EACH_AHEAD(i, row, last) values[i] = entry_of(&form, row + i, left + j);
            EACH_AHEAD(i, row, last) {
                out[(row + i) * n + j] =
                    has_answer ? subtract(from_real(0), values[i]) : no_answer();
                totals[RUN == 1 ? 0 : j] += magnitude(values[i]) * roots[row + i];
            }
        }
    for (int j = 0; j < run; j++) totals[j] *= roots[left + j];
    keep_sums(sums + sums_offset, totals, left, n);
}

// Rows `top` to `bottom` of one triangle of a factor, with zeros in the other. Whether
// there is one is told by its status if it `is_judged`, or else by its flags.
KERNEL store_triangle(ARRAY(scalar, out), ARRAY(const scalar, work), index_t pitch, index_t stride,
                      index_t n, index_t top, index_t bottom, index_t is_upper, index_t is_judged,
                      ARRAY(const unsigned char, status), ARRAY(const uint, flags))
{
    const index_t matrix = group_id(2), left = global_id(0) * RUN;
    const int run = min(n - left, (index_t)RUN);
    const bool has_answer = is_judged ? status[status_offset + matrix] < SINGULAR
                                      : !(flags[flags_offset + matrix] & NO_ANSWER);
    out += out_offset + matrix * n * n + top * n + left;
    work += work_offset + matrix * stride + top * pitch + left;
    SHARE(bottom - top, first, last);

    for (index_t row = first; row < last; row += AHEAD)
        for (int j = 0; j < run; j++) {
            scalar values[AHEAD];
            EACH_AHEAD(i, row, last) {
                const index_t below = top + row + i - (left + j);
                values[i] = (is_upper ? below <= 0 : below >= 0) ? work[(row + i) * pitch + j]
                                                                 : from_real(0);
            }
            EACH_AHEAD(i, row, last) out[(row + i) * n + j] = has_answer ? values[i] : no_answer();
        }
}
