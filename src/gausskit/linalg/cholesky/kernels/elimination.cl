// Cholesky of a lower triangle of order N that a group holds in its registers.
//
// The work-items form a square of SIDE by SIDE, over which the matrix is dealt cyclically both
// ways, so each holds a triangular tile of STAGES rows. EXTRA more rows of tiles hold a panel below
// the matrix, which the same steps divide by the factor's adjoint. A step has one barrier: the
// owners of the pivot's column publish it, and everybody updates. Finished columns stay undivided
// until the end.
//
// An inverse takes two more passes of the same kind, in LAPACK's order. W = inv(L) is made from its
// last column back, and then its rows add up to W' W. Made along with L, it would be as accurate,
// but A W' W would be much further from the identity.
//
// Defines: N, SIDE, EXTRA, and TRANSPOSED if neighbours should hold a column, not a row.

#include "../../kernels/reciprocal.cl"
#include "root.cl"

#define STAGES ((N + SIDE - 1) / SIDE)
#define HEIGHT (STAGES + EXTRA)
// A work-item's part of a column, in an odd number of packets to spread parts over the banks.
#define PART (((HEIGHT + PACKET - 1) / PACKET | 1) * PACKET)
// Two steps at a time hide some of a reciprocal's wait, where that is long and the code short.
#if HAS_SHUFFLES && IS_DOUBLE && !IS_COMPLEX && !EXTRA && STAGES <= 8
#define FOR_STEPS _Pragma("unroll 2") for
#else
#define FOR_STEPS FOR_ROLLED
#endif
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
    // A warp is 4 by 8, and lanes pair up both ways: paired lanes read local memory twice as fast.
    const uint warp = item / 32, far = warp % (SIDE / 4) * 4 + (item >> 3 & 2) + (item & 1);
    const uint near = warp / (SIDE / 4) * 8 + (item >> 1 & 7);
    tile->down = TRANSPOSED ? near : far;
    tile->across = TRANSPOSED ? far : near;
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
    if (tile->across != step) return;
    scalar values[PART] = {0};
    EACH_ROW(r)
        if (r >= stage) values[r] = tile->entries[r][stage];
    FOR_UNROLLED(int i = 0; i < PART / PACKET; i++)
        if (i >= stage / PACKET && i * PACKET < HEIGHT)
            ((LOCAL packet *)column[tile->down])[i] = pack(values + i * PACKET);
}

// Whether a pivot is positive, and both it and its reciprocal are normal numbers.
FUNCTION bool is_moderate(real pivot)
{
#if IS_DOUBLE
    return (uint)(as_ulong(pivot) >> 32) - 0x00100000u < 0x7fb00000u;
#else
    return as_uint(pivot) - 0x00800000u < 0x7d800000u;
#endif
}

// The pivot is in row and column `step` of the tiles' `stage`.
FUNCTION void eliminate(Tile *tile, LOCAL Board *board, const int stage, int step)
{
    LOCAL scalar (*column)[PART] = board->columns[step % 2];
    publish(tile, column, stage, step);
    BARRIER();

    const real pivot = real_part(column[step][stage]);
    scalar left[PART], top[PART];
    read_part(left, column[tile->down], stage, HEIGHT);
    read_part(top, column[tile->across], stage, STAGES);
    if (tile->down <= step) left[stage] = from_real(0);
    if (tile->across <= step) top[stage] = from_real(0);
    if (local_id(0) == 0) board->roots[stage * SIDE + step].value = pivot;

    real inverse = real_part(fast_inverse(from_real(pivot), true));
    if (!is_moderate(pivot)) {
        // Twice by the root's inverse, which is in range, or NaN after a breakdown.
        inverse = root_of(pivot).inverse;
        EACH_COLUMN(c)
            if (c >= stage) top[c] = scale(top[c], inverse);
    }
    EACH_COLUMN(c)
        if (c >= stage) top[c] = conjugate(scale(top[c], inverse));
    EACH_ENTRY(r, c)
    if (c >= stage) tile->entries[r][c] = minus_product(tile->entries[r][c], left[r], top[c]);
}

// Entries above the diagonal are never used, and end as rubbish.
FUNCTION void eliminate_all(Tile *tile, LOCAL Board *board)
{
    EACH_COLUMN(stage) {
        const int steps = min(SIDE, N - stage * SIDE);
        FOR_STEPS(int step = 0; step < steps; step++) eliminate(tile, board, stage, step);
    }
    BARRIER();
    for (int k = local_id(0); k < N; k += SIDE * SIDE)
        board->roots[k] = root_of(board->roots[k].value);
    BARRIER();
    EACH_COLUMN(c) {
        const Root root = board->roots[min(column_number(tile, c), N - 1)];
        EACH_ROW(r)
            if (r >= c) tile->entries[r][c] = scale(tile->entries[r][c], root.inverse);
        if (tile->down == tile->across) tile->entries[c][c] = from_real(root.value);
    }
}

// With `is_product`, row k of W gives way to its share of -W' W. Otherwise column k of W is
// finished, and row k of L gives way to that column's share of the earlier ones.
FUNCTION void invert_step(Tile *tile, LOCAL Board *board, const int stage, int step,
                          const bool is_product)
{
    // Row k up to the diagonal, as a column, and column k from there on.
    LOCAL scalar (*line)[PART] = board->columns[step % 2];
    if (tile->down == step)
        EACH_COLUMN(c)
            if (c < stage || (c == stage && tile->across <= step)) {
                line[tile->across][c] = conjugate(tile->entries[stage][c]);
                tile->entries[stage][c] = from_real(0);
            }
    if (!is_product && tile->across == step)
        EACH_ROW(r)
            if (r > stage || (r == stage && tile->down > step)) {
                line[tile->down][r] = tile->entries[r][stage];
                tile->entries[r][stage] = from_real(0);
            }
    BARRIER();

    const int first = is_product ? 0 : stage, end = is_product ? stage + 1 : STAGES;
    scalar left[PART], top[PART];
    read_part(left, line[tile->down], first, end);
    read_part(top, line[tile->across], 0, stage + 1);
    if (tile->across > step) top[stage] = from_real(0);
    if (is_product ? tile->down > step : tile->down < step) left[stage] = from_real(0);
    if (!is_product) {
        if (tile->down == step) left[stage] = from_real(1);
        if (tile->across == step) top[stage] = from_real(-1);
        const real inverse = board->roots[stage * SIDE + step].inverse;
        EACH_ROW(r)
            if (r >= stage) left[r] = scale(left[r], inverse);
    }
    EACH_ENTRY(r, c)
    if (first <= r && r < end && c <= stage)
        tile->entries[r][c] = minus_product(tile->entries[r][c], left[r], conjugate(top[c]));
}

// From L to the negative of the matrix's inverse.
FUNCTION void invert_all(Tile *tile, LOCAL Board *board)
{
    FOR_UNROLLED(int stage = STAGES - 1; stage >= 0; stage--)
        FOR_ROLLED(int step = min(SIDE, N - stage * SIDE) - 1; step >= 0; step--)
            invert_step(tile, board, stage, step, false);
    BARRIER();
    EACH_COLUMN(stage)
        FOR_ROLLED(int step = 0; step < min(SIDE, N - stage * SIDE); step++)
            invert_step(tile, board, stage, step, true);
}
