// C -= A B for row-major matrices in double precision, on Hopper's matrix units.
//
// A group's warps stand DOWN by ACROSS on a tile of C. Each holds HEIGHT by WIDTH fragments of
// 16 x 8, which start as C itself. The group walks the inner dimension DEPTH at a time through two
// buffers, fetching the next slice into registers while it multiplies the present one. The buffers'
// pitches put the entries that a warp reads together into different banks.
//
// With `upper_only`, tiles below the diagonal are left as they are.
//
// Groups: (tile column and row within a band, band of tile rows, matrix), so that those which run
// together share their operands in the cache. All sizes are multiples of 16, and rows are aligned.
//
// Defines: DOWN, ACROSS, HEIGHT and WIDTH.

#include "../../../device/kernels/matrix_units.cl"

#define DEPTH 8
#define TILE_ROWS (DOWN * HEIGHT * 16)
#define TILE_COLUMNS (ACROSS * WIDTH * 8)
#define A_FETCHES (TILE_ROWS * DEPTH / PACKET / GROUP_X)
#define B_FETCHES (TILE_COLUMNS * DEPTH / PACKET / GROUP_X)
#define EACH(i, count) FOR_UNROLLED(int i = 0; i < (count); i++)

KERNEL subtract_product(ARRAY(scalar, c), index_t c_pitch, index_t c_stride, ARRAY(const scalar, a),
                        index_t a_pitch, index_t a_stride, ARRAY(const scalar, b), index_t b_pitch,
                        index_t b_stride, index_t rows, index_t columns, index_t inner,
                        index_t upper_only, index_t band)
{
    SHARED scalar a_slice[2][TILE_ROWS][DEPTH + 4] ALIGNED;
    SHARED scalar b_slice[2][DEPTH][TILE_COLUMNS + 2 * PACKET] ALIGNED;
    const uint item = local_id(0), warp = item / LANES, quad = item % LANES / 4, place = item % 4;
    const index_t top = (group_id(1) * band + (uint)group_id(0) % (uint)band) * TILE_ROWS;
    const index_t left = (uint)group_id(0) / (uint)band * TILE_COLUMNS;
    if (top >= rows || (upper_only && left + TILE_COLUMNS <= top)) return;
    const int height = min(rows - top, (index_t)TILE_ROWS);
    const int width = min(columns - left, (index_t)TILE_COLUMNS);
    a += a_offset + group_id(2) * a_stride + top * a_pitch;
    b += b_offset + group_id(2) * b_stride + left;

    // Past an edge the last row or packet is fetched again, and its sums are dropped.
    const int a_row = item / (DEPTH / PACKET), a_column = item % (DEPTH / PACKET) * PACKET;
    const int b_row = item / (TILE_COLUMNS / PACKET);
    const int b_column = item % (TILE_COLUMNS / PACKET) * PACKET;
    const int a_step = TILE_ROWS / A_FETCHES, b_step = DEPTH / B_FETCHES;
    const GLOBAL packet *a_next[A_FETCHES], *b_next[B_FETCHES];
    packet a_fetched[A_FETCHES], b_fetched[B_FETCHES];
    EACH(f, A_FETCHES)
    {
        const int row = min(a_row + f * a_step, height - 1);
        a_fetched[f] = *(a_next[f] = (const GLOBAL packet *)(a + row * a_pitch + a_column));
    }
    EACH(f, B_FETCHES)
    {
        const int row = b_row + f * b_step, column = min(b_column, width - PACKET);
        b_fetched[f] = *(b_next[f] = (const GLOBAL packet *)(b + row * b_pitch + column));
    }

    const int down = warp / ACROSS * HEIGHT * 16, across = warp % ACROSS * WIDTH * 8;
    c += c_offset + group_id(2) * c_stride + (top + down + quad) * c_pitch;
    c += left + across + 2 * place;
    scalar sums[HEIGHT][WIDTH][4] = {0};
    EACH(i, 2 * HEIGHT)
    EACH(j, WIDTH)
    if (down + 8 * i < height && across + 8 * j < width)
        LOAD_PACKETS(sums[i / 2][j] + i % 2 * 2, GLOBAL, c + 8 * (i * c_pitch + j), 2);

    int side = 0;
    FOR_ROLLED(int left_to_do = inner / DEPTH; left_to_do > 0; left_to_do--, side ^= 1) {
        EACH(f, A_FETCHES)
        *(LOCAL packet *)&a_slice[side][a_row + f * a_step][a_column] = a_fetched[f];
        EACH(f, B_FETCHES)
        *(LOCAL packet *)&b_slice[side][b_row + f * b_step][b_column] = b_fetched[f];
        BARRIER();
        if (left_to_do > 1) {
            EACH(f, A_FETCHES) a_fetched[f] = *(a_next[f] += DEPTH / PACKET);
            EACH(f, B_FETCHES) b_fetched[f] = *(b_next[f] += b_pitch * (DEPTH / PACKET));
        }
        scalar from_a[4], from_b[WIDTH][2];
        EACH(j, WIDTH)
        EACH(k, 2) from_b[j][k] = b_slice[side][place + 4 * k][across + 8 * j + quad];
        EACH(i, HEIGHT)
        {
            EACH(k, 4)
            from_a[k] = a_slice[side][down + 16 * i + k % 2 * 8 + quad][place + k / 2 * 4];
            EACH(j, WIDTH) lane_minus_product(sums[i][j], from_a, from_b[j]);
        }
    }

    EACH(i, 2 * HEIGHT)
    EACH(j, WIDTH)
    if (down + 8 * i < height && across + 8 * j < width)
        STORE_PACKETS(GLOBAL, c + 8 * (i * c_pitch + j), sums[i / 2][j] + i % 2 * 2, 2);
}
