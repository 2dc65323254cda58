// A team's triangular solves with factors that are on chip, and the condition estimate (job.cl).
//
// Each step broadcasts one finished unknown, and every lane takes it out of its own entries. A pass
// carries COLUMNS right-hand sides and, unless the factors are stored ones, the probe.
//
// Defines: OPERATION, N, TEAM, COLUMNS, PANEL, and STEPS to unroll. The including file also defines
//
//   Factors          with `diagonal` and `source`: by slot, U's diagonal and the row of b to read
//   open_panel()     called by all before PANEL lines are read, a line being a column or else a
//                    row; false for lanes that have nothing to do with them
//   line_entry()     the entry of a line which belongs to a slot

#define ESTIMATE (OPERATION == SOLVE || OPERATION == FACTOR)
#define CARRIED (COLUMNS + ESTIMATE)
#define PRAGMA(text) _Pragma(#text)
#define UNROLL_BY(count) PRAGMA(unroll count)
#define LOWER false
#define UPPER true

#if CARRIED
// Finish the unknown in a slot of the lane `owner`, and take it out of those still open.
FUNCTION void spread(Team *team, const Factors *factors, const scalar *inverses,
                     scalar x[SLOTS][CARRIED], const int first, const bool upper,
                     const bool transposed, const int slot, int owner, float *peak)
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
        // U passes by here anyway, and only once.
        if (upper && transposed && open) *peak = peak_with(*peak, entry);
    }
}

// Solve with one triangle, or its transpose, for the columns of x from `first` on. Returns the
// peak of this lane's entries of a transposed U.
FUNCTION float sweep(Team *team, Factors *factors, const scalar *inverses, scalar x[SLOTS][CARRIED],
                     const int first, const bool upper, const bool transposed)
{
    const bool forward = upper == transposed;
    float peak = 0;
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
                    spread(team, factors, inverses, x, first, upper, transposed, slot, owner,
                           &peak);
            }
        }
    }
    if (upper)
        EACH_SLOT(slot)
            FOR_UNROLLED(int c = first; c < CARRIED; c++)
                x[slot][c] = multiply(x[slot][c], inverses[slot]);
    return peak;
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

#if CARRIED
// Solve for the sides from number `first` on, and for the probe. Returns this lane's flags.
FUNCTION uint solve_pass(const Job *job, Problem problem, Team *team, Factors *factors,
                         const scalar *inverses, scalar x[SLOTS][CARRIED], index_t first, real norm)
{
    uint flags = 0, ranges = 0;
    EACH_SLOT(slot) {
        const GLOBAL scalar *row =
            job->b + problem.matrix * job->b_step + factors->source[slot] * job->b_down;
        FOR_UNROLLED(int c = 0; c < COLUMNS; c++) {
            const index_t side = COLUMNS == 1 ? 0 : first + c * job->shares + problem.share;
            x[slot][c] =
                COLUMNS == 1 || side < job->sides ? row[side * job->b_across] : from_real(0);
            if (!is_finite(x[slot][c])) flags |= BAD_INPUT;
            ranges |= range_of_side(x[slot][c]) << c * RANGE_BITS;
        }
        if (ESTIMATE)
            x[slot][CARRIED - 1] = from_real(sqrt(norm) * probe_entry(entry_number(team, slot)));
    }
    sweep(team, factors, inverses, x, 0, LOWER, false);
    sweep(team, factors, inverses, x, 0, UPPER, false);
    EACH_SLOT(slot) {
        if (!holds_entry(team, slot)) continue;
        FOR_UNROLLED(int c = 0; c < COLUMNS; c++) {
            const index_t side = COLUMNS == 1 ? 0 : first + c * job->shares + problem.share;
            if (!is_finite(x[slot][c])) flags |= OUT_OF_RANGE;
            ranges |= range_of_answer(x[slot][c]) << c * RANGE_BITS;
            if (problem.wanted && side < job->sides)
                answer_row(job, problem, team, slot)[side] = x[slot][c];
        }
    }
    if (OPERATION == SOLVE) ranges = team_union(team, ranges);
    FOR_UNROLLED(int c = 0; c < COLUMNS; c++) flags |= underflow_in(ranges >> c * RANGE_BITS);
    return flags;
}

// Everything after the factors: the answer, the estimate and the verdict. `norm` is the team's.
FUNCTION void conclude(const Job *job, Problem problem, Team *team, Factors *factors, real norm)
{
    uint flags = isfinite(norm) ? 0 : BAD_INPUT;
    scalar inverses[SLOTS], x[SLOTS][CARRIED] = {0};
    EACH_SLOT(slot) {
        flags |= pivot_flags(factors->diagonal[slot]);
        inverses[slot] = inverse_of(factors->diagonal[slot]);
    }
    index_t first = 0;
    if (HAS_RIGHT_SIDES || job->estimates) {
        do {
            flags |= solve_pass(job, problem, team, factors, inverses, x, first, norm);
            first += COLUMNS * job->shares;
        } while (COLUMNS > 1 && first < job->sides);
    }

#if ESTIMATE
    const real size = sqrt(norm);
    EACH_SLOT(slot) x[slot][COLUMNS] = conjugate_sign(x[slot][COLUMNS], size);
    float peak = sweep(team, factors, inverses, x, COLUMNS, UPPER, true);
    if (job->estimates) sweep(team, factors, inverses, x, COLUMNS, LOWER, true);
    real largest = 0;
    EACH_SLOT(slot) {
        if (!holds_entry(team, slot)) continue;
        const real share = 1.0f / (N - entry_number(team, slot));
        largest = LARGER(largest, plus_weight(0, x[slot][COLUMNS]));
        largest = fmax(largest, plus_weight(0, inverses[slot]) * (size * share));
        peak = peak_with(peak, factors->diagonal[slot]);
    }
    const real weights = job->estimates ? size * team_largest(team, largest) : WEIGHT * WEIGHT;
    flags = team_union(team, flags | growth_flags(peak, norm, N));
    if (problem.wanted && team->lane == 0) report(job, problem.number, flags, weights);
    if (OPERATION == SOLVE && flags & NO_ANSWER && problem.wanted)
        FOR_ROLLED(int slot = 0; slot < SLOTS; slot++)
            if (holds_entry(team, slot))
                FOR_ROLLED(index_t side = 0; side < job->sides; side++)
                    answer_row(job, problem, team, slot)[side] = no_answer();
#endif
}
#endif
