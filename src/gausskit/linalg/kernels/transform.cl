// Copies of a stack in another form or scale, and the scales that equilibrate it.
//
// `scales` holds exponents of two, for each matrix those of its rows and then of its columns.

#include "exponents.cl"
#include "form.cl"

#define SCALES_ROWS 1
#define SCALES_COLUMNS 2

// One work-item makes one element of `target`, whose rows are contiguous. Beyond the origin's size
// it is the identity.
KERNEL transform(ARRAY(scalar, target), index_t step, index_t pitch, index_t count, index_t rows,
                 index_t columns, FORM_PARAMETERS, index_t given_rows, index_t given_columns,
                 ARRAY(const int, scales), index_t scaling)
{
    const index_t element = global_id(0), line = element / columns, matrix = line / rows;
    if (matrix >= count) return;
    const index_t i = line - matrix * rows, j = element - line * columns;
    const Form form = FORM_OF(matrix);
    scalar value = i < given_rows && j < given_columns ? entry_of(&form, i, j) : from_real(i == j);
    scales += scales_offset + matrix * 2 * rows;
    if (scaling & SCALES_ROWS)
        value = times_power_of_two(value,
                                   scales[i] + (scaling & SCALES_COLUMNS ? scales[rows + j] : 0));
    target[target_offset + matrix * step + i * pitch + j] = value;
}

// One work-item finds the exponent that brings the largest entry of a row, or with `of_columns` of
// a column whose rows are scaled already, into [1/2, 1).
KERNEL find_scales(ARRAY(int, scales), ARRAY(const scalar, a), index_t a_step, index_t line_step,
                   index_t entry_step, index_t count, index_t n, index_t of_columns)
{
    const index_t matrix = global_id(0) / n, line = global_id(0) - matrix * n;
    if (matrix >= count) return;
    scales += scales_offset + matrix * 2 * n;
    a += a_offset + matrix * a_step + line * line_step;
    const int none = -(1 << 20);
    int largest = none;
    for (index_t k = 0; k < n; k++) {
        const scalar entry = a[k * entry_step];
        if (!is_zero(entry))
            largest = max(largest, exponent_of(entry) + (of_columns ? scales[k] : 0));
    }
    scales[of_columns * n + line] = largest == none ? 0 : -largest;
}
