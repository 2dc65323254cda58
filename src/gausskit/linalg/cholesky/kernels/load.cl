// Copies one triangle of a Hermitian matrix into the upper one of a padded working matrix, with all
// else that a factorisation starts from. It is read once, along memory, a TILE by TILE at a time.
//
// `a` has that upper triangle, or with `is_conjugated` its conjugate. The padding is the identity,
// and tiles on the diagonal are filled in. `roots` (matrix, n) gets the roots of the diagonal.
// `sums` (matrix, share, column) gets the column sums of the matrix scaled to a unit diagonal, for
// which a tile's rows stand for the columns of its mirror image. The first `probed` columns beyond
// the matrix get the probes and then zeros, and `counters` are cleared.
//
// Groups: (share of the columns, share of the rows, matrix). A share is `height` long, which like
// `size` is a multiple of TILE. Groups below the diagonal have nothing to do.

#include "../../kernels/status.cl"
#include "probes.cl"
#include "root.cl"

#define TILE 32
#define ACROSS (GROUP_X < TILE ? GROUP_X : TILE)
#define DOWN (GROUP_X / ACROSS)
// A work-item's entries of a tile lie so far from its first.
#define FOR_PAIRS(i, j) \
    _Pragma("unroll 8") for (int i = 0; i < TILE; i += DOWN) for (int j = 0; j < TILE; j += ACROSS)
// A tile's lines are its columns, and then its rows.
#define LINES_EACH ((2 * TILE + GROUP_X - 1) / GROUP_X)
#define FOR_LINES(k, line) \
    for (int k = 0, line = local_id(0); k < LINES_EACH && line < 2 * TILE; k++, line += GROUP_X)

typedef struct {
    scalar entries[TILE][TILE + 1];  // as they lie in memory
    real weights[TILE][TILE + 1], scales[2 * TILE], pivots[TILE];
} Tile;

// Of an entry that is scaled, and so at most 1 in any matrix that has a factor.
FUNCTION real modulus(scalar z)
{
    return IS_COMPLEX ? sqrt(real_part(multiply(z, conjugate(z)))) : fabs(real_part(z));
}

FUNCTION int first_row(void) { return (uint)local_id(0) % GROUP_X / ACROSS; }
FUNCTION int first_column(void) { return (uint)local_id(0) % ACROSS; }

// So many of its rows and columns exist.
FUNCTION void read_tile(LOCAL Tile *tile, const GLOBAL scalar *a, index_t down, index_t across,
                        int rows, int columns)
{
    const int row = first_row(), column = first_column();
    a += row * down + column * across;
    FOR_PAIRS(i, j)
        tile->entries[row + i][column + j] =
            i < rows - row && j < columns - column ? a[i * down + j * across] : from_real(0);
}

// Returns whether all of this work-item's entries are finite.
FUNCTION bool write_tile(LOCAL Tile *tile, GLOBAL scalar *work, index_t pitch, bool is_transposed,
                         bool is_conjugated, const bool is_diagonal)
{
    const int row = first_row(), column = first_column();
    work += row * pitch + column;
    bool all_finite = true;
    FOR_PAIRS(down, across) {
        const int i = row + down, j = column + across;
        const bool is_mirrored = is_diagonal && j < i;
        scalar entry = is_transposed != is_mirrored ? tile->entries[j][i] : tile->entries[i][j];
        if (is_conjugated != is_mirrored) entry = conjugate(entry);
        if (is_diagonal && i == j) entry = from_real(tile->pivots[i]);
        work[down * pitch + across] = entry;
        all_finite &= is_finite(entry);
        tile->weights[i][j] = modulus(scale(scale(entry, tile->scales[j]), tile->scales[TILE + i]));
    }
    return all_finite;
}

FUNCTION real line_sum(const LOCAL real *weights, const int step)
{
    real parts[4] = {0};
    FOR_UNROLLED(int i = 0; i < TILE; i++) parts[i % 4] += weights[i * step];
    return parts[0] + parts[1] + (parts[2] + parts[3]);
}

