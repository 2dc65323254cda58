// WIDTH steps of crout.cl's elimination: first their columns of L, and then their rows of U.
//
// A work-item takes WIDTH entries of an open row from A, and subtracts what the finished factors owe
// them. The group factors that panel. Each work-item then does the same for a later column, in the
// pivot rows, and divides it by the panel's triangle. No row moves in memory. The board's `source`
// keeps the open ones together, so that warps beyond them can rest.
//
// Defines: WIDTH.

// The low bits of a key name the work-item that holds it.
#define HOLDER_BITS 0x1ffu

// Any nonzero beats a zero, which beats a finished row.
FUNCTION uint key_of(scalar value, bool is_open, uint item)
{
#if IS_DOUBLE
    const uint bits = (uint)(as_ulong(rough_magnitude(value)) >> 31);
#else
    const uint bits = as_uint(rough_magnitude(value)) << 1;
#endif
    const uint size = max(bits, (is_zero(value) ? 1 : 2) * (HOLDER_BITS + 1));
    return ((is_open ? size : 0) | HOLDER_BITS) ^ item;
}

// A barrier that warps may reach at different places. One for the busy warps alone would confuse
// compute-sanitizer's race check.
FUNCTION void meet(void) { asm volatile("bar.sync 0;" ::: "memory"); }

// A warp offers its best row on its tray, with the inverse in the pivot's place. Two places take
// turns, so that a step needs one barrier.
FUNCTION LOCAL packet *offer_of(LOCAL Board *board, uint warp, const int c)
{
    return board->trays[warp].of + c % 2 * (WIDTH / PACKET);
}

// Factors a panel of `count` rows. Returns the step at which this one was the pivot row, or WIDTH.
FUNCTION int eliminate(LOCAL Board *board, scalar *values, uint item, uint count)
{
    const uint warp = item / LANES, lane = item % LANES;
    int step = item < count ? WIDTH : -1;
    EACH_OF(c, WIDTH) {
        const uint key = key_of(values[c], step == WIDTH, item);
        scalar above[WIDTH];
        const scalar inverse = inverse_of(values[c]);
        if (lane_max(key) == key) {
            EACH_OF(j, WIDTH) above[j] = j == c ? inverse : values[j];
            FOR_UNROLLED(int i = WIDTH / PACKET - 1; i >= 0; i--)
                if (i >= c / PACKET) offer_of(board, warp, c)[i] = pack(above + i * PACKET);
            board->keys[c % 2][warp] = key;
        }
        meet();
        const uint best = lane_max(lane * LANES < count ? board->keys[c % 2][lane] : 0);
        const LOCAL packet *row = offer_of(board, (~best & HOLDER_BITS) / LANES, c);
        if (key == best) step = c;
        if (step == WIDTH) {
            EACH_OF(i, WIDTH / PACKET)
                if (i >= c / PACKET) unpack(above + i * PACKET, row[i]);
            values[c] = multiply(values[c], above[c]);
            EACH_OF(j, WIDTH)
                if (j > c) values[j] = minus_product(values[j], values[c], above[j]);
        }
    }
    return step;
}

// By the lower triangle of the board's block.
FUNCTION void divide(const LOCAL Board *board, scalar *values, const int count, const bool is_unit)
{
    EACH_OF(part, count / PACKET)
        EACH_OF(i, count) {
            if (i < part * PACKET) continue;
            scalar factors[PACKET];
            unpack(factors, ((const LOCAL packet *)board->block[i])[part]);
            EACH_OF(j, PACKET)
                if (part * PACKET + j < i)
                    values[i] = minus_product(values[i], factors[j], values[part * PACKET + j]);
            if (!is_unit && i / PACKET == part) values[i] = multiply(values[i], board->inverses[i]);
        }
}

FUNCTION void find_columns(const Matrix *m, int top)
{
    LOCAL Board *board = m->board;
    const uint item = fresh_item(), lane = item % LANES;
    const int count = m->size - top, first = item - lane, left = top + lane % 4 * PACKET;
    if (first >= count) {
        EACH_OF(meeting, WIDTH + 1) meet();
        return;
    }
    Pool pool;
    uint rows[4];
    EACH_OF(i, 4) {
        const int row = rows[i] =
            board->source[min(top + first + 8 * i + (int)lane / 4, m->size - 1)];
        const GLOBAL scalar *given = whole(m->a + (row * m->down + left * m->across));
        if (top + WIDTH <= m->n && row < m->n) {
            EACH_OF(j, QUARTER) pool.of[i][j] = given[POOLED(j, 0) * m->across];
            continue;
        }
        EACH_OF(j, QUARTER) {
            const int column = left + POOLED(j, 0);
            pool.of[i][j] = max(row, column) < m->n ? given[POOLED(j, 0) * m->across]
                                                    : from_real(row == column);
        }
    }
    subtract_products(&pool, m->lines, lane, rows, U_LINE(top + lane), top);
    scalar values[WIDTH];
    share_out(board->trays + item / LANES, lane, &pool, values);

    const int row = board->source[min(top + (int)item, m->size - 1)];
    int position = eliminate(board, values, item, count);
    if ((uint)position < WIDTH) {
        board->chosen[position] = item;
        STORE_PACKETS(LOCAL, board->block[position], values, WIDTH);
    }
    meet();
    store_lines(m->lines, board->trays + item / LANES, lane, count - first, row, top, values);
    // An open row makes way for a pivot row, and takes a place that one has left.
    if (position == WIDTH)
        for (position = item; position < WIDTH;) position = board->chosen[position];
    if (position >= 0) board->source[top + position] = row;
}

FUNCTION void find_rows(const Matrix *m, int top)
{
    LOCAL Board *board = m->board;
    const uint item = fresh_item(), lane = item % LANES;
    FOR_ROLLED(uint e = item; e < WIDTH * WIDTH; e += GROUP_X)
        *entry_of(m->lines, U_LINE(top + e / WIDTH), top + e % WIDTH) =
            board->block[e % WIDTH][e / WIDTH];
    const int left = top + WIDTH + (item - lane), count = m->size + CARRIED - left;
    if (count <= 0) return;
    Pool pool;
    uint columns[4];
    int rows[QUARTER];
    EACH_OF(j, QUARTER) rows[j] = board->source[top + POOLED(j, lane % 4)];
    EACH_OF(i, 4) {
        const int column = left + min(8 * i + (int)lane / 4, count - 1);
        const bool is_side = column >= m->size;
        const GLOBAL scalar *given =
            whole(is_side ? m->lines + ALONG_LINE((uint)column) : m->a + column * m->across);
        const Stride down = is_side ? GRAIN : m->down;
        const int height = is_side || column < m->n ? m->n : 0;
        EACH_OF(j, QUARTER) pool.of[i][j] = rows[j] < height ? given[rows[j] * down] : from_real(0);
        columns[i] = U_LINE(column);
    }
    subtract_products(&pool, m->lines, lane, columns, board->source[top + lane % WIDTH], top);
    scalar values[WIDTH];
    share_out(board->trays + item / LANES, lane, &pool, values);
    divide(board, values, WIDTH, true);
    store_lines(m->lines, board->trays + item / LANES, lane, count, U_LINE(left + lane), top,
                values);
}
