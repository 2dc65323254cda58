// Iterative refinement in double precision, with the stopping rule of LAPACK's dsgesv.
//
// a is (count, n, n) and b is (count, n, k), with any strides; x and r are packed like b. A matrix's
// `state` starts as the status of its single-precision factors. Only PENDING ones are touched.
//
// A team of TEAM work-items shares one sum or maximum over n terms. It is either a whole group or,
// for short rows and on CPUs, a single work-item, which needs no barrier.
//
// Defines: TEAM, and COLUMNS of the residual for each pass over the matrix.

#include "reduce.cl"

#define CONVERGED (-1)
#define PENDING 0
#define FAILED 1

#define team_id() (TEAM > 1 ? group_id(0) : global_id(0))
#define member() (TEAM > 1 ? local_id(0) : 0)
#define team_sum(value) (TEAM > 1 ? over_group(value, true, scratch) : (value))
#define team_max(value) (TEAM > 1 ? over_group(value, false, scratch) : (value))

// x += step, where `step` holds single-precision numbers. One work-item per part of an element.
KERNEL advance(ARRAY(scalar, x), ARRAY(const float, step), ARRAY(const signed char, state),
               index_t count, index_t size)
{
    OPEN(x);
    OPEN(state);
    const index_t parts = 1 + IS_COMPLEX, part = global_id(0), matrix = part / (size * parts);
    if (matrix < count && state[matrix] == PENDING)
        ((GLOBAL real *)x)[part] += step[step_offset * parts + part];
}

// Up to COLUMNS columns of r = b - a x from `first` on, and if wanted the sum of magnitudes along
// each row of a. One team per row.
KERNEL residual(ARRAY(scalar, r), ARRAY(real, row_sums), ARRAY(const scalar, a), index_t a_matrix,
                index_t a_row, index_t a_column, ARRAY(const scalar, b), index_t b_matrix,
                index_t b_row, index_t b_column, ARRAY(const scalar, x),
                ARRAY(const signed char, state), index_t count, index_t n, index_t k, index_t first,
                index_t want_sums)
{
    SHARED real scratch[TEAM];
    OPEN(r);
    OPEN(row_sums);
    OPEN(a);
    OPEN(b);
    OPEN(x);
    OPEN(state);
    const index_t line = team_id(), matrix = line / n, row = line - matrix * n;
    if (matrix >= count || state[matrix] != PENDING) return;
    a += matrix * a_matrix + row * a_row;
    b += matrix * b_matrix + row * b_row + first * b_column;
    x += matrix * n * k + first;

    scalar sums[COLUMNS];
    real row_sum = 0;
    FOR_UNROLLED(int column = 0; column < COLUMNS; column++) sums[column] = from_real(0);
    for (index_t j = member(); j < n; j += TEAM) {
        const scalar entry = a[j * a_column];
        if (want_sums) row_sum += magnitude(entry);
        FOR_UNROLLED(int column = 0; column < COLUMNS; column++)
            if (first + column < k)
                sums[column] = minus_product(sums[column], entry, x[j * k + column]);
    }
    FOR_UNROLLED(int column = 0; column < COLUMNS; column++) {
        scalar sum = from_real(team_sum(real_part(sums[column])));
#if IS_COMPLEX
        sum.y = team_sum(sums[column].y);
#endif
        if (member() == 0 && first + column < k)
            r[line * k + first + column] = add(b[column * b_column], sum);
    }
    row_sum = team_sum(row_sum);
    if (member() == 0 && want_sums) row_sums[line] = row_sum;
}

// A matrix stays pending until every column has ‖r‖∞ <= √n ‖a‖∞ ‖x‖∞ ε. The summary gets the
// bits PENDING and FAILED for matrices in those states. One team per matrix.
KERNEL assess(ARRAY(const scalar, r), ARRAY(const real, row_sums), ARRAY(const scalar, x),
              ARRAY(signed char, state), ARRAY(uint, summary), index_t count, index_t n, index_t k)
{
    SHARED real scratch[TEAM];
    OPEN(r);
    OPEN(row_sums);
    OPEN(x);
    OPEN(state);
    OPEN(summary);
    const index_t matrix = team_id();
    if (matrix >= count) return;
    if (state[matrix] != PENDING) {
        if (state[matrix] != CONVERGED) atomic_or(summary, 1u << FAILED);
        return;
    }
    real norm = 0;
    for (index_t row = member(); row < n; row += TEAM)
        norm = larger(norm, row_sums[matrix * n + row]);
    const real allowed = team_max(norm) * sqrt((real)n) * (REAL_EPSILON / 2);

    bool converged = true, finite = true;
    for (index_t column = 0; column < k; column++) {
        real r_norm = 0, x_norm = 0;
        for (index_t row = member(); row < n; row += TEAM) {
            const index_t element = (matrix * n + row) * k + column;
            r_norm = larger(r_norm, rough_magnitude(r[element]));
            x_norm = larger(x_norm, rough_magnitude(x[element]));
        }
        r_norm = team_max(r_norm);
        x_norm = team_max(x_norm);
        converged = converged && r_norm <= allowed * x_norm;
        finite = finite && isfinite(x_norm);
    }
    // The others have read the state by now.
    if (TEAM > 1) GLOBAL_BARRIER();
    if (member() == 0) {
        const int next = !finite ? FAILED : converged ? CONVERGED : PENDING;
        state[matrix] = next;
        if (next != CONVERGED) atomic_or(summary, 1u << next);
    }
}
