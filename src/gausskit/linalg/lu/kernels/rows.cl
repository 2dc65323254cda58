// The smallest matrices: each lane of a team holds whole rows in registers.
//
// A group copies its matrices into local memory with coalesced reads, and each team takes one. An
// inverse is Gauss-Jordan elimination in place. Everything else is LU, whose finished columns go
// back to local memory for substitution.cl. A step finds the pivot (pivoting.cl), broadcasts its
// row, and updates the other rows. A team of one exchanges nothing; with more rows to a lane, one
// shuffle serves more matrices.
//
// A step writes each updated entry one register to the left, so the pivot column is always the
// first and the loop needs no unrolling. LU's rows get shorter, so it starts a narrower loop every
// STAGE steps.
//
// Defines: OPERATION, N, TEAM, COLUMNS, STEPS and the rest of team.cl's and conclude.cl's; STAGE;
// PACKED if the matrices lie one after another; and KEEPS for a solve that keeps its factors.

#define TRIANGLE 0
#define LONGEST_MESSAGE (N > COLUMNS + 1 ? N : COLUMNS + 1)

#include "../../blas/batched/kernels/job.cl"
#include "../../blas/batched/kernels/team.cl"
#include "pivoting.cl"
#include "../../blas/batched/kernels/tiles.cl"

#define STAGES CEILING(N, STAGE)

typedef struct {
    LOCAL scalar *tile;
    LOCAL unsigned char *order;  // the row that was the pivot row of each step
    int start[SLOTS];            // of a slot's row in the tile
    int source[SLOTS];
    scalar diagonal[SLOTS];
} Factors;

FUNCTION int row_start(const Factors *factors, int i)
{
    return (OPERATION == SUBSTITUTE ? i : factors->order[i]) * PITCH;
}

FUNCTION scalar line_entry(const Team *team, const Factors *factors, int slot, int k,
                           bool transposed)
{
    return factors->tile[transposed ? row_start(factors, k) + nearest_entry(team, slot)
                                    : factors->start[slot] + k];
}

#define ORDER_OF(factors) (factors)->order

#include "conclude.cl"

typedef struct {
    scalar entries[SLOTS][N];
    uint tags[SLOTS];
} Rows;

FUNCTION void take_rows(Rows *rows, const Team *team, const LOCAL scalar *tile)
{
    EACH_SLOT(slot) {
        rows->tags[slot] = holds_entry(team, slot) ? row_tag(entry_number(team, slot)) : RETIRED;
        FOR_UNROLLED(int j = 0; j < N; j++)
            rows->entries[slot][j] = tile[nearest_entry(team, slot) * PITCH + j];
    }
}

// Find the pivot in the first column, and give every lane `width` entries of its row.
FUNCTION int fetch_pivot_row(Team *team, const Rows *rows, scalar *pivot_row, const int width)
{
    uint key = 0;
    EACH_SLOT(slot) key = max(key, pivot_key(rows->entries[slot][0], rows->tags[slot]));
    const uint row = row_of_key(team_max(team, key));
    EACH_BETWEEN(j, 0, width, N) {
        pivot_row[j] = rows->entries[0][j];
        FOR_UNROLLED(int slot = 1; slot < SLOTS; slot++) {
            const scalar candidate = rows->entries[slot][j];
            pivot_row[j] = row / TEAM == slot ? candidate : pivot_row[j];
        }
    }
    team_broadcast(team, pivot_row, width, row % TEAM);
    return row;
}

FUNCTION void eliminate(scalar *row, scalar multiplier, const scalar *pivot_row, const int width)
{
#if OPERATION == FACTOR && TEAM == 1 && !IS_COMPLEX
    // A product that is rounded first usually leaves whole numbers whole, and a singular matrix of
    // them its zero. No compiler fuses this form.
    EACH_BETWEEN(j, 1, width, N) row[j - 1] = row[j] - fma(multiplier, pivot_row[j], (real)0);
#else
    EACH_BETWEEN(j, 1, width, N) row[j - 1] = minus_product(row[j], multiplier, pivot_row[j]);
#endif
}

