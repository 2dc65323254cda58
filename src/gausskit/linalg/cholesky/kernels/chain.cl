// A chain of a large Cholesky factor's bands in one launch, for NVIDIA cards. A lone matrix gains
// up to a fifth over panel.cl, which is the quicker for a batch that fills the card.
//
// As there, a group factors a band's diagonal block with its own EXTRA * SIDE columns, and stores
// those as U and as L, and the block in `diagonal`. But first it subtracts the share of the chain's
// earlier bands, SLICE rows at a time as they are finished. `finished` has, for each STRIP columns,
// the number of finished rows. Groups take their places from `tickets` as they start, so a group
// only ever waits for ones that are running. Both start as zeros.
//
// The group's columns, the block's first, are its lines. The work-items form a square of SIDE by
// SIDE, over which rows and lines are dealt cyclically, in registers. The time goes into waiting for
// one root after another, so STEP rows are finished between two barriers: their owners publish them,
// a work-item to a line factors their small triangle for itself and divides by it, and then
// everybody updates. What lies in finished rows, or left of the diagonal, becomes rubbish.
//
// Groups: (band and share of its columns, 1, matrix). The chain has rows `top` to `bottom`, in bands
// of N, and columns from `size` on are right-hand sides. All these are multiples of STRIP.
//
// Defines: N, EXTRA and STEP.

#include "../../kernels/status.cl"
#include "root.cl"

#define SIDE 16
#define STRIP 32
#define SLICE 16
#define STAGES (N / SIDE)
#define HEIGHT (STAGES + EXTRA)
#define LINES (HEIGHT * SIDE)
#define PACKETS (STEP / PACKET)
#define FETCHES ((SLICE / PACKET * LINES + GROUP_X - 1) / GROUP_X)
// This work-item has no line to divide or to store.
#define HERALD (GROUP_X / 2)
#define EACH_OF(i, count) FOR_UNROLLED(int i = 0; i < (count); i++)

typedef struct {
    scalar entries[HEIGHT][STAGES];
    int down, across;  // its first line and its first row
} Tile;

// Subtracts the share of PACKET finished rows, from the tiles' `stage` on.
FUNCTION void update(Tile *tile, const LOCAL packet *finished, const int stage)
{
    scalar tops[STAGES][PACKET];
    EACH_OF(c, STAGES)
        if (c >= stage) unpack(tops[c], finished[c * SIDE + tile->across]);
    EACH_OF(r, HEIGHT)
        if (r >= stage) {
            scalar own[PACKET];
            unpack(own, finished[r * SIDE + tile->down]);
            EACH_OF(p, PACKET)
                EACH_OF(c, STAGES)
                    if (c >= stage && c <= r)
                        tile->entries[r][c] =
                            minus_product(tile->entries[r][c], own[p], conjugate(tops[c][p]));
        }
}

// Divides a line's part of the published rows, whose triangle starts at line `first`. Returns the
// last root, which is NaN if any has been.
FUNCTION real divide(scalar *x, LOCAL scalar (*published)[LINES], int first, int line)
{
    scalar triangle[STEP][STEP];
    EACH_OF(i, STEP) {
        LOAD_PACKETS(triangle[i], LOCAL, published[i] + first, STEP);
        x[i] = published[i][line];
    }
    Root root;
    EACH_OF(i, STEP) {
        const real pivot = real_part(triangle[i][i]);
        root = root_of(pivot);
        // The next pivot waits for this, so it takes a shorter way than root_of's.
        const real guess = rsqrt(pivot), error = fma(-pivot * guess, guess / 2, (real)0.5f);
        root.inverse = IS_DOUBLE ? guess : fma(guess, error, guess);
        x[i] = line == first + i ? from_real(root.value) : scale(x[i], root.inverse);
        EACH_OF(j, STEP)
            if (j > i) triangle[i][j] = scale(triangle[i][j], root.inverse);
        EACH_OF(k, STEP)
            if (k > i) {
                const scalar factor = conjugate(triangle[i][k]);
                EACH_OF(j, STEP)
                    if (j >= k)
                        triangle[k][j] = minus_product(triangle[k][j], triangle[i][j], factor);
                x[k] = minus_product(x[k], x[i], factor);
            }
    }
    return root.value;
}

