// Cholesky of a lower triangle of order N that a group holds in its registers.
//
// The work-items form a square of SIDE by SIDE, over which the matrix is dealt cyclically both
// ways, so each holds a triangular tile of STAGES rows. EXTRA more rows of tiles hold a panel below
// the matrix, which the same steps divide by the factor's adjoint. A step has one barrier: the
// owners of the pivot's column publish it, and everybody updates. Finished columns stay undivided
// until the end.
//
// With INVERTS a step updates the whole triangle, with the pivot's row as the upper part of its
// column. That is the sweep operator (Goodnight, 1979): the trailing block is Cholesky's, the one
// beside it becomes inv(L), and the leading one gathers -inv(L)' inv(L).
//
// Defines: N, SIDE, EXTRA, INVERTS, and TRANSPOSED if neighbours should hold a column, not a row.

#include "root.cl"

#define STAGES ((N + SIDE - 1) / SIDE)
#define HEIGHT (STAGES + EXTRA)
// A work-item's part of a column, in an odd number of packets to spread parts over the banks.
#define PART (((HEIGHT + PACKET - 1) / PACKET | 1) * PACKET)
#define EACH_ROW(r) FOR_UNROLLED(int r = 0; r < HEIGHT; r++)
#define EACH_COLUMN(c) FOR_UNROLLED(int c = 0; c < STAGES; c++)
#define EACH_ENTRY(r, c) \
    EACH_ROW(r)          \
        EACH_COLUMN(c)   \
            if (c <= r)

typedef struct {
    // Two take turns, so that a quick work-item does not overwrite what a slow one is reading.
    scalar columns[2][SIDE][PART] ALIGNED;
    Root roots[STAGES * SIDE];
} Board;

typedef struct {
    scalar entries[HEIGHT][STAGES];
    int down, across;
} Tile;

FUNCTION void take_place(Tile *tile)
{
    const uint item = (uint)local_id(0) % (SIDE * SIDE);
    tile->down = TRANSPOSED ? item % SIDE : item / SIDE;
    tile->across = TRANSPOSED ? item / SIDE : item % SIDE;
}

FUNCTION int row_number(const Tile *tile, int r) { return r * SIDE + tile->down; }
FUNCTION int column_number(const Tile *tile, int c) { return c * SIDE + tile->across; }

FUNCTION void read_part(scalar *values, const LOCAL scalar *part, const int from, const int to)
{
    FOR_UNROLLED(int i = 0; i < PART / PACKET; i++)
        if (i >= from / PACKET && i * PACKET < to)
            unpack(values + i * PACKET, ((const LOCAL packet *)part)[i]);
}

FUNCTION void publish(Tile *tile, LOCAL scalar (*column)[PART], const int stage, int step)
{
#if INVERTS
    if (tile->across == step)
        EACH_ROW(r)
            if (r > stage || (r == stage && tile->down >= step)) {
                column[tile->down][r] = tile->entries[r][stage];
                tile->entries[r][stage] = from_real(0);
            }
    if (tile->down == step)
        EACH_COLUMN(c)
            if (c < stage || (c == stage && tile->across < step)) {
                column[tile->across][c] = conjugate(tile->entries[stage][c]);
                tile->entries[stage][c] = from_real(0);
            }
#else
    if (tile->across != step) return;
    scalar values[PART] = {0};
    EACH_ROW(r)
        if (r >= stage) values[r] = tile->entries[r][stage];
    FOR_UNROLLED(int i = 0; i < PART / PACKET; i++)
        if (i >= stage / PACKET && i * PACKET < HEIGHT)
            ((LOCAL packet *)column[tile->down])[i] = pack(values + i * PACKET);
#endif
}

// The pivot is in row and column `step` of the tiles' `stage`.
FUNCTION void eliminate(Tile *tile, LOCAL Board *board, const int stage, int step)
{
    LOCAL scalar (*column)[PART] = board->columns[step % 2];
    publish(tile, column, stage, step);
    BARRIER();

    const int first = INVERTS ? 0 : stage;
    const Root root = root_of(real_part(column[step][stage]));
    scalar left[PART], top[PART];
    read_part(left, column[tile->down], first, HEIGHT);
    read_part(top, column[tile->across], first, STAGES);
    if (INVERTS && tile->down == step) left[stage] = from_real(-1);
    if (INVERTS && tile->across == step) top[stage] = from_real(-1);
    if (!INVERTS && tile->down <= step) left[stage] = from_real(0);
    if (!INVERTS && tile->across <= step) top[stage] = from_real(0);
    if (local_id(0) == 0) board->roots[stage * SIDE + step] = root;

    // Twice by the root's inverse, since the pivot's own may be out of range.
    EACH_COLUMN(c)
        if (c >= first) top[c] = conjugate(scale(scale(top[c], root.inverse), root.inverse));
    EACH_ENTRY(r, c)
    if (c >= first) tile->entries[r][c] = minus_product(tile->entries[r][c], left[r], top[c]);
}

// Entries above the diagonal are never used, and end as rubbish.
FUNCTION void eliminate_all(Tile *tile, LOCAL Board *board)
{
    EACH_COLUMN(stage)
        FOR_ROLLED(int step = 0; step < min(SIDE, N - stage * SIDE); step++)
            eliminate(tile, board, stage, step);
    BARRIER();
    if (INVERTS) return;
    EACH_COLUMN(c) {
        const Root root = board->roots[min(column_number(tile, c), N - 1)];
        EACH_ROW(r)
            if (r >= c) tile->entries[r][c] = scale(tile->entries[r][c], root.inverse);
        if (tile->down == tile->across) tile->entries[c][c] = from_real(root.value);
    }
}
