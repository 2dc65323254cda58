// Cholesky for the smallest matrices: each lane of a team holds rows of the lower triangle.
//
// A group copies its matrices into local memory with coalesced reads, and each team takes one. With
// no pivots to find, every step is unrolled, and a row needs registers only up to the diagonal. A
// step puts a finished column of L in the tile, where all lanes read it to update their rows, and
// where conclude.cl finds it later. An inverse is W' W, with W = inv(L) made in the order that
// elimination.cl explains. A given triangle goes from the tile straight to conclude.cl.
//
// Defines: OPERATION, N, TEAM, COLUMNS, GIVEN, TRIANGLE and the rest of those of the included
// files; PACKED if the matrices lie one after another, and TRANSPOSED if they are then
// column-major; WRITES_UPPER to store a factor's transpose.

#define LONGEST_MESSAGE (SLOTS > COLUMNS + 1 ? SLOTS : COLUMNS + 1)

#include "../../blas/batched/kernels/job.cl"
#include "../../blas/batched/kernels/team.cl"
#include "../../blas/batched/kernels/tiles.cl"
#include "root.cl"

// Where the tile holds an entry of the input, and one of the result.
#define READ(i, j) (TRANSPOSED ? (j) * PITCH + (i) : (i) * PITCH + (j))
#define AT(i, j) ((GIVEN ? TRANSPOSED : WRITES_UPPER) ? (j) * PITCH + (i) : (i) * PITCH + (j))
// The columns in which some lane's row of that slot has entries.
#define REACH(slot) (((slot) + 1) * TEAM < N ? ((slot) + 1) * TEAM : N)

typedef struct {
    LOCAL scalar *tile;
    scalar diagonal[SLOTS];
    real roots[SLOTS];
} Factors;

FUNCTION scalar line_entry(const Team *team, const Factors *factors, int slot, int k,
                           bool transposed)
{
    const int i = nearest_entry(team, slot);
    return factors->tile[transposed ? AT(k, i) : AT(i, k)];
}

#include "../../kernels/reciprocal.cl"
#include "conclude.cl"

// The 1-norm of the Hermitian matrix in the tile, with its rows and columns scaled by `scales`.
FUNCTION real scaled_norm(Team *team, const LOCAL scalar *tile, const real *scales,
                          const bool is_input)
{
    real sums[SLOTS] = {0};
    FOR_UNROLLED(int owner = 0; owner < VOTERS; owner++) {
        scalar theirs[SLOTS];
        EACH_SLOT(slot) theirs[slot] = from_real(scales[slot]);
        team_broadcast(team, theirs, SLOTS, owner);
        EACH_SLOT(other)
            EACH_SLOT(slot) {
                const int i = nearest_entry(team, slot), j = other * TEAM + owner;
                if (j >= N) continue;
                const bool is_below = other < slot || (other == slot && j <= i);
                const scalar entry = tile[!is_input  ? AT(i, j)
                                          : is_below ? READ(i, j)
                                                     : READ(j, i)];
                sums[slot] = plus_weight(sums[slot], scale(entry, real_part(theirs[other])));
            }
    }
    real largest = 0;
    EACH_SLOT(slot) largest = LARGER(largest, sums[slot] * scales[slot]);
    return team_largest(team, largest);
}

// Step k. Returns its pivot's root.
FUNCTION real eliminate(Team *team, scalar rows[SLOTS][N], LOCAL scalar *tile, const int k)
{
    const int own = k / TEAM;
    const bool has_pivot = team->lane == k % TEAM;
    scalar pivot = rows[own][k], column[SLOTS];
    team_broadcast(team, &pivot, 1, k % TEAM);
    const Root root = root_of(real_part(pivot));

    EACH_SLOT(slot) {
        const int i = entry_number(team, slot);
        const bool is_below = slot > own || (slot == own && i > k);
        column[slot] = is_below ? scale(rows[slot][k], root.inverse) : from_real(0);
        const scalar stored = slot == own && has_pivot ? from_real(root.value) : column[slot];
        // A factor's other triangle gets its zeros here.
        const bool is_kept = OPERATION == FACTOR || slot >= own;
        if (is_kept && holds_entry(team, slot)) tile[AT(i, k)] = stored;
    }
    TEAM_BARRIER();

    EACH_BETWEEN(j, k + 1, N, N) {
        const scalar other = conjugate(tile[AT(j, k)]);
        EACH_BETWEEN(slot, j / TEAM, SLOTS, SLOTS)
            rows[slot][j] = minus_product(rows[slot][j], column[slot], other);
    }
    return root.value;
}

// AMD's compiler would put off all arithmetic until the whole tile is loaded, and spill a large one.
FUNCTION void end_step(scalar rows[SLOTS][N], const int k)
{
#ifdef __AMDGCN__
    if (N * sizeof(scalar) <= 64) return;
    EACH_SLOT(slot)
        EACH_BETWEEN(j, 0, k + 1, REACH(slot)) __asm__ volatile("" : "+v"(rows[slot][j]));
#endif
}

