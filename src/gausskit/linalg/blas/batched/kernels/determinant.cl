// A team's determinant of factors that are on chip, as kernels/determinant.cl finds it of stored
// ones. It goes to `out`, or else its sign does, and its logarithm takes the place of `order`.
//
// Defines: those of substitution.cl, with N and TEAM.

#include "../../../kernels/product.cl"

// A warp's mantissas have a product in range, but a whole group's may not.
#if USES_MAILBOX
#define TIMES(a, b) mantissa(multiply(a, b), &carried)
#else
#define TIMES multiply
#endif

FUNCTION scalar team_product(Team *team, scalar value, int *exponents)
{
    int carried = 0;
    TEAM_REDUCE(scalar, TIMES, lane_scalar);
    *exponents += carried;
    return mantissa(value, exponents);
}

FUNCTION int team_count(Team *team, uint value)
{
    TEAM_REDUCE(uint, SUM, lane_bits);
    return value;
}

// `diagonal` is U's, by slot. `order` has each row's number in the matrix. `flags` are the team's.
FUNCTION void conclude_determinant(const Job *job, Problem problem, Team *team,
                                   const scalar *diagonal, const LOCAL unsigned char *order,
                                   uint flags)
{
    scalar product = from_real(1);
    int exponents = 0, inversions = 0;
    EACH_SLOT(slot) {
        if (!problem.wanted || !holds_entry(team, slot)) continue;
        product = multiply(product, mantissa(diagonal[slot], &exponents));
        // The sign changes once for each pair of rows that is out of order.
        const int i = entry_number(team, slot), row = order[i];
        UNROLL_BY(8)
        for (int j = 0; j < min((slot + 1) * TEAM, N); j++)
            inversions += (j < i) & (order[j] > row);
    }
    if (SLOTS > 1 && TEAM > 1) product = mantissa(product, &exponents);
    exponents = team_count(team, exponents);
    product = team_product(team, inversions & 1 ? scale(product, -1) : product, &exponents);
    const uint given = flags & BAD_INPUT    ? NOT_FINITE
                       : flags & GROWN      ? UNSTABLE
                       : flags & ZERO_PIVOT ? SINGULAR
                                            : OK;
    if (problem.wanted && team->lane == 0)
        deliver_determinant(&job->report, problem.number, given, product, exponents, job->out,
                            job->order, job->options & LOGARITHM);
}
