// Copies of a stack in another form or scale, and the scales that equilibrate it.
//
// `scales` holds exponents of two, for each matrix those of its rows and then of its columns.

#include "exponents.cl"
#include "form.cl"
#include "status.cl"

#define SCALES_ROWS 1
#define SCALES_COLUMNS 2
#define INSPECTS 4

// One work-item makes one element of `target`, whose rows are contiguous. Beyond the origin's size
// it is the identity. With INSPECTS, `flags` notes entries that are not finite or zero pivots.
KERNEL transform(ARRAY(scalar, target), index_t step, index_t pitch, index_t count, index_t rows,
                 index_t columns, FORM_PARAMETERS, index_t given_rows, index_t given_columns,
                 ARRAY(const int, scales), ARRAY(uint, flags), index_t extras)
{
    const index_t element = global_id(0), line = element / columns, matrix = line / rows;
    if (matrix >= count) return;
    const index_t i = line - matrix * rows, j = element - line * columns;
    const Form form = FORM_OF(matrix);
    scalar value = i < given_rows && j < given_columns ? entry_of(&form, i, j) : from_real(i == j);
    scales += scales_offset + matrix * 2 * rows;
    if (extras & SCALES_ROWS)
        value =
            times_power_of_two(value, scales[i] + (extras & SCALES_COLUMNS ? scales[rows + j] : 0));
    const uint found = !is_finite(value) ? BAD_INPUT : i == j && is_zero(value) ? ZERO_PIVOT : 0;
    if (extras & INSPECTS && found) atomic_or(flags + flags_offset + matrix, found);
    target[target_offset + matrix * step + i * pitch + j] = value;
}

// The verdict on each matrix from its flags alone.
KERNEL grade(ARRAY(const uint, flags), REPORT_PARAMETERS, index_t count)
{
    const Report report = REPORT_ARGUMENTS;
    if (global_id(0) < count)
        judge_matrix(&report, global_id(0), flags[flags_offset + global_id(0)], 1);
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