#if STAGE == 1
#define EACH_STEP FOR_UNROLLED
#elif SLOTS * N * (4 / PACKET) <= 64
// With registers to spare, the next step's search for a pivot can start during this one's update.
#define EACH_STEP UNROLL_BY(STEPS) for
#else
#define EACH_STEP FOR_ROLLED
#endif

// Leaves the inverse in the tile, and returns this lane's flags.
FUNCTION uint invert(Team *team, Rows *rows, LOCAL scalar *tile, LOCAL unsigned char *order,
                     real norm)
{
    // A pivot row is divided by its pivot only at the end.
    scalar pivots[SLOTS];
    EACH_SLOT(slot) pivots[slot] = from_real(1);

    EACH_STEP(int k = 0; k < N; k++) {
        scalar pivot_row[N];
        const int row = fetch_pivot_row(team, rows, pivot_row, N);
        if (team->lane == 0) order[k] = row;
        const Divisor divisor = divisor_of(pivot_row[0]);
        EACH_SLOT(slot) {
            scalar *entries = rows->entries[slot];
            const bool chosen = row == entry_number(team, slot);
            const scalar multiplier = chosen ? from_real(0) : divided(entries[0], divisor);
            eliminate(entries, multiplier, pivot_row, N);
            entries[N - 1] = chosen ? from_real(1) : scale(multiplier, -1);
            rows->tags[slot] = chosen ? k : rows->tags[slot];
            pivots[slot] = chosen ? pivot_row[0] : pivots[slot];
        }
    }
    TEAM_BARRIER();

    // The pivot row of step i holds row i of the inverse, and its entry k belongs in column order[k].
    int columns[N];
    FOR_UNROLLED(int k = 0; k < N; k++) columns[k] = order[k];
    // A team of one judges every pivot. With more than a few, it first asks whether any needs it.
    const bool screens = TEAM == 1 && N > 4;
    bool ordinary = true;
    uint flags = isfinite(norm) ? 0 : BAD_INPUT;
    EACH_SLOT(slot) {
        if (screens) ordinary &= is_ordinary(pivots[slot], norm);
        else if (holds_entry(team, slot)) flags |= jordan_flags(pivots[slot], norm);
        const scalar inverse = inverse_of(pivots[slot]);
        if (holds_entry(team, slot))
            FOR_UNROLLED(int k = 0; k < N; k++)
                tile[rows->tags[slot] * PITCH + columns[k]] =
                    multiply(rows->entries[slot][k], inverse);
    }
    if (!ordinary)
        EACH_SLOT(slot) flags |= jordan_flags(pivots[slot], norm);
    return flags;
}

// Leaves each row of L and U in the tile, in the place of the row that it came from.
FUNCTION void factor(Team *team, Rows *rows, LOCAL scalar *tile, LOCAL unsigned char *order)
{
    // The short stage comes first, where a narrowing saves most.
    FOR_UNROLLED(int stage = 0; stage < STAGES; stage++) {
        const int end = N - (STAGES - 1 - stage) * STAGE, first = stage ? end - STAGE : 0;
        const int width = N - first;
        FOR_ROLLED(int k = first; k < end; k++) {
            scalar pivot_row[N];
            const int row = fetch_pivot_row(team, rows, pivot_row, width);
            const Divisor divisor = divisor_of(pivot_row[0]);
            EACH_SLOT(slot) {
                scalar *entries = rows->entries[slot];
                const int i = entry_number(team, slot);
                rows->tags[slot] = row == i ? k : rows->tags[slot];
                const bool retired = is_retired(rows->tags[slot]);
                const scalar multiplier = retired ? from_real(0) : divided(entries[0], divisor);
                if (holds_entry(team, slot))
                    tile[i * PITCH + k] = retired ? entries[0] : multiplier;
                eliminate(entries, multiplier, pivot_row, width);
            }
        }
    }
    EACH_SLOT(slot)
        if (holds_entry(team, slot)) order[rows->tags[slot]] = entry_number(team, slot);
}

