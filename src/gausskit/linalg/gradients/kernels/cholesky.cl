// The gradient of a matrix, from its Cholesky factor L and the factor's gradient G: the elimination
// run backwards (Smith, "Differentiation of the Cholesky algorithm", 1995). T is Hermitian, and
// twice the gradient. With d = L[k][k], and l, g and t the columns k below the diagonal,
//
//   t = (g - T l) / d        T[k][k] = (G[k][k] - t' l) / d
//
// Each lane of a team holds rows of T in registers. A tile holds L, and in its other triangle G,
// turned by half a circle. There t takes the place of g, on its way to the lane that has row k.
//
// L is the job's `a` and G its `b`. Both are packed, and an upper factor is given transposed.
//
// Defines: those of team.cl, with N and TEAM; L_TRANSPOSED and G_TRANSPOSED if column-major.

#define TRIANGLE 0
#define LONGEST_MESSAGE 1

#include "../../blas/batched/kernels/job.cl"
#include "../../blas/batched/kernels/team.cl"
#include "../../blas/batched/kernels/tiles.cl"
#include "../../kernels/reciprocal.cl"

// The bits of `options`.
#define MIRRORED 1      // Both triangles share the gradient. Otherwise the lower one has it.
#define COLUMN_MAJOR 2  // of the result

#define PLACE(row, column, transposed) \
    ((transposed) ? (column) * PITCH + (row) : (row) * PITCH + (column))
#define L_AT(i, j) PLACE(i, j, L_TRANSPOSED)
// Given in different orders, the two triangles fit together as they are.
#define IS_TURNED (L_TRANSPOSED == G_TRANSPOSED)
#define G_AT(i, j) \
    (IS_TURNED ? PLACE(N - 1 - (i), N - 1 - (j), G_TRANSPOSED) : PLACE(i, j, G_TRANSPOSED))

// What the tiles keep for element start + item of the group.
FUNCTION scalar fetch(const Job *job, uint start, uint item)
{
    const uint line = quotient(start, item, N), matrix = quotient(start, item, N * N);
    const int element = start + item, row = line - matrix * N, column = element - line * N;
    const int turned = (2 * matrix + 1) * (N * N) - 1 - element;
    const bool is_factor = L_TRANSPOSED ? row <= column : row >= column;
    const GLOBAL scalar *const low = job->a + group_id(0) * ELEMENTS;
    const GLOBAL scalar *const given = job->b + group_id(0) * ELEMENTS;
    return *(is_factor ? low + element : given + (IS_TURNED ? turned : element));
}

FUNCTION void read_triangles(const Job *job, LOCAL scalar *tiles)
{
    const int item = (uint)local_id(0) % GROUP_X, count = element_count(job);
    if (count < ELEMENTS) {
        FOR_ROLLED(int start = 0; start + item < ELEMENTS; start += GROUP_X)
            tiles[tile_address(start, item)] =
                start + item < count ? fetch(job, start, item) : from_real(1);
        return;
    }
    scalar values[ROUNDS];
    EACH_OWN_ROUND(round, item) values[round] = fetch(job, round * GROUP_X, item);
    EACH_OWN_ROUND(round, item) tiles[tile_address(round * GROUP_X, item)] = values[round];
}

// The conjugate. Intel's compiler for CPUs loses a negated value at a barrier, so no row holds one.
FUNCTION scalar mirror_image(scalar value)
{
#if IS_COMPLEX
    value.y = 0 - value.y;
#endif
    return value;
}

// Step k. `corners` has G's diagonal by slot, and the tile has the reciprocals of L's.
FUNCTION void restore(Team *team, scalar rows[SLOTS][N], const real *corners, LOCAL scalar *tile,
                      const int k)
{
    const int own = k / TEAM, first = (k + 1) / TEAM;
    const real inverse = real_part(tile[L_AT(k, k)]);
    bool is_below[SLOTS];
    EACH_BETWEEN(slot, first, SLOTS, SLOTS) {
        const int i = entry_number(team, slot);
        is_below[slot] = (slot > own || i > k) && holds_entry(team, slot);
        rows[slot][k] = is_below[slot] ? tile[G_AT(i, k)] : from_real(0);
    }
    EACH_BETWEEN(j, k + 1, N, N) {
        const scalar entry = tile[L_AT(j, k)];
        EACH_BETWEEN(slot, first, SLOTS, SLOTS)
            rows[slot][k] = minus_product(rows[slot][k], entry, rows[slot][j]);
    }
    real product = 0;
    EACH_BETWEEN(slot, first, SLOTS, SLOTS) {
        const int i = entry_number(team, slot);
        rows[slot][k] = scale(rows[slot][k], inverse);
        if (!is_below[slot]) continue;
        product += real_part(multiply(conjugate(rows[slot][k]), tile[L_AT(i, k)]));
        tile[G_AT(i, k)] = rows[slot][k];
    }
    product = team_sum(team, product);
    TEAM_BARRIER();
    if (team->lane == k % TEAM) {
        rows[own][k] = from_real((corners[own] - product) * inverse);
        EACH_BETWEEN(j, k + 1, N, N) rows[own][j] = mirror_image(tile[G_AT(j, k)]);
    }
}

TEAM_KERNEL pull_back(JOB_PARAMETERS)
{
    SHARED scalar tiles[TEAMS * TILE];
    SHARED scalar mailboxes[MAILBOXES] ALIGNED;

    const Job job = JOB_ARGUMENTS;
    const uint team_number = (uint)local_id(0) / TEAM;
    const Problem problem = find_problem(&job, group_id(0) * TEAMS + team_number);
    Team team = join_team(mailboxes);
    LOCAL scalar *tile = tiles + team_number * TILE;

    real corners[SLOTS];
    EACH_SLOT(slot)
        corners[slot] =
            real_part(job.b[problem.matrix * (N * N) + nearest_entry(&team, slot) * (N + 1)]);
    read_triangles(&job, tiles);
    BARRIER();
    EACH_SLOT(slot) {
        const int at = entry_number(&team, slot) * (PITCH + 1);
        if (holds_entry(&team, slot)) tile[at] = inverse_of(from_real(real_part(tile[at])));
    }
    TEAM_BARRIER();

    scalar rows[SLOTS][N] = {0};
    FOR_UNROLLED(int k = N - 1; k >= 0; k--) restore(&team, rows, corners, tile, k);
    TEAM_BARRIER();

    // A row of T, conjugated, is also its column.
    const bool is_mirrored = job.options & MIRRORED, by_columns = job.options & COLUMN_MAJOR;
    EACH_SLOT(slot) {
        const int i = entry_number(&team, slot);
        if (!holds_entry(&team, slot)) continue;
        FOR_UNROLLED(int j = 0; j < N; j++) {
            const scalar entry = by_columns ? conjugate(rows[slot][j]) : rows[slot][j];
            tile[i * PITCH + j] = is_mirrored || i == j   ? scale(entry, (real)0.5f)
                                  : (j < i) != by_columns ? entry
                                                          : from_real(0);
        }
    }
    BARRIER();
    write_packed(&job, tiles);
}
