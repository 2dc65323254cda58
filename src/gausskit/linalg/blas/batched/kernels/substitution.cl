// A team's triangular solves with factors that are on chip.
//
// Each step broadcasts one finished unknown, and every lane takes it out of its own entries. A pass
// carries COLUMNS right-hand sides and, with ESTIMATE, the condition estimate's probe.
//
// Defines: OPERATION, N, TEAM, COLUMNS, ESTIMATE, and STEPS to unroll; or ACROSS for the sweeps of
// blocks.cl instead. The including file also defines
//
//   Factors          what a lane knows of them
//   line_entry()     the entry of a line which belongs to a slot, a line being a column or else a row

#define CARRIED (COLUMNS + ESTIMATE)
#define PRAGMA(text) _Pragma(#text)
#define UNROLL_BY(count) PRAGMA(unroll count)

// Triangles. LU's L is the only one whose diagonal is not stored.
#define UNIT_LOWER 0
#define LOWER 1
#define UPPER 2

#ifdef ACROSS
#include "blocks.cl"
#elif CARRIED
// Finish the unknown in a slot of the lane `owner`, and take it out of those still open.
FUNCTION void spread(Team *team, const Factors *factors, const scalar *inverses,
                     scalar x[SLOTS][CARRIED], const int first, const int triangle,
                     const bool transposed, const int slot, int owner, float *peak)
{
    const bool forward = (triangle == UPPER) == transposed;
    scalar known[CARRIED];
    FOR_UNROLLED(int c = first; c < CARRIED; c++)
        known[c - first] =
            triangle != UNIT_LOWER ? multiply(x[slot][c], inverses[slot]) : x[slot][c];
    team_broadcast(team, known, CARRIED - first, owner);

    EACH_BETWEEN(other, forward ? slot : 0, forward ? SLOTS : slot + 1, SLOTS) {
        const scalar entry = line_entry(team, factors, other, slot * TEAM + owner, transposed);
        const bool open = other != slot || (forward ? team->lane > owner : team->lane < owner);
        FOR_UNROLLED(int c = first; c < CARRIED; c++)
            if (open) x[other][c] = minus_product(x[other][c], entry, known[c - first]);
        // U passes by here anyway, and only once.
        if (triangle == UPPER && transposed && open) *peak = peak_with(*peak, entry);
    }
}

// Solve with one triangle, or its transpose, for the columns of x from `first` on. Returns the
// peak of this lane's entries of a transposed U.
FUNCTION float sweep(Team *team, Factors *factors, const scalar *inverses, scalar x[SLOTS][CARRIED],
                     const int first, const int triangle, const bool transposed)
{
    const bool forward = (triangle == UPPER) == transposed;
    float peak = 0;
    EACH_SLOT(stage) {
        const int slot = forward ? stage : SLOTS - 1 - stage;
        const int owners = min(TEAM, N - slot * TEAM);
        UNROLL_BY(STEPS) for (int step = 0; step < owners; step++)
        {
            const int owner = forward ? step : owners - 1 - step;
            spread(team, factors, inverses, x, first, triangle, transposed, slot, owner, &peak);
        }
    }
    if (triangle != UNIT_LOWER)
        EACH_SLOT(slot)
            FOR_UNROLLED(int c = first; c < CARRIED; c++)
                x[slot][c] = multiply(x[slot][c], inverses[slot]);
    return peak;
}
#endif

#if CARRIED
FUNCTION index_t side_of(const Job *job, Problem problem, index_t first, int c)
{
    return COLUMNS == 1 ? 0 : first + c * job->shares + problem.share;
}

// Fetch those rows of the sides from number `first` on. Returns this lane's flags.
FUNCTION uint load_sides(const Job *job, Problem problem, const int *rows, index_t first,
                         scalar x[SLOTS][CARRIED], uint *ranges)
{
    uint flags = 0;
    EACH_SLOT(slot) {
        const GLOBAL scalar *row = job->b + problem.matrix * job->b_step + rows[slot] * job->b_down;
        FOR_UNROLLED(int c = 0; c < COLUMNS; c++) {
            const index_t side = side_of(job, problem, first, c);
            x[slot][c] =
                COLUMNS == 1 || side < job->sides ? row[side * job->b_across] : from_real(0);
            if (!is_finite(x[slot][c])) flags |= BAD_INPUT;
            *ranges |= range_of_side(x[slot][c]) << c * RANGE_BITS;
        }
    }
    return flags;
}

FUNCTION uint store_sides(const Job *job, Problem problem, Team *team, const int *rows,
                          index_t first, scalar x[SLOTS][CARRIED], uint ranges)
{
    const index_t sides = COLUMNS == 1 ? 1 : job->sides;
    uint flags = 0;
    EACH_SLOT(slot) {
        if (!holds_entry(team, slot)) continue;
        GLOBAL scalar *row = job->out + (problem.matrix * N + rows[slot]) * sides;
        FOR_UNROLLED(int c = 0; c < COLUMNS; c++) {
            const index_t side = side_of(job, problem, first, c);
            if (!is_finite(x[slot][c])) flags |= OUT_OF_RANGE;
            ranges |= range_of_answer(x[slot][c]) << c * RANGE_BITS;
            if (problem.wanted && side < sides) row[side] = x[slot][c];
        }
    }
    if (OPERATION == SOLVE) ranges = team_union(team, ranges);
    FOR_UNROLLED(int c = 0; c < COLUMNS; c++) flags |= underflow_in(ranges >> c * RANGE_BITS);
    return flags;
}

FUNCTION void conjugate_if(bool wanted, scalar x[SLOTS][CARRIED])
{
    EACH_SLOT(slot)
        FOR_UNROLLED(int c = 0; c < CARRIED; c++)
            if (IS_COMPLEX && wanted) x[slot][c] = conjugate(x[slot][c]);
}
#endif

FUNCTION void spoil_answer(const Job *job, Problem problem, const Team *team)
{
    FOR_ROLLED(int i = team->lane; i < N; i += TEAM)
        FOR_ROLLED(index_t side = 0; side < job->sides; side++)
            job->out[(problem.matrix * N + i) * job->sides + side] = no_answer();
}