typedef struct {
    GLOBAL scalar *band, *diagonal;
    index_t pitch;
    int skipped, own_rows, square, columns;
} Targets;

// Stores finished rows. The last work-items do it, which have no line to divide meanwhile.
FUNCTION void store(const Targets *to, const LOCAL packet *finished, int first)
{
    FOR_ROLLED(int line = first + GROUP_X - 1 - local_id(0); line < LINES; line += GROUP_X) {
        const bool is_own = line < N;
        const int column = is_own ? line : line + to->skipped;
        if (column >= (is_own ? to->own_rows : to->columns)) continue;
        GLOBAL scalar *corner = is_own ? to->diagonal : to->band;
        const index_t pitch = is_own ? N : to->pitch;
        GLOBAL scalar *upper = corner + first * pitch + column,
                      *lower = corner + column * pitch + first;
        scalar x[STEP], mirrored[STEP];
        EACH_OF(p, PACKETS) unpack(x + p * PACKET, finished[p * LINES + line]);
        EACH_OF(i, STEP) mirrored[i] = conjugate(x[i]);
        if (line < first + STEP) {
            EACH_OF(i, STEP)
                if (first + i <= line) lower[i] = mirrored[i], upper[i * pitch] = x[i];
            continue;
        }
        EACH_OF(i, STEP) upper[i * pitch] = x[i];
        if (column < to->square) STORE_PACKETS(GLOBAL, lower, mirrored, STEP);
    }
}

// After a barrier, tells the later bands that so many rows have been stored.
FUNCTION void announce(volatile GLOBAL int *progress, const Targets *to, int top, int rows)
{
    if (local_id(0) != HERALD) return;
#if HAS_SHUFFLES
    asm volatile("membar.gl;" ::: "memory");
#endif
    for (int column = N + to->skipped; column < min(LINES + to->skipped, to->columns);
         column += STRIP)
        progress[column / STRIP] = top + rows;
}

// A line that does not exist repeats one that does, and is not stored.
FUNCTION int column_of(const Targets *to, int rows, int line)
{
    return line < N ? min(line, rows - 1) : min(line + to->skipped, to->columns - 1);
}

FUNCTION void subtract_slice(Tile *tile, LOCAL packet *board, const volatile GLOBAL real *slice,
                             const Targets *to, int rows)
{
    scalar fetched[FETCHES][PACKET];
    EACH_OF(f, FETCHES) {
        const uint task = min(f * GROUP_X + local_id(0), SLICE / PACKET * LINES - 1);
        const index_t first = task / LINES * PACKET * to->pitch + column_of(to, rows, task % LINES);
        EACH_OF(p, PACKET) {
            const volatile GLOBAL real *entry = slice + (first + p * to->pitch) * (1 + IS_COMPLEX);
#if IS_COMPLEX
            fetched[f][p] = make_scalar(entry[0], entry[1]);
#else
            fetched[f][p] = *entry;
#endif
        }
    }
    EACH_OF(f, FETCHES)
        if (f * GROUP_X + local_id(0) < SLICE / PACKET * LINES)
            board[f * GROUP_X + local_id(0)] = pack(fetched[f]);
    BARRIER();
    _Pragma("unroll 2") for (int p = 0; p < SLICE / PACKET; p++) update(tile, board + p * LINES, 0);
}