// From L in the tile to the negative of the matrix's inverse in `rows`.
FUNCTION void invert(const Team *team, scalar rows[SLOTS][N], LOCAL scalar *tile)
{
    EACH_SLOT(slot)
        EACH_BETWEEN(j, 0, REACH(slot), N) rows[slot][j] = from_real(j == entry_number(team, slot));
    FOR_UNROLLED(int k = N - 1; k >= 0; k--) {
        const real inverse = 1 / real_part(tile[AT(k, k)]);
        EACH_BETWEEN(slot, k / TEAM, SLOTS, SLOTS) rows[slot][k] = scale(rows[slot][k], inverse);
        EACH_BETWEEN(j, 0, k, N) {
            const scalar entry = tile[AT(k, j)];
            EACH_BETWEEN(slot, k / TEAM, SLOTS, SLOTS)
                rows[slot][j] = minus_product(rows[slot][j], rows[slot][k], entry);
        }
        end_step(rows, k);
    }
    TEAM_BARRIER();
    EACH_SLOT(slot)
        EACH_BETWEEN(j, 0, REACH(slot), N) {
            if (holds_entry(team, slot)) tile[AT(entry_number(team, slot), j)] = rows[slot][j];
            rows[slot][j] = from_real(0);
        }
    TEAM_BARRIER();
    FOR_UNROLLED(int k = 0; k < N; k++) {
        scalar column[SLOTS];
        EACH_BETWEEN(slot, 0, k / TEAM + 1, SLOTS)
            column[slot] = conjugate(tile[AT(k, nearest_entry(team, slot))]);
        EACH_BETWEEN(j, 0, k + 1, N) {
            const scalar entry = tile[AT(k, j)];
            EACH_BETWEEN(slot, j / TEAM, k / TEAM + 1, SLOTS)
                rows[slot][j] = minus_product(rows[slot][j], column[slot], entry);
        }
        end_step(rows, k);
    }
}

TEAM_KERNEL by_rows(JOB_PARAMETERS)
{
    SHARED scalar tiles[TEAMS * TILE];
    SHARED scalar mailboxes[MAILBOXES] ALIGNED;

    const Job job = JOB_ARGUMENTS;
    const uint team_number = (uint)local_id(0) / TEAM;
    const Problem problem = find_problem(&job, group_id(0) * TEAMS + team_number);
    Team team = join_team(mailboxes);
    Factors factors;
    LOCAL scalar *tile = factors.tile = tiles + team_number * TILE;

#if PACKED
    read_packed(&job, tiles);
#else
    read_strided(&job, problem, &team, tile);
#endif
    BARRIER();

    real norm = 0, last_root = 0;
#if !GIVEN
    scalar rows[SLOTS][N];
    real scales[SLOTS];
    EACH_SLOT(slot) {
        const int i = nearest_entry(&team, slot);
        const real entry = real_part(tile[i * PITCH + i]);
        scales[slot] = unit_scale(entry);
        factors.roots[slot] = entry * scales[slot];
    }
#if IS_COMPLEX
    TEAM_BARRIER();
    EACH_SLOT(slot)
        if (holds_entry(&team, slot)) tile[entry_number(&team, slot) * (PITCH + 1)].y = 0;
    TEAM_BARRIER();
#endif
    norm = scaled_norm(&team, tile, scales, true);
    EACH_SLOT(slot)
        EACH_BETWEEN(j, 0, REACH(slot), N)
            rows[slot][j] = tile[READ(nearest_entry(&team, slot), j)];
    TEAM_BARRIER();
    FOR_UNROLLED(int k = 0; k < N; k++) last_root = eliminate(&team, rows, tile, k);
#endif

#if OPERATION == INVERT
    invert(&team, rows, tile);
    TEAM_BARRIER();
    EACH_SLOT(slot)
        EACH_BETWEEN(j, 0, REACH(slot), N) {
            const int i = entry_number(&team, slot);
            if (!holds_entry(&team, slot) || (j >= slot * TEAM && j > i)) continue;
            // Subtracting from zero leaves no zero negative.
            const scalar entry = subtract(from_real(0), rows[slot][j]);
            tile[AT(j, i)] = conjugate(entry);
            tile[AT(i, j)] = j == i ? from_real(real_part(entry)) : entry;
        }
    TEAM_BARRIER();
    const real weights = norm * scaled_norm(&team, tile, factors.roots, false);
    const uint flags = give_verdict(&job, problem, &team, isnan(last_root) * NOT_POSITIVE, weights);
#else
    EACH_SLOT(slot) factors.diagonal[slot] = tile[nearest_entry(&team, slot) * (PITCH + 1)];
    const uint flags = conclude(&job, problem, &team, &factors, norm);
#endif

#if OPERATION == INVERT || (OPERATION == FACTOR && !GIVEN)
    TEAM_BARRIER();
    // Without an estimate a failed factor stays as it is, to show where it broke down.
    if (flags & NO_ANSWER && (OPERATION == INVERT || estimates(&job)))
        FOR_ROLLED(int i = team.lane; i < N * PITCH; i += TEAM) tile[i] = no_answer();
    BARRIER();
    write_packed(&job, tiles);
#endif
}
