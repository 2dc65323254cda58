// Cholesky for matrices too large for rows.cl: one group holds one lower triangle in its registers.
//
// elimination.cl factors or inverts it. conclude.cl solves with the factor, or with a given
// triangle, where it lies.
//
// Defines: OPERATION, N, SHUFFLES, COLUMNS, GIVEN, SIDE and the rest of those of the included
// files; WRITES_UPPER to store a factor's transpose.

// Vectors belong to a team. With shuffles each warp is one, and only the first one's work counts.
#define TEAM (SHUFFLES ? 32 : GROUP_X)
#define LONGEST_MESSAGE (COLUMNS + 1)
#define EXTRA 0
#define INVERTS (OPERATION == INVERT)

#include "../../blas/batched/kernels/job.cl"
#include "../../blas/batched/kernels/team.cl"
#include "elimination.cl"

#define DOWN SIDE
#define ACROSS SIDE
#define WIDTH STAGES
#define PITCH (PADDED | 1)

typedef struct {
    Tile tile;
    int down, across;
    LOCAL scalar *panel;
    scalar diagonal[SLOTS];
    real roots[SLOTS];
} Factors;

FUNCTION scalar tile_entry(const Factors *own, const int r, const int c)
{
    return own->tile.entries[r][c];
}

#include "conclude.cl"

// Whether an entry of the tile lies in the matrix, on or below its diagonal.
FUNCTION bool is_entry(const Tile *tile, const int r, const int c)
{
    return ((r + 1) * SIDE <= N || row_number(tile, r) < N)
           && (c < r || tile->across <= tile->down);
}

// The 1-norm of the Hermitian matrix in the tiles, with its rows and columns scaled by `scales`.
FUNCTION real scaled_norm(Team *team, Factors *own, const LOCAL real *scales)
{
    const Tile *tile = &own->tile;
    real by_row[STAGES] = {0}, by_column[STAGES] = {0};
    EACH_ENTRY(r, c)
    {
        const real size = is_entry(tile, r, c) ? plus_weight(0, tile->entries[r][c]) : 0;
        by_row[r] = fma(size, scales[column_number(tile, c)], by_row[r]);
        if (c < r || tile->across < tile->down)
            by_column[c] = fma(size, scales[row_number(tile, r)], by_column[c]);
    }
    LOCAL real *sums = (LOCAL real *)own->panel;
    EACH_ROW(r) sums[tile->across * PITCH + row_number(tile, r)] = by_row[r];
    BARRIER();
    EACH_COLUMN(c) sums[tile->down * PITCH + column_number(tile, c)] += by_column[c];
    BARRIER();
    real largest = 0;
    if (local_id(0) < TEAM)
        EACH_SLOT(slot) {
            real sum = 0;
            FOR_UNROLLED(int line = 0; line < SIDE; line++)
                sum += sums[line * PITCH + nearest_entry(team, slot)];
            largest = LARGER(largest, sum * scales[nearest_entry(team, slot)]);
        }
    BARRIER();
    return team_largest(team, largest);
}

// The other triangle gets an inverse's mirror image, or a factor's zeros.
FUNCTION void store(const Job *job, Problem problem, const Tile *tile, bool is_spoilt)
{
    GLOBAL scalar *out = job->out + problem.matrix * (N * N);
    const int down = WRITES_UPPER ? 1 : N, across = WRITES_UPPER ? N : 1;
    EACH_ROW(r)
        EACH_COLUMN(c) {
            const int i = row_number(tile, r), j = column_number(tile, c);
            const bool is_own = c <= r && is_entry(tile, r, c);
            scalar value = is_own ? tile->entries[r][c] : from_real(0);
            if (INVERTS)
                value = subtract(from_real(0), i == j ? from_real(real_part(value)) : value);
            if (is_spoilt) value = no_answer();
            if (INVERTS && is_own && i != j) out[j * down + i * across] = conjugate(value);
            if (INVERTS ? is_own : i < N && j < N) out[i * down + j * across] = value;
        }
}

TEAM_KERNEL by_grid(JOB_PARAMETERS)
{
    SHARED Board board;
    SHARED scalar panel[SIDE * PITCH > SWEEP_SCALARS ? SIDE * PITCH : SWEEP_SCALARS];
    SHARED real scales[2][PADDED];
    SHARED scalar mailboxes[MAILBOXES] ALIGNED;

    const Job job = JOB_ARGUMENTS;
    Problem problem = find_problem(&job, group_id(0));
    problem.wanted = local_id(0) < TEAM;
    Team team = join_team(mailboxes);
    send_for_sides(&job, problem, &team);
    Factors own;
    own.panel = panel;
    Tile *tile = &own.tile;
    take_place(tile);
    own.down = tile->down;
    own.across = tile->across;

    const GLOBAL scalar *matrix = job.a + problem.matrix * a_step;
    const GLOBAL scalar *corner = matrix + tile->down * a_down + tile->across * a_across;
    EACH_ENTRY(r, c)
    tile->entries[r][c] =
        is_entry(tile, r, c) ? corner[r * SIDE * a_down + c * SIDE * a_across] : from_real(0);

    real norm = 0;
#if GIVEN
    EACH_SLOT(slot) own.diagonal[slot] = matrix[nearest_entry(&team, slot) * (a_down + a_across)];
#else
    for (int i = local_id(0); i < PADDED; i += GROUP_X) {
        const real entry = i < N ? real_part(matrix[i * (a_down + a_across)]) : 1;
        scales[0][i] = unit_scale(entry);
        scales[1][i] = entry * scales[0][i];
    }
    if (IS_COMPLEX && tile->down == tile->across)
        EACH_ROW(r) tile->entries[r][r] = from_real(real_part(tile->entries[r][r]));
    BARRIER();
    norm = scaled_norm(&team, &own, scales[0]);
    eliminate_all(tile, &board);
    EACH_SLOT(slot) {
        own.diagonal[slot] = from_real(board.roots[nearest_entry(&team, slot)].value);
        own.roots[slot] = scales[1][nearest_entry(&team, slot)];
    }
#endif

    const bool has_failed = !GIVEN && isnan(board.roots[N - 1].value);
#if INVERTS
    invert_all(tile, &board);
    const real weights = norm * scaled_norm(&team, &own, scales[1]);
    give_verdict(&job, problem, &team, has_failed * NOT_POSITIVE, weights);
    store(&job, problem, tile, has_failed);
#else
    // Without an estimate a failed factor stays as it is, to show where it broke down.
    if (OPERATION == FACTOR && !GIVEN) store(&job, problem, tile, has_failed && estimates(&job));
    conclude(&job, problem, &team, &own, norm);
#endif
}
