// The gradients of A and b in A x = b, from x and its gradient g, for one right-hand side:
//
//   of_b = inv(A') g        of_a = -of_b x'
//
// A team factors A again as lu/kernels/rows.cl did, with the same pivots and the same verdict. The
// group then puts the two vectors where its tiles were, and writes their products in the order of
// memory.
//
// A is the job's `a`, g its `b` and of_a its `out`. x and of_b are packed. A matrix with no answer
// gets NaN, as does an unstable one under the option MASKS_GROWTH.
//
// Defines: those of rows.cl, with N, TEAM, PACKED and one column.

#include "../../lu/kernels/rows.cl"

#define MASKS_GROWTH 1
#define ENTRIES (TEAMS * N)

// Leaves of_b in y, each slot's entry being that of its `source`. Returns the team's flags.
FUNCTION uint solve_adjoint(const Job *job, Problem problem, Team *team, Factors *factors,
                            scalar y[SLOTS][CARRIED], real norm)
{
    int rows[SLOTS];
    scalar inverses[SLOTS];
    uint flags = isfinite(norm) ? 0 : BAD_INPUT, ranges = 0;
    EACH_SLOT(slot) {
        const int i = rows[slot] = nearest_entry(team, slot);
        const scalar pivot = factors->tile[row_start(factors, i) + i];
        factors->source[slot] = factors->order[i];
        flags |= pivot_flags(pivot) | pivot_growth(pivot, norm, N);
        inverses[slot] = inverse_of(pivot);
    }
    flags |= load_sides(job, problem, rows, 0, y, &ranges);
    conjugate_if(true, y);
    const float peak = sweep(team, factors, inverses, y, 0, UPPER, true);
    sweep(team, factors, inverses, y, 0, UNIT_LOWER, true);
    conjugate_if(true, y);
    flags |= growth_flags(peak, norm, N);
    return with_overflow(team_union(team, flags));
}

FUNCTION void write_products(const Job *job, const LOCAL scalar *lefts, const LOCAL scalar *rights)
{
    const int item = (uint)local_id(0) % GROUP_X, count = element_count(job);
    GLOBAL scalar *out = job->out + group_id(0) * ELEMENTS + item;
    EACH_OWN_ROUND(round, item) {
        const uint start = round * GROUP_X, line = quotient(start, item, N);
        const uint right = start + item - (line - quotient(start, item, N * N)) * N;
        const scalar product = multiply(lefts[line], rights[right]);
        if ((int)start + item < count) out[start] = product;
    }
}

TEAM_KERNEL pull_back(ARRAY(const scalar, x), ARRAY(scalar, of_b), JOB_PARAMETERS)
{
    SHARED scalar tiles[TEAMS * (N == 1 ? 2 : TILE)];
    SHARED scalar mailboxes[MAILBOXES] ALIGNED;
    SHARED unsigned char orders[TEAMS][ROUND_UP(N, 4)] ALIGNED;

    const Job job = JOB_ARGUMENTS;
    const uint team_number = (uint)local_id(0) / TEAM;
    const Problem problem = find_problem(&job, group_id(0) * TEAMS + team_number);
    Team team = join_team(mailboxes);
    Factors factors;
    factors.tile = tiles + team_number * TILE;
    factors.order = orders[team_number];

#if PACKED
    read_packed(&job, tiles);
#else
    read_strided(&job, problem, &team, factors.tile);
#endif
    BARRIER();
    Rows rows;
    take_rows(&rows, &team, factors.tile);
    const real norm = team_largest(&team, column_norm(&team, factors.tile));
    TEAM_BARRIER();
    factor(&team, &rows, factors.tile, factors.order);
    TEAM_BARRIER();

    // These loads are under way during the solve.
    scalar answer[SLOTS], y[SLOTS][CARRIED];
    EACH_SLOT(slot) answer[slot] = x[x_offset + problem.matrix * N + nearest_entry(&team, slot)];
    const uint flags = solve_adjoint(&job, problem, &team, &factors, y, norm);
    const bool is_lost = flags & (job.options & MASKS_GROWTH ? NO_ANSWER | GROWN : NO_ANSWER);
    BARRIER();

    LOCAL scalar *const lefts = tiles, *const rights = tiles + ENTRIES;
    EACH_SLOT(slot) {
        if (!holds_entry(&team, slot)) continue;
        lefts[team_number * N + factors.source[slot]] = is_lost ? no_answer() : y[slot][0];
        rights[team_number * N + entry_number(&team, slot)] = scale(conjugate(answer[slot]), -1);
    }
    BARRIER();
    EACH_SLOT(round) {
        const int entry = round * GROUP_X + local_id(0);
        if (entry * N < element_count(&job))
            of_b[of_b_offset + group_id(0) * ENTRIES + entry] = lefts[entry];
    }
    write_products(&job, lefts, rights);
}
