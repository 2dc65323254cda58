// The gradients of solve.cl, from the factors that the forward pass has kept.
//
// A lane holds a column of the factors in registers, which is all that it needs for both sweeps, and
// writes that column of of_a. The last matrices come first, as the forward pass may have left them in
// the cache. Every array is packed, and row i of L U is row order[i] of `lu`, which of_a may
// overwrite.
//
// Defines: N, SHUFFLES, a TEAM of N lanes or more, and MASKS if NaN in x stands for the verdict.

#define OPERATION GRADIENT
#define RESIDENT 0
#define COLUMNS 1
#define ESTIMATE 0
#define STEPS 32
#define LONGEST_MESSAGE 1

#include "../../blas/batched/kernels/job.cl"
#include "../../blas/batched/kernels/team.cl"
#include "../../kernels/reciprocal.cl"

typedef struct {
    scalar column[N];
} Factors;

FUNCTION scalar line_entry(const Team *team, const Factors *factors, int slot, int k,
                           bool transposed)
{
    return factors->column[k];
}

#include "../../blas/batched/kernels/substitution.cl"

KERNEL pull_back(ARRAY(const scalar, g), ARRAY(const scalar, x), ARRAY(const scalar, lu),
                 ARRAY(const int, order), ARRAY(scalar, of_b), ARRAY(scalar, of_a), index_t count)
{
    SHARED scalar mailboxes[MAILBOXES] ALIGNED;
    SHARED scalar lefts[TEAMS][TEAM] ALIGNED;

    Team team = join_team(mailboxes);
    const uint team_number = (uint)local_id(0) / TEAM;
    const index_t matrix = (group_count(0) - 1 - group_id(0)) * TEAMS + team_number;
    const index_t first = min(matrix, count - 1) * N;
    const int i = nearest_entry(&team, 0);

    Factors factors;
    const GLOBAL int *sources = order + order_offset + first;
    const GLOBAL scalar *top = lu + lu_offset + first * N + i;
    FOR_UNROLLED(int k = 0; k < N; k++) factors.column[k] = top[(uint)sources[k] * N];
    const int source = sources[i];
    const scalar answer = x[x_offset + first + i], inverse = inverse_of(top[source * N]);
    scalar y[1][1] = {{conjugate(g[g_offset + first + i])}};

    const bool is_lost =
        team_union(&team, !is_finite(y[0][0])) || (MASKS && isnan(plus_weight(0, answer)));
    sweep(&team, &factors, &inverse, y, 0, UPPER, true);
    sweep(&team, &factors, &inverse, y, 0, UNIT_LOWER, true);
    LOCAL scalar *left = lefts[team_number];
    if (holds_entry(&team, 0)) left[source] = is_lost ? no_answer() : conjugate(y[0][0]);
    TEAM_BARRIER();

    if (matrix >= count || !holds_entry(&team, 0)) return;
    of_b[of_b_offset + first + i] = left[i];
    const scalar right = scale(conjugate(answer), -1);
    GLOBAL scalar *out = of_a + of_a_offset + first * N + i;
    FOR_UNROLLED(int k = 0; k < N; k++) out[k * N] = multiply(left[k], right);
}
