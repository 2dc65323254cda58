// Verdicts that the engines leave to their caller. Each work-item takes one element.
//
// When factors are reused, a matrix's verdict says nothing of the right-hand sides. `inspect` notes
// in one word per system whether its b or x is not finite, and `judge` joins that to the matrix's
// verdict. x is packed, (count, n, k); b has that shape and any strides.

#include "status.cl"

KERNEL inspect(ARRAY(const scalar, x), ARRAY(const scalar, b), index_t b_system, index_t b_row,
               index_t b_column, ARRAY(uint, findings), index_t count, index_t n, index_t k)
{
    OPEN(x);
    OPEN(b);
    OPEN(findings);
    const index_t element = global_id(0);
    if (element >= count * n * k) return;
    const index_t line = element / k, system = line / n;
    const scalar given =
        b[system * b_system + (line - system * n) * b_row + (element - line * k) * b_column];
    if (!is_finite(given) || !is_finite(x[element]))
        atomic_or(findings + system, 1u << (is_finite(given) ? ILL_CONDITIONED : NOT_FINITE));
}

// `size` is n * k. A system with no elements still gets one work-item.
KERNEL judge(ARRAY(scalar, x), ARRAY(const uint, findings), ARRAY(const signed char, matrix_status),
             index_t status_step, ARRAY(const real, matrix_rcond), index_t rcond_step,
             ARRAY(signed char, status), ARRAY(real, rcond), ARRAY(uint, summary), index_t count,
             index_t size)
{
    OPEN(x);
    OPEN(findings);
    OPEN(matrix_status);
    OPEN(matrix_rcond);
    OPEN(status);
    OPEN(rcond);
    OPEN(summary);
    const index_t element = global_id(0), items = size ? size : 1, system = element / items;
    if (system >= count) return;
    const uint found = findings[system];
    int verdict = matrix_status[system * status_step];
    real reciprocal_condition = matrix_rcond[system * rcond_step];
    if (found & 1u << NOT_FINITE) {
        verdict = NOT_FINITE;
        reciprocal_condition = NAN;
        x[element] = no_answer();
    } else if (found && verdict < SINGULAR) {
        verdict = ILL_CONDITIONED;
        reciprocal_condition = 0;
    }
    if (element == system * items) {
        status[system] = verdict;
        rcond[system] = reciprocal_condition;
        summarise(summary, system, verdict, reciprocal_condition);
    }
}

// A singular matrix has a sound determinant; one that left the type's range is ILL_CONDITIONED.
// With `exponentiate`, the determinant takes the place of its sign.
KERNEL judge_determinants(ARRAY(scalar, sign), ARRAY(const real, logarithm),
                          ARRAY(const signed char, matrix_status), ARRAY(signed char, status),
                          ARRAY(uint, summary), index_t count, index_t exponentiate)
{
    OPEN(sign);
    OPEN(logarithm);
    OPEN(matrix_status);
    OPEN(status);
    OPEN(summary);
    const index_t matrix = global_id(0);
    if (matrix >= count) return;
    bool in_range = isfinite(logarithm[matrix]);
    if (exponentiate) {
        const scalar value = scale(sign[matrix], exp(logarithm[matrix]));
        in_range = is_finite(value) && !is_zero(value);
        sign[matrix] = value;
    }
    const int given = matrix_status[matrix];
    const int verdict = given == NOT_FINITE             ? NOT_FINITE
                        : given == SINGULAR || in_range ? OK
                                                        : ILL_CONDITIONED;
    status[matrix] = verdict;
    summarise(summary, matrix, verdict, 0);
}

// Only says whether there is any trouble at all: what is not finite in b is not finite in x.
KERNEL screen(ARRAY(const scalar, x), index_t size, ARRAY(uint, summary))
{
    const index_t element = global_id(0);
    if (element < size && !is_finite(x[x_offset + element]))
        atomic_or(summary + summary_offset, 1u);
}
