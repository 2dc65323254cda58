// The copies into, within and out of a padded working matrix, each walking as walking.cl says.
//
// Defines: RUN.

#include "../../kernels/status.cl"
#include "walking.cl"

// Copies `given` (rows x columns, any strides) into `work`, padding it with `diagonal` times the
// identity. A matrix, which has that diagonal, leaves its sums and flags. With `is_permuted`, row i
// goes to row position[i].
KERNEL load(ARRAY(scalar, work), index_t pitch, index_t stride, index_t all_rows,
            index_t all_columns, ARRAY(const scalar, given), index_t given_stride, index_t row_step,
            index_t column_step, index_t rows, index_t columns, index_t diagonal,
            ARRAY(const int, position), index_t is_permuted, ARRAY(real, sums), ARRAY(uint, flags))
{
    const index_t matrix = group_id(2), left = global_id(0) * RUN;
    const int run = min(all_columns - left, (index_t)RUN);
    work += work_offset + matrix * stride + left;
    given += given_offset + matrix * given_stride + left * column_step;
    position += position_offset + matrix * all_rows;
    SHARE(all_rows, first, last);

    real totals[RUN];
    for (int j = 0; j < RUN; j++) totals[j] = 0;
    bool all_finite = true;
    for (index_t row = first; row < last; row += AHEAD)
        for (int j = 0; j < run; j++) {
            scalar values[AHEAD];
            EACH_AHEAD(i, row, last)
                values[i] = row + i < rows && left + j < columns
                                ? given[(row + i) * row_step + j * column_step]
                                : from_real(row + i == left + j ? diagonal : 0);
            EACH_AHEAD(i, row, last) {
                work[(is_permuted ? position[row + i] : row + i) * pitch + j] = values[i];
                totals[RUN == 1 ? 0 : j] += magnitude(values[i]);
                all_finite &= is_finite(values[i]);
            }
        }
    if (!diagonal) return;
    keep_sums(sums + sums_offset, totals, left, columns);
    if (!all_finite) atomic_or(flags + flags_offset + matrix, BAD_INPUT);
}

// Copies an inverse into packed `out`, with column j from column position[j], or NaN where there is
// none. Its column sums are kept. With `only_sums` the copy is left to wide_rows.cl.
KERNEL store_inverse(ARRAY(scalar, out), index_t n, ARRAY(const scalar, work), index_t pitch,
                     index_t stride, index_t all_rows, ARRAY(const int, position),
                     ARRAY(real, sums), ARRAY(const uint, flags), index_t only_sums)
{
    const index_t matrix = group_id(2), left = global_id(0) * RUN;
    const int run = min(n - left, (index_t)RUN);
    out += out_offset + matrix * n * n + left;
    work += work_offset + matrix * stride;
    position += position_offset + matrix * all_rows;
    const bool has_answer = !(flags[flags_offset + matrix] & NO_ANSWER);
    SHARE(n, first, last);

    real totals[RUN];
    for (int j = 0; j < RUN; j++) totals[j] = 0;
    for (index_t row = first; row < last; row += AHEAD)
        for (int j = 0; j < run; j++) {
            const index_t column = only_sums ? left + j : position[left + j];
            scalar values[AHEAD];
            EACH_AHEAD(i, row, last) values[i] = work[(row + i) * pitch + column];
            EACH_AHEAD(i, row, last) {
                if (!only_sums) out[(row + i) * n + j] = has_answer ? values[i] : no_answer();
                totals[RUN == 1 ? 0 : j] += magnitude(values[i]);
            }
        }
    keep_sums(sums + sums_offset, totals, left, n);
}

// Copies a rectangle whose corner is on the diagonal, or with `upper_only` its upper triangle.
// With `resets`, what was copied is replaced by zeros, and by the identity from row `corner` on.
KERNEL lift(ARRAY(scalar, to), index_t to_pitch, index_t to_stride, ARRAY(scalar, from),
            index_t from_pitch, index_t from_stride, index_t rows, index_t columns,
            index_t upper_only, index_t resets, index_t corner)
{
    const index_t left = global_id(0) * RUN;
    const int run = min(columns - left, (index_t)RUN);
    to += to_offset + group_id(2) * to_stride + left;
    from += from_offset + group_id(2) * from_stride + left;
    SHARE(rows, first, last);

    for (index_t row = first; row < last; row += AHEAD)
        for (int j = 0; j < run; j++) {
            const index_t end = upper_only ? min(last, left + j + 1) : last;
            scalar values[AHEAD];
            EACH_AHEAD(i, row, end) values[i] = from[(row + i) * from_pitch + j];
            EACH_AHEAD(i, row, end) {
                to[(row + i) * to_pitch + j] = values[i];
                if (resets)
                    from[(row + i) * from_pitch + j] = from_real(row + i - corner == left + j);
            }
        }
}

// Copies an answer into packed `out`, with row i from row position[i].
KERNEL store_sides(ARRAY(scalar, out), index_t rows, index_t columns, ARRAY(const scalar, work),
                   index_t pitch, index_t stride, index_t all_rows, ARRAY(const int, position))
{
    const index_t matrix = group_id(2), left = global_id(0) * RUN;
    out += out_offset + matrix * rows * columns;
    work += work_offset + matrix * stride;
    position += position_offset + matrix * all_rows;
    SHARE(rows, first, last);
    for (index_t row = first; row < last; row++)
        for (index_t j = left; j < min(left + RUN, columns); j++)
            out[row * columns + j] = work[position[row] * pitch + j];
}
