// A team's triangular solves with factors that are on chip, and the condition estimate (job.cl).
//
// Each step broadcasts one finished unknown, and every lane takes it out of its own entries. A pass
// carries COLUMNS right-hand sides and, with ESTIMATE, the probe. The including file defines
//
//   Factors          with `diagonal` and `source`: by slot, U's diagonal and the row of b to read
//   open_panel()     called by all before PANEL lines are read, a line being a column or else a
//                    row; false for lanes that have nothing to do with them
//   line_entry()     the entry of a line which belongs to a slot

#define CARRIED (COLUMNS + ESTIMATE)
#define PRAGMA(text) _Pragma(#text)
#define UNROLL_BY(count) PRAGMA(unroll count)
#define LOWER false
#define UPPER true

#if CARRIED
// Finish the unknown in a slot of the lane `owner`, and take it out of those still open.
FUNCTION void spread(Team *team, const Factors *factors, const scalar *inverses,
                     scalar x[SLOTS][CARRIED], const int first, const bool upper,
                     const bool transposed, const int slot, int owner)
{
    const bool forward = upper == transposed;
    scalar known[CARRIED];
    FOR_UNROLLED(int c = first; c < CARRIED; c++)
        known[c - first] = upper ? multiply(x[slot][c], inverses[slot]) : x[slot][c];
    team_broadcast(team, known, CARRIED - first, owner);

    EACH_BETWEEN(other, forward ? slot : 0, forward ? SLOTS : slot + 1, SLOTS) {
        const scalar entry = line_entry(team, factors, other, slot * TEAM + owner, transposed);
        const bool open = other != slot || (forward ? team->lane > owner : team->lane < owner);
        FOR_UNROLLED(int c = first; c < CARRIED; c++)
            if (open) x[other][c] = minus_product(x[other][c], entry, known[c - first]);
    }
}

// Solve with one triangle, or its transpose, for the columns of x from `first` on.
FUNCTION void sweep(Team *team, Factors *factors, const scalar *inverses, scalar x[SLOTS][CARRIED],
                    const int first, const bool upper, const bool transposed)
{
    const bool forward = upper == transposed;
    EACH_SLOT(stage) {
        const int slot = forward ? stage : SLOTS - 1 - stage;
        const int owners = min(TEAM, N - slot * TEAM);
        const int panels = CEILING(owners, PANEL);
        FOR_ROLLED(int done = 0; done < panels; done++) {
            const int panel = forward ? done : panels - 1 - done;
            if (!open_panel(factors, slot, slot * (TEAM / PANEL) + panel, transposed)) continue;
            UNROLL_BY(STEPS) for (int step = 0; step < PANEL; step++)
            {
                const int owner = panel * PANEL + (forward ? step : PANEL - 1 - step);
                if (owners % PANEL == 0 || owner < owners)
                    spread(team, factors, inverses, x, first, upper, transposed, slot, owner);
            }
        }
    }
    if (upper)
        EACH_SLOT(slot)
            FOR_UNROLLED(int c = first; c < CARRIED; c++)
                x[slot][c] = multiply(x[slot][c], inverses[slot]);
}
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

FUNCTION GLOBAL scalar *answer_row(const Job *job, Problem problem, const Team *team, int slot)
{
    return job->out + (problem.matrix * N + entry_number(team, slot)) * job->sides;
}

// Everything after the factors: the answer, the estimate and the verdict. `trouble` is what this
// lane has met so far, and `norm` is the team's.
FUNCTION void conclude(const Job *job, Problem problem, Team *team, Factors *factors, uint trouble,
                       real norm)
{
    EACH_SLOT(slot) trouble = max(trouble, pivot_trouble(factors->diagonal[slot]));
    real weights = WEIGHT * WEIGHT;

#if CARRIED
    scalar inverses[SLOTS];
    EACH_SLOT(slot) inverses[slot] = inverse_of(factors->diagonal[slot]);
    scalar x[SLOTS][CARRIED];
    index_t pass_start = 0;
    do {
        EACH_SLOT(slot) {
            const GLOBAL scalar *row =
                job->b + problem.matrix * job->b_step + factors->source[slot] * job->b_down;
            FOR_UNROLLED(int c = 0; c < COLUMNS; c++) {
                const index_t side =
                    COLUMNS == 1 ? 0 : pass_start + c * job->shares + problem.share;
                x[slot][c] =
                    COLUMNS == 1 || side < job->sides ? row[side * job->b_across] : from_real(0);
                if (!is_finite(x[slot][c])) trouble = NOT_FINITE;
            }
            if (ESTIMATE)
                x[slot][CARRIED - 1] =
                    from_real(sqrt(norm) * probe_entry(entry_number(team, slot)));
        }
        sweep(team, factors, inverses, x, 0, LOWER, false);
        sweep(team, factors, inverses, x, 0, UPPER, false);
        EACH_SLOT(slot) {
            if (!holds_entry(team, slot)) continue;
            FOR_UNROLLED(int c = 0; c < COLUMNS; c++) {
                const index_t side =
                    COLUMNS == 1 ? 0 : pass_start + c * job->shares + problem.share;
                if (!is_finite(x[slot][c])) trouble = max(trouble, OVERFLOWED);
                if (problem.wanted && side < job->sides)
                    answer_row(job, problem, team, slot)[side] = x[slot][c];
            }
        }
        pass_start += COLUMNS * job->shares;
    } while (COLUMNS > 1 && pass_start < job->sides);
#endif

#if ESTIMATE
    const real size = sqrt(norm);
    EACH_SLOT(slot) x[slot][COLUMNS] = conjugate_sign(x[slot][COLUMNS], size);
    sweep(team, factors, inverses, x, COLUMNS, UPPER, true);
    sweep(team, factors, inverses, x, COLUMNS, LOWER, true);
    real largest = 0;
    EACH_SLOT(slot) {
        if (!holds_entry(team, slot)) continue;
        const real share = 1.0f / (N - entry_number(team, slot));
        largest = LARGER(largest, plus_weight(0, x[slot][COLUMNS]));
        largest = fmax(largest, plus_weight(0, inverses[slot]) * (size * share));
    }
    weights = size * team_largest(team, largest);
#endif

#if OPERATION == SUBSTITUTE
    trouble = job->status[problem.matrix * job->status_step];
#else
    trouble = team_max(team, trouble);
    if (problem.wanted && team->lane == 0) report(job, problem.number, trouble, weights);
#endif

    if (HAS_RIGHT_SIDES && trouble >= SINGULAR && problem.wanted)
        FOR_ROLLED(int slot = 0; slot < SLOTS; slot++)
            if (holds_entry(team, slot))
                FOR_ROLLED(index_t side = problem.share; side < job->sides; side += job->shares)
                    answer_row(job, problem, team, slot)[side] = no_answer();
}