FUNCTION void store_factors(const Job *job, Problem problem, const Team *team,
                            const Factors *factors, LOCAL scalar *tiles)
{
    scalar entries[SLOTS][N];
    EACH_SLOT(slot)
        FOR_UNROLLED(int j = 0; j < N; j++)
            entries[slot][j] = factors->tile[factors->start[slot] + j];
    TEAM_BARRIER();
    EACH_SLOT(slot) {
        if (!holds_entry(team, slot)) continue;
        const int i = entry_number(team, slot);
        FOR_UNROLLED(int j = 0; j < N; j++) factors->tile[i * PITCH + j] = entries[slot][j];
        if (problem.wanted) job->order[problem.matrix * N + i] = factors->source[slot];
    }
    BARRIER();
    write_packed(job, tiles);
}

// For gradients/, which takes the tiles as they are.
FUNCTION void keep_factors(Job job, Problem problem, const Team *team, const Factors *factors,
                           const LOCAL scalar *tiles, GLOBAL scalar *lu)
{
    EACH_SLOT(slot)
        if (problem.wanted && holds_entry(team, slot))
            job.order[problem.matrix * N + entry_number(team, slot)] = factors->source[slot];
    job.out = lu;
    BARRIER();
    write_packed(&job, tiles);
}

#if KEEPS
#define OWN_PARAMETERS ARRAY(scalar, lu),
#else
#define OWN_PARAMETERS
#endif

#if OPERATION != GRADIENT
TEAM_KERNEL by_rows(OWN_PARAMETERS JOB_PARAMETERS)
{
    SHARED scalar tiles[TEAMS * TILE];
    SHARED scalar mailboxes[MAILBOXES] ALIGNED;
    SHARED unsigned char orders[TEAMS][ROUND_UP(N, 4)] ALIGNED;

    const Job job = JOB_ARGUMENTS;
    const uint team_number = (uint)local_id(0) / TEAM;
    const Problem problem = find_problem(&job, group_id(0) * TEAMS + team_number);
    Team team = join_team(mailboxes);
    LOCAL scalar *tile = tiles + team_number * TILE;

#if PACKED
    read_packed(&job, tiles);
#else
    read_strided(&job, problem, &team, tile);
#endif
    BARRIER();

#if OPERATION == SUBSTITUTE
    const real norm = 0;
#else
    Rows rows;
    take_rows(&rows, &team, tile);
    const real norm = team_largest(&team, column_norm(&team, tile));
    TEAM_BARRIER();
#endif

#if OPERATION == INVERT
    const uint flags =
        with_overflow(team_union(&team, invert(&team, &rows, tile, orders[team_number], norm)));
    TEAM_BARRIER();
    const real inverse_norm = team_largest(&team, column_norm(&team, tile));
    if (problem.wanted && team.lane == 0) report(&job, problem.number, flags, norm * inverse_norm);
    TEAM_BARRIER();
    if (flags & NO_ANSWER)
        FOR_ROLLED(int i = team.lane; i < N * PITCH; i += TEAM) tile[i] = no_answer();
    BARRIER();
    write_packed(&job, tiles);
#else
    Factors factors;
    factors.tile = tile;
    factors.order = orders[team_number];
#if OPERATION != SUBSTITUTE
    factor(&team, &rows, tile, factors.order);
    TEAM_BARRIER();
#endif
    EACH_SLOT(slot) {
        const int i = nearest_entry(&team, slot);
        factors.start[slot] = row_start(&factors, i);
        factors.diagonal[slot] = tile[factors.start[slot] + i];
        factors.source[slot] =
            OPERATION == SUBSTITUTE ? job.order[problem.matrix * N + i] : factors.order[i];
    }
#if KEEPS
    keep_factors(job, problem, &team, &factors, tiles, lu + lu_offset);
#endif
    conclude(&job, problem, &team, &factors, norm);
    if (STORES_FACTORS) store_factors(&job, problem, &team, &factors, tiles);
#endif
}
#endif