RESIDENT_KERNEL(1)
factor_chain(ARRAY(scalar, work), index_t pitch, index_t stride, index_t top, index_t bottom,
             index_t size, index_t columns, ARRAY(scalar, diagonal), ARRAY(int, tickets),
             ARRAY(int, finished), ARRAY(uint, flags))
{
    // Finished rows, twice in turn, and published ones. Before those, a slice.
    SHARED packet board[(SLICE > 3 * STEP ? SLICE : 3 * STEP) / PACKET][LINES];
    SHARED int ticket;
    LOCAL scalar (*published)[LINES] = (LOCAL scalar (*)[LINES])board[2 * PACKETS];
    const int item = local_id(0);
    const index_t matrix = group_id(2), strips = matrix * (columns / STRIP);
    int share = group_id(0), own_top = top, rows;
    if (bottom - top > N) {
        if (!item) ticket = atomic_add(tickets + tickets_offset + strips + top / STRIP, 1);
        BARRIER();
        share = ticket;
    }
    for (;; own_top += N) {
        rows = min((int)bottom - own_top, N);
        const int shares = max((int)columns - own_top - rows - 1, 0) / (EXTRA * SIDE) + 1;
        if (share < shares) break;
        share -= shares;
    }
    GLOBAL scalar *band = work + work_offset + matrix * stride + own_top * (pitch + 1);
    diagonal += diagonal_offset + (matrix * size + own_top) * N;
    volatile GLOBAL int *progress = finished + finished_offset + strips + own_top / STRIP;
    const Targets to = {band,
                        diagonal,
                        pitch,
                        rows + share * (EXTRA * SIDE) - N,
                        share ? 0 : rows,
                        (int)size - own_top,
                        (int)columns - own_top};

    Tile tile;
    tile.down = (uint)item % SIDE;
    tile.across = (uint)item / SIDE;
    EACH_OF(r, HEIGHT)
        EACH_OF(c, STAGES)
            if (c <= r)
                tile.entries[r][c] = band[min(c * SIDE + tile.across, rows - 1) * pitch
                                          + column_of(&to, rows, r * SIDE + tile.down)];

    int seen = 0;
    FOR_ROLLED(int done = top; done < own_top; done += SLICE) {
        if (item < LINES / STRIP)
            while (seen < done + SLICE) seen = progress[column_of(&to, rows, item * STRIP) / STRIP];
        GLOBAL_BARRIER();
        subtract_slice(&tile, board[0], (const GLOBAL real *)(band + (done - own_top) * pitch), &to,
                       rows);
    }
    BARRIER();

    const bool is_awaited = own_top + rows < bottom;
    bool has_failed = false;
    EACH_OF(stage, STAGES)
        FOR_ROLLED(int step = 0; step < SIDE && stage * SIDE < rows; step += STEP) {
            const int first = stage * SIDE + step, turn = (uint)first / STEP % 2;
            if (tile.across >= step && tile.across < step + STEP)
                EACH_OF(r, HEIGHT)
                    if (r >= stage)
                        published[tile.across - step][r * SIDE + tile.down] =
                            tile.entries[r][stage];
            GLOBAL_BARRIER();
            FOR_ROLLED(int line = first + item; line < LINES; line += GROUP_X) {
                scalar x[STEP];
                has_failed |= isnan(divide(x, published, first, line));
                EACH_OF(p, PACKETS) board[turn * PACKETS + p][line] = pack(x + p * PACKET);
            }
            if (first) store(&to, board[(1 - turn) * PACKETS], first - STEP);
            if (is_awaited && first > STEP && (first - STEP) % SLICE == 0)
                announce(progress, &to, own_top, first - STEP);
            BARRIER();
            EACH_OF(p, PACKETS) update(&tile, board[turn * PACKETS + p], stage);
        }
    store(&to, board[PACKETS], rows - STEP);
    GLOBAL_BARRIER();
    if (is_awaited) announce(progress, &to, own_top, rows);
    if (!item && !share && has_failed) atomic_or(flags + flags_offset + matrix, NOT_POSITIVE);
}
