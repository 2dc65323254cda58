// What rows.cl, grid.cl and interleaved.cl share: their arguments, and the verdict on a matrix.
//
// A kernel is built for one OPERATION. Its unit of work is a problem: one matrix, with one of the
// `shares` into which its right-hand sides are dealt like cards. There is one share unless few
// matrices have many right-hand sides. Verdicts are written by problem, and only to the summary
// if `status_step` is zero.

#include "../../../kernels/status.cl"

#define OVERFLOWED ILL_CONDITIONED

#define INVERT 0
#define SOLVE 1
#define FACTOR 2
#define SUBSTITUTE 3  // solve with stored factors, which arrive as `a`

#define HAS_RIGHT_SIDES (OPERATION == SOLVE || OPERATION == SUBSTITUTE)

// Row i of L U is row order[i] of the matrix. An operation ignores the arrays that it has no use for.
#define JOB_PARAMETERS                                                                         \
    ARRAY(const scalar, a), index_t a_step, index_t a_down, index_t a_across,                  \
        ARRAY(const scalar, b), index_t b_step, index_t b_down, index_t b_across,              \
        ARRAY(scalar, out), ARRAY(int, order), index_t order_step, ARRAY(signed char, status), \
        index_t status_step, ARRAY(real, rcond), ARRAY(uint, summary), index_t problems,       \
        index_t sides, index_t shares

#define JOB_ARGUMENTS          \
    {a + a_offset,             \
     a_step,                   \
     a_down,                   \
     a_across,                 \
     b + b_offset,             \
     b_step,                   \
     b_down,                   \
     b_across,                 \
     out + out_offset,         \
     order + order_offset,     \
     order_step,               \
     status + status_offset,   \
     status_step,              \
     rcond + rcond_offset,     \
     summary + summary_offset, \
     status_offset,            \
     problems,                 \
     sides,                    \
     shares}

typedef struct {
    const GLOBAL scalar *a;
    index_t a_step, a_down, a_across;
    const GLOBAL scalar *b;
    index_t b_step, b_down, b_across;
    GLOBAL scalar *out;
    GLOBAL int *order;
    index_t order_step;
    GLOBAL signed char *status;
    index_t status_step;
    GLOBAL real *rcond;
    GLOBAL uint *summary;
    index_t first;  // of this launch's problems, in the whole batch
    index_t problems, sides, shares;
} Job;

typedef struct {
    index_t number, matrix, share;
    bool wanted;  // Lanes beyond the last problem repeat it and store nothing.
} Problem;

FUNCTION Problem find_problem(const Job *job, index_t number)
{
    Problem problem;
    problem.wanted = number < job->problems;
    problem.number = problem.matrix = problem.wanted ? number : job->problems - 1;
    problem.share = 0;
    if (HAS_RIGHT_SIDES && job->shares > 1) {
        problem.matrix = problem.number / job->shares;
        problem.share = problem.number - problem.matrix * job->shares;
    }
    return problem;
}

// Norms are sums of weights. A weight is a magnitude made so small that a sum over 128 finite
// numbers is finite, and so a norm also tells whether its matrix is.
#define WEIGHT ((real)0x1p-8f)

// For the modulus, the largest projection onto three directions 18 degrees apart. It is at most
// 1.3% short, exact on the axes, NaN with either part, and far cheaper than hypot.
#define MODULUS(sum, difference)                                        \
    fmax((real)0.5f * (sum) + (real)0.5f * (difference),                \
         fmax((real)0.630037f * (sum) + (real)0.321020f * (difference), \
              (real)0.698401f * (sum) + (real)0.110616f * (difference)))

FUNCTION real plus_weight(real sum, scalar value)
{
#if IS_COMPLEX
    const real x = fabs(value.x) * WEIGHT, y = fabs(value.y) * WEIGHT;
    return sum + MODULUS(x + y, fabs(x - y));
#else
    return fma(fabs(value), WEIGHT, sum);
#endif
}

// A maximum in which NaN counts as infinite.
#define LARGER(largest, value) fmax(largest, fmin(value, (real)INFINITY))

// The condition estimate is one round of Hager's method ("Condition estimates", 1984). A probe rides
// along with the right-hand sides to give x = inv(A) probe. Then z solves A' z = sign(x), and
// max |z| is a lower bound on the 1-norm of inv(A) that is sharp when A is nearly singular. The
// probe is irregular, because the null vectors of real problems are often orthogonal to a regular
// one. Both solves are scaled by the root of A's norm, to stay in range at either end of it.
//
// Against an unlucky probe there is a second bound. Column k of inv(U) = inv(A) L holds 1 / U[k][k],
// and column k of L sums to n - k at most.
FUNCTION real probe_entry(int i)
{
    const uint bits = (uint)(i + 1) * (uint)(i + 8) * 0x9e3779b9u;
    return as_float((bits & 0x807fffffu) | 0x3f800000u);
}

// A pivot too large to invert would give zeros, and an answer that looks fine.
FUNCTION uint pivot_trouble(scalar pivot)
{
    return is_zero(pivot) ? SINGULAR : isfinite(rough_magnitude(pivot)) ? OK : OVERFLOWED;
}

// `weights` is the product of the norms of the matrix and its inverse, both in weights.
FUNCTION void report(const Job *job, index_t problem, uint trouble, real weights)
{
    real rcond = trouble == NOT_FINITE ? (real)NAN : 0;
    if (trouble == OK && weights > 0) rcond = fmin(WEIGHT * WEIGHT / weights, (real)1);
    const uint status = trouble == OK && rcond < REAL_EPSILON ? ILL_CONDITIONED : trouble;
    if (job->status_step) {
        job->status[problem] = status;
        job->rcond[problem] = rcond;
    }
    summarise(job->summary, job->first + problem, status, rcond);
}

// A subnormal pivot has no reciprocal. Stored factors must still be right, for the determinant,
// so there the pivot and its column are first lifted by this.
#define LIFT ((real)0x1p60f)
