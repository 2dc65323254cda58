// What the kernels for small matrices share: their arguments, norms and the condition estimate.
//
// A kernel's unit of work is a problem: one matrix, with one of the `shares` into which its
// right-hand sides are dealt like cards. There is one share unless stored factors of few matrices
// meet many right-hand sides.
//
// Defines: OPERATION, one of the five below; and DETERMINANT, for which FACTOR stores no factors.

#include "../../../kernels/status.cl"

#define INVERT 0
#define SOLVE 1
#define FACTOR 2
#define SUBSTITUTE 3  // solve with stored factors, which arrive as `a`, and report nothing
#define GRADIENT 4    // the kernels of gradients/

#define HAS_RIGHT_SIDES (OPERATION == SOLVE || OPERATION == SUBSTITUTE)
#if DETERMINANT
#define STORES_FACTORS 0
typedef real order_t;
#else
#define STORES_FACTORS (OPERATION == FACTOR)
typedef int order_t;
#endif

// The bits of `options`, as `Option` has them.
#define ESTIMATES 1
#define FORWARD 2     // solve with the lower triangle
#define BACKWARD 4    // and then with its adjoint
#define CONJUGATED 8  // the matrix is the conjugate of what is stored
#define UNIT_DIAGONAL 16
#define LOGARITHM 32

// Row i of L U is row order[i] of the matrix. An operation ignores the arrays that it has no use for.
#define JOB_PARAMETERS                                                                         \
    ARRAY(const scalar, a), ARRAY(const scalar, b), ARRAY(scalar, out), ARRAY(order_t, order), \
        REPORT_PARAMETERS, index_t a_step, index_t a_down, index_t a_across, index_t b_step,   \
        index_t b_down, index_t b_across, index_t problems, index_t sides, index_t shares,     \
        index_t options

// clang-format off
#define JOB_ARGUMENTS                                                                         \
    {a + a_offset, b + b_offset, out + out_offset, order + order_offset, REPORT_ARGUMENTS,    \
     a_step, a_down, a_across, b_step, b_down, b_across, problems, sides,                     \
     OPERATION == SUBSTITUTE ? shares : 1, (int)options}
// clang-format on

typedef struct {
    const GLOBAL scalar *a, *b;
    GLOBAL scalar *out;
    GLOBAL order_t *order;
    Report report;
    index_t a_step, a_down, a_across, b_step, b_down, b_across;
    index_t problems, sides, shares;
    int options;
} Job;

FUNCTION bool estimates(const Job *job)
{
    return OPERATION == SOLVE || (STORES_FACTORS && job->options & ESTIMATES);
}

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
    if (job->shares > 1) {
        problem.matrix = problem.number / job->shares;
        problem.share = problem.number - problem.matrix * job->shares;
    }
    return problem;
}

// Norms are sums of weights. A weight is a magnitude made so small that a sum over 255 finite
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
FUNCTION uint pivot_flags(scalar pivot)
{
    return is_zero(pivot) ? ZERO_PIVOT : isfinite(rough_magnitude(pivot)) ? 0 : OUT_OF_RANGE;
}

FUNCTION uint growth_flags(float peak, real norm, const int n)
{
    return n > ALWAYS_STABLE_ORDER && peak > highest_peak(norm / WEIGHT) ? GROWN : 0;
}

// `weights` is the product of the norms of the matrix and its inverse, both in weights.
FUNCTION void report(const Job *job, index_t problem, uint flags, real weights)
{
    judge_matrix(&job->report, problem, flags, weights > 0 ? WEIGHT * WEIGHT / weights : 0);
}

// A subnormal pivot has no reciprocal. Stored factors must still be right, for the determinant,
// so there the pivot and its column are first lifted by this.
#define LIFT ((real)0x1p60f)
