// What follows a team's LU factors: the answer, the condition estimate (job.cl) and the verdict.
//
// Defines: those of substitution.cl, with OPERATION, N and COLUMNS; and ADJOINT to substitute with
// the conjugate transpose. `Factors` has, by slot, U's `diagonal` and the row's `source` in A.
// With SIDES_RIDE the elimination has already solved with L, and ridden_entry() gives the result.
// With DETERMINANT that is the answer, and ORDER_OF() gives all rows' sources in local memory.
// With MASKS an unstable matrix's solution is NaN.

#ifndef MASKS
#define MASKS 0
#endif
#define ESTIMATE (OPERATION == SOLVE || OPERATION == FACTOR)

#include "../../blas/batched/kernels/substitution.cl"
#if DETERMINANT
#include "../../blas/batched/kernels/determinant.cl"
#endif

// The conjugate of a number's direction, at the length `size`.
FUNCTION scalar conjugate_sign(scalar value, real size)
{
#if IS_COMPLEX
    const real weight = plus_weight(0, value);
    if (!(weight >= REAL_TINY)) return from_real(size);
    return scale(scale(conjugate(value), WEIGHT / weight), size);
#else
    return copysign(size, value);
#endif
}

#if CARRIED
// Solve for the sides from number `first` on, and for the probe. Returns this lane's flags.
FUNCTION uint solve_pass(const Job *job, Problem problem, Team *team, Factors *factors,
                         const scalar *inverses, scalar x[SLOTS][CARRIED], index_t first, real norm)
{
    int rows[SLOTS], targets[SLOTS];
    EACH_SLOT(slot) {
        rows[slot] = ADJOINT ? nearest_entry(team, slot) : factors->source[slot];
        targets[slot] = ADJOINT ? factors->source[slot] : entry_number(team, slot);
    }
    uint ranges = 0;
    const uint flags = load_sides(job, problem, rows, first, x, &ranges);
    if (ESTIMATE)
        EACH_SLOT(slot)
            x[slot][CARRIED - 1] = from_real(sqrt(norm) * probe_entry(entry_number(team, slot)));
    conjugate_if(ADJOINT, x);
#if SIDES_RIDE
    EACH_SLOT(slot)
        FOR_UNROLLED(int c = 0; c < CARRIED; c++)
            x[slot][c] = ridden_entry(factors, c, nearest_entry(team, slot));
#else
    sweep(team, factors, inverses, x, 0, ADJOINT ? UPPER : UNIT_LOWER, ADJOINT);
#endif
    sweep(team, factors, inverses, x, 0, ADJOINT ? UNIT_LOWER : UPPER, ADJOINT);
    conjugate_if(ADJOINT, x);
    return flags | store_sides(job, problem, team, targets, first, x, ranges);
}

// `norm` is the team's.
FUNCTION void conclude(const Job *job, Problem problem, Team *team, Factors *factors, real norm)
{
    uint flags = isfinite(norm) ? 0 : BAD_INPUT;
    scalar inverses[SLOTS], x[SLOTS][CARRIED] = {0};
    EACH_SLOT(slot) {
        flags |= pivot_flags(factors->diagonal[slot]);
        inverses[slot] = inverse_of(factors->diagonal[slot]);
    }
    index_t first = 0;
    if (HAS_RIGHT_SIDES || estimates(job)) {
        do {
            flags |= solve_pass(job, problem, team, factors, inverses, x, first, norm);
            first += COLUMNS * job->shares;
        } while (COLUMNS > 1 && first < job->sides);
    }

#if ESTIMATE
    const real size = sqrt(norm);
    EACH_SLOT(slot) x[slot][COLUMNS] = conjugate_sign(x[slot][COLUMNS], size);
    float peak = sweep(team, factors, inverses, x, COLUMNS, UPPER, true);
    if (estimates(job)) sweep(team, factors, inverses, x, COLUMNS, UNIT_LOWER, true);
    real largest = 0;
    EACH_SLOT(slot) {
        if (!holds_entry(team, slot)) continue;
        const real share = 1.0f / (N - entry_number(team, slot));
        largest = LARGER(largest, plus_weight(0, x[slot][COLUMNS]));
        largest = fmax(largest, plus_weight(0, inverses[slot]) * (size * share));
        flags |= pivot_growth(factors->diagonal[slot], norm, N);
    }
    const real weights = estimates(job) ? size * team_largest(team, largest) : WEIGHT * WEIGHT;
    flags = with_overflow(team_union(team, flags | growth_flags(peak, norm, N)));
#if DETERMINANT
    conclude_determinant(job, problem, team, factors->diagonal, ORDER_OF(factors), flags);
#else
    if (problem.wanted && team->lane == 0) report(job, problem.number, flags, weights);
#endif
    const uint lost = MASKS ? NO_ANSWER | GROWN : NO_ANSWER;
    if (OPERATION == SOLVE && flags & lost && problem.wanted) spoil_answer(job, problem, team);
#endif
}
#endif
