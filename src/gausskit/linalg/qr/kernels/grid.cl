// Very tall least squares, by the method of fits.cl: a group has a problem, with a block of its rows
// in registers and the triangle in local memory.
//
// A team of TEAM lanes shares each column, ROWS to a lane. The columns are dealt to the teams
// cyclically, so a vector that is read once serves several, and all teams have work to the end. For
// each reflection its column's team posts the vector, in a mailbox whose two halves take turns.
// Every team then finds the norm for itself, beside its own products, and so none waits for it.
//
// Defines: TEAM, SHUFFLES and RESIDENT, for team.cl; N, ROWS and the others of fits.cl.

#define ITEMS COLUMNS
#define VOTERS TEAM
#define LONGEST_MESSAGE 1

#include "fits.cl"

#include "../../blas/batched/kernels/team.cl"
#include "triangle.cl"

#define WIDTH CEILING(COLUMNS, TEAMS)
// The short round of the deal comes first, and so is soonest done with.
#define SKIPPED (WIDTH * TEAMS - COLUMNS)
#define EACH_COLUMN(c, from) EACH_BETWEEN(c, from, WIDTH, WIDTH)

typedef struct {
    scalar entries[WIDTH][ROWS];
    uint peaks[WIDTH];
    real left[WIDTH];
} Block;

// Negative for one that was skipped.
FUNCTION int column_of(const int c)
{
    return c * TEAMS + (int)((uint)local_id(0) / TEAM) - SKIPPED;
}

FUNCTION scalar team_total(Team *team, scalar value)
{
#if IS_COMPLEX
    const real re = team_sum(team, value.x);
    return make_scalar(re, team_sum(team, value.y));
#else
    return team_sum(team, value);
#endif
}

// A column whose peak has risen shrinks its part of the triangle to match.
FUNCTION void read_block(const Fits *fits, const Piece *piece, Team *team, Block *block,
                         LOCAL scalar *triangle, int top)
{
    const int rows = piece->rows - top - team->lane;
    EACH_COLUMN(c, 0) {
        const int column = max(column_of(c), 0);
        const index_t down = down_of(fits, column);
        const GLOBAL scalar *entry = top_of(fits, piece, column) + (top + team->lane) * down;
        EACH_ROW(i) {
            block->entries[c][i] = i * TEAM < rows ? *entry : from_real(0);
            entry += TEAM * down;
        }
    }
    EACH_COLUMN(c, 0) {
        const int column = column_of(c), before = exponent_of(block->peaks[c]);
        EACH_ROW(i) block->peaks[c] = max(block->peaks[c], peak_of(block->entries[c][i]));
        block->peaks[c] = team_max(team, block->peaks[c]);
        const int exponent = exponent_of(block->peaks[c]);
        if (top && exponent > before) {
            const real shrink = power_of_two(before) * power_of_two(-exponent);
            LOCAL scalar *own = triangle + START_OF(column);
            FOR_ROLLED(int i = team->lane; i <= min(column, N); i += TEAM)
                own[i] = scale(own[i], shrink);
            block->left[c] *= shrink * shrink;
        }
        EACH_ROW(i) block->entries[c][i] = scale(block->entries[c][i], power_of_two(-exponent));
    }
}

// Reflection j, whose column is number `stage` of its team's. Finished columns become rubbish.
FUNCTION void reflect(Team *team, Block *block, LOCAL scalar *triangle, LOCAL packet *posted,
                      const int stage, int j)
{
    if (column_of(stage) == j) STORE_PACKETS(LOCAL, posted, block->entries[stage], ROWS);
    // Row j is read before the barrier, and written after it.
    LOCAL scalar *diagonal = triangle + j * (j + 3) / 2;
    const real pivot = real_part(*diagonal);
    scalar olds[WIDTH], vector[ROWS];
    EACH_COLUMN(c, stage)
        olds[c] =
            c > stage || column_of(c) > j ? triangle[START_OF(column_of(c)) + j] : from_real(0);
    BARRIER();

    // The vector is (pivot + norm, block). Row j is then negated, to keep R[j][j] positive.
    LOAD_PACKETS(vector, LOCAL, posted, ROWS);
    const real sum = fma(pivot, pivot, team_sum(team, squares(vector)));
    scalar dots[WIDTH];
    EACH_COLUMN(c, stage) {
        scalar sums[2] = {from_real(0), from_real(0)};
        EACH_ROW(i) sums[i % 2] = plus_inner(sums[i % 2], vector[i], block->entries[c][i]);
        dots[c] = team_total(team, add(sums[0], sums[1]));
    }
    const bool reflects = sum >= NEGLIGIBLE;
    const real inverse = reflects ? moderate_inverse_root(sum) : 0, rough = sum * inverse;
    const real norm = fma(fma(-rough, rough, sum), inverse / 2, rough);
    const real kept = reflects ? pivot * inverse : 1;
    const real gain = reflects ? moderate_inverse(pivot + norm) : 0;
    if (reflects && local_id(0) == 0) *diagonal = from_real(norm);
    EACH_COLUMN(c, stage) {
        const scalar now = add(scale(olds[c], kept), scale(dots[c], inverse));
        const scalar amount = scale(add(olds[c], now), gain);
        if (team->lane == 0 && (c > stage || column_of(c) > j))
            triangle[START_OF(column_of(c)) + j] = now;
        EACH_ROW(i) block->entries[c][i] = minus_product(block->entries[c][i], vector[i], amount);
    }
}

TEAM_KERNEL by_grid(FIT_PARAMETERS)
{
    SHARED scalar triangle[START_OF(COLUMNS)];
    SHARED packet vectors[2][TEAM][POSTED];
    SHARED scalar mailboxes[MAILBOXES] ALIGNED;
    SHARED Notes notes;
    const Fits fits = FIT_ARGUMENTS;
    const Piece piece = find_piece(&fits, group_id(0));
    Team team = join_team(mailboxes);
    const int item = local_id(0);

    for (int i = item; i < START_OF(COLUMNS); i += GROUP_X) triangle[i] = from_real(0);
    Block block;
    EACH_COLUMN(c, 0) block.left[c] = block.peaks[c] = 0;
    FOR_ROLLED(int top = 0; top < piece.rows; top += TEAM * ROWS) {
        read_block(&fits, &piece, &team, &block, triangle, top);
        BARRIER();
        EACH_COLUMN(stage, 0) {
            const int start = stage * TEAMS - SKIPPED;
            FOR_ROLLED(int j = max(start, 0); j < min(start + TEAMS, N); j++)
                reflect(&team, &block, triangle, vectors[j & 1][team.lane], stage, j);
        }
        EACH_COLUMN(c, (N + SKIPPED) / TEAMS) block.left[c] += squares(block.entries[c]);
        BARRIER();
    }

    EACH_COLUMN(c, 0) {
        const real left = c < (N + SKIPPED) / TEAMS ? 0 : team_sum(&team, block.left[c]);
        if (team.lane || column_of(c) < 0) continue;
        notes.peaks[column_of(c)] = block.peaks[c];
        notes.lengths[column_of(c)] = left;
    }
    BARRIER();
    const bool works = item < COLUMNS;
    finish(&fits, &piece, triangle, &notes, works ? item : -1, works ? notes.peaks[item] : 0,
           works ? notes.lengths[item] : 0);
}
