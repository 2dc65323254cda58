// What follows a team's lower triangle L: the answer, the condition estimate and the verdict.
//
// The estimate is of H = inv(D) A inv(D), where D holds the roots of A's diagonal. A probe p rides
// along with the right-hand sides to give x = inv(H) p. Then x'x / p'x is a lower bound on the norm
// of inv(H) that is sharp when H is nearly singular, and so is each 1 / pivot of H.
//
// Defines: those of substitution.cl, with OPERATION, N, TEAM and COLUMNS; and GIVEN if the triangle
// is the input. `Factors` has, by slot, L's `diagonal` and the `roots` of A's.

#define ESTIMATE (!GIVEN && (OPERATION == SOLVE || OPERATION == FACTOR))

#include "../../blas/batched/kernels/substitution.cl"

// A value that is not finite always causes some other trouble, and only then is it looked for.
FUNCTION uint find_bad_input(const Job *job, Problem problem, const Team *team)
{
    const GLOBAL scalar *a = job->a + problem.matrix * job->a_step;
    bool all_finite = true;
    FOR_ROLLED(int i = team->lane; i < N; i += TEAM) {
        FOR_ROLLED(int j = 0; j < i; j++)
            all_finite &= is_finite(a[i * job->a_down + j * job->a_across]);
        const scalar pivot = a[i * (job->a_down + job->a_across)];
        all_finite &=
            !GIVEN ? isfinite(real_part(pivot)) : job->options & UNIT_DIAGONAL || is_finite(pivot);
    }
    return all_finite ? 0 : BAD_INPUT;
}

// `flags` are this lane's. Returns the team's.
FUNCTION uint give_verdict(const Job *job, Problem problem, Team *team, uint flags, real weights)
{
    flags = team_union(team, flags);
    const bool is_suspect = flags || (GIVEN && OPERATION == FACTOR);
    flags |=
        team_union(team, is_suspect && problem.wanted ? find_bad_input(job, problem, team) : 0);
    if (problem.wanted && team->lane == 0) report(job, problem.number, flags, weights);
    return flags;
}

#if ESTIMATE
// The norm of inv(H), from the solved probe.
FUNCTION real estimate(Team *team, const Factors *factors, const scalar *inverses,
                       scalar x[SLOTS][CARRIED])
{
    real squares = 0, products = 0, largest = 0;
    EACH_SLOT(slot) {
        if (!holds_entry(team, slot)) continue;
        const scalar entry = scale(x[slot][COLUMNS], factors->roots[slot]);
        const real ratio = factors->roots[slot] * real_part(inverses[slot]);
        squares += real_part(multiply(entry, conjugate(entry)));
        products += probe_entry(entry_number(team, slot)) * real_part(entry);
        largest = fmax(largest, ratio * ratio);
    }
    squares = team_sum(team, squares);
    products = team_sum(team, products);
    return LARGER(team_largest(team, largest), squares / fabs(products));
}
#endif

// `norm` is H's, in weights. Returns the team's flags.
FUNCTION uint conclude(const Job *job, Problem problem, Team *team, Factors *factors, real norm)
{
    uint flags = 0;
    scalar inverses[SLOTS];
    int rows[SLOTS];
    EACH_SLOT(slot) {
        const bool is_unit = GIVEN && job->options & UNIT_DIAGONAL;
        const scalar pivot = is_unit ? from_real(1) : factors->diagonal[slot];
        flags |= GIVEN ? pivot_flags(pivot) : isnan(real_part(pivot)) ? NOT_POSITIVE : 0;
        inverses[slot] = inverse_of(pivot);
        rows[slot] = nearest_entry(team, slot);
    }
    real weights = WEIGHT * WEIGHT;
#if CARRIED
    if (HAS_RIGHT_SIDES || estimates(job)) {
        const bool is_conjugated = job->options & CONJUGATED;
        scalar x[SLOTS][CARRIED];
        index_t first = 0;
        do {
            uint ranges = 0;
            flags |= load_sides(job, problem, rows, first, x, &ranges);
            if (ESTIMATE)
                EACH_SLOT(slot)
                    x[slot][CARRIED - 1] =
                        from_real(factors->roots[slot] * probe_entry(rows[slot]));
            conjugate_if(is_conjugated, x);
            if (!GIVEN || job->options & FORWARD)
                sweep(team, factors, inverses, x, 0, LOWER, false);
            conjugate_if(true, x);
            if (!GIVEN || job->options & BACKWARD)
                sweep(team, factors, inverses, x, 0, LOWER, true);
            conjugate_if(!is_conjugated, x);
            flags |= store_sides(job, problem, team, rows, first, x, ranges);
            first += COLUMNS * job->shares;
        } while (COLUMNS > 1 && first < job->sides);
#if ESTIMATE
        weights = norm * WEIGHT * estimate(team, factors, inverses, x);
#endif
    }
#endif
    if (OPERATION == SUBSTITUTE) return 0;
    flags = give_verdict(job, problem, team, flags, weights);
    if (OPERATION == SOLVE && flags & NO_ANSWER && problem.wanted) spoil_answer(job, problem, team);
    return flags;
}