RESIDENT_KERNEL(GROUP_X < 64 ? 1 : 1024 / GROUP_X)
load(ARRAY(const scalar, a), ARRAY(scalar, work), index_t pitch, index_t stride, index_t a_step,
     index_t a_down, index_t a_across, index_t is_conjugated, index_t n, index_t size,
     index_t height, index_t probed, ARRAY(real, roots), ARRAY(real, sums), ARRAY(uint, flags),
     ARRAY(int, counters), index_t counter_count)
{
    SHARED Tile tile;
    const index_t matrix = group_id(2);
    const int first_top = group_id(1) * height, first_left = group_id(0) * height, order = n;
    if (first_left < first_top) return;
    a += a_offset + matrix * a_step;
    work += work_offset + matrix * stride;
    sums += sums_offset + matrix * group_count(1) * n;
    FOR_ROLLED(int i = local_id(0); !first_left && i < counter_count; i += GROUP_X)
        counters[counters_offset + matrix * counter_count + i] = 0;

    const bool is_transposed = max(a_down, -a_down) < max(a_across, -a_across);
    const int bottom = min(first_top + (int)height, (int)size);
    const int right = min(first_left + (int)height, (int)size);
    bool all_finite = true;
    FOR_ROLLED(int top = first_top; top < bottom; top += TILE)
        FOR_ROLLED(int left = max(top, first_left); left < right; left += TILE) {
            real pivots[LINES_EACH], totals[LINES_EACH];
            FOR_LINES(k, line) {
                const int i = line < TILE ? left + line : top + line - TILE;
                pivots[k] = i < order ? real_part(a[i * (a_down + a_across)]) : 1;
            }
            read_tile(&tile, a + top * a_down + left * a_across, is_transposed ? a_across : a_down,
                      is_transposed ? a_down : a_across, order - (is_transposed ? left : top),
                      order - (is_transposed ? top : left));
            FOR_LINES(k, line) {
                tile.scales[line] = unit_scale(pivots[k]);
                if (line < TILE) tile.pivots[line] = pivots[k];
            }
            GLOBAL_BARRIER();

            const int of_columns = group_id(1) * order + left;
            const int of_rows = group_id(0) * order + top - TILE;
            FOR_LINES(k, line) {
                const bool goes_on = line < TILE ? top > first_top && left + line < order
                                                 : left > first_left && left > top;
                totals[k] = goes_on ? sums[(line < TILE ? of_columns : of_rows) + line] : 0;
            }
            GLOBAL scalar *corner = work + top * pitch + left;
            if (left > top) {
                all_finite &= write_tile(&tile, corner, pitch, is_transposed, is_conjugated, false);
            } else {
                all_finite &= write_tile(&tile, corner, pitch, is_transposed, is_conjugated, true);
                FOR_ROLLED(int i = first_row(); i < TILE; i += DOWN)
                    FOR_ROLLED(int j = PROBES + first_column(); j < probed; j += ACROSS)
                        work[(top + i) * pitch + size + j] = from_real(0);
                FOR_ROLLED(int i = top + local_id(0); i < top + TILE; i += GROUP_X) {
                    const real root = sqrt(tile.pivots[i - top]);
                    if (i < order) roots[roots_offset + matrix * n + i] = root;
                    FOR_UNROLLED(int j = 0; j < PROBES; j++)
                        if (probed)
                            work[i * pitch + size + j] = from_real(own_probe(j, i, n) * root);
                }
            }
            BARRIER();

            FOR_LINES(k, line) {
                if (line < TILE && left + line < order)
                    sums[of_columns + line] =
                        totals[k] + line_sum(tile.weights[0] + line, TILE + 1);
                if (line >= TILE && left > top)
                    sums[of_rows + line] = totals[k] + line_sum(tile.weights[line - TILE], 1);
            }
        }
    if (!all_finite) atomic_or(flags + flags_offset + matrix, BAD_INPUT);
}
