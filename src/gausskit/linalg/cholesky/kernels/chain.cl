// A chain of a large Cholesky factor's bands in one launch, for NVIDIA cards. A lone matrix is
// quicker here than in panel.cl, which is for a batch that fills the card.
//
// As there, a group factors a band's diagonal block with its own SHARE columns, and stores those as
// U and as L, and the block's U in `diagonal`. But first it subtracts the share of the chain's
// earlier bands, SLICE rows at a time as they are finished. `finished` has, for each STRIP columns,
// the number of finished rows. Groups take their places from `tickets` as they start, so a group
// only ever waits for ones that are running. Both start as zeros.
//
// The group's columns, the block's first, are its lines. The time goes into waiting for one root
// after another, so STEP rows are finished at once, and the work-items have three roles:
//
//   updaters    DOWN by ACROSS, over which lines and rows are dealt cyclically, in registers. They
//               bring the next STEP rows up to date and publish them, and update the rest while
//               those are divided. What lies in finished rows, or left of the diagonal, is rubbish.
//   dividers    one to a line. Each fetches its part of the slices. Later it factors the published
//               rows' small triangle for itself, divides by it, and stores the result.
//   the herald  the last warp, which alone waits for the stores to arrive, and tells later bands.
//
// Groups: (band and share of its columns, 1, matrix). The chain has rows `top` to `bottom`, in bands
// of N, and columns from `size` on are right-hand sides. All these are multiples of STRIP.
//
// Defines: N, SHARE and STEP.

#include "../../kernels/status.cl"
#include "root.cl"

#define STRIP 32
#define SLICE (2 * STEP)
#define DOWN 16
#define ACROSS 8
#define LINES (N + SHARE)
#define UPDATERS (DOWN * ACROSS)
#define HERALD (UPDATERS + LINES)
#define HEIGHT (LINES / DOWN)
#define STAGES (N / ACROSS)
#define PACKETS (STEP / PACKET)
// Spreads a warp's published rows over the banks.
#define PITCH (LINES + 8)
#define EACH_OF(i, count) FOR_UNROLLED(int i = 0; i < (count); i++)
#define IS_HELD(r, c) ((c) * ACROSS < ((r) + 1) * DOWN)

// A barrier that leaves the herald out, where the device has one.
#if HAS_SHUFFLES
#define MEET() asm volatile("bar.sync 1, %0;" ::"n"(HERALD) : "memory")
#else
#define MEET() GLOBAL_BARRIER()
#endif

typedef struct {
    scalar entries[HEIGHT][STAGES];
    int down, across;  // its first line and its first row
} Tile;

// Subtracts the share of PACKET finished rows, from the tiles' stages in [from, to).
FUNCTION void update(Tile *tile, const LOCAL packet *finished, const int from, const int to)
{
    scalar tops[STAGES][PACKET];
    EACH_OF(c, STAGES)
        if (from <= c && c < to) unpack(tops[c], finished[c * ACROSS + tile->across]);
    EACH_OF(r, HEIGHT)
        if (from < to && IS_HELD(r, from)) {
            scalar own[PACKET];
            unpack(own, finished[r * DOWN + tile->down]);
            EACH_OF(p, PACKET)
                EACH_OF(c, STAGES)
                    if (from <= c && c < to && IS_HELD(r, c))
                        tile->entries[r][c] =
                            minus_product(tile->entries[r][c], own[p], conjugate(tops[c][p]));
        }
}

FUNCTION void publish(const Tile *tile, LOCAL scalar (*published)[PITCH], const int stage,
                      int first)
{
    const uint row = tile->across - first % ACROSS;
    EACH_OF(r, HEIGHT)
        if (row < STEP && IS_HELD(r, stage))
            published[row][r * DOWN + tile->down] = tile->entries[r][stage];
}

// The next pivot waits for the inverse, so it takes a shorter way than root_of's, with no branch.
// A subnormal pivot gives no finite inverse.
FUNCTION Root quick_root(real pivot)
{
    real guess = rsqrt(pivot);
#if HAS_SHUFFLES && IS_DOUBLE
    asm("rsqrt.approx.ftz.f64 %0, %1;" : "=d"(guess) : "d"(pivot));
#elif HAS_SHUFFLES
    asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(guess) : "f"(pivot));
#endif
    const real error = fma(-pivot * guess, guess, (real)1);
    Root root;
    root.inverse = IS_DOUBLE ? fma(fma(error, (real)0.375f, (real)0.5f), error * guess, guess)
                             : fma(error, guess / 2, guess);
    const real rough = pivot * root.inverse;
    root.value = fma(fma(-rough, rough, pivot), root.inverse / 2, rough);
    return root;
}

// Divides a line's part of the published rows, whose triangle starts at line `first`. Returns
// whether every pivot had a root.
FUNCTION bool divide(scalar *x, LOCAL scalar (*published)[PITCH], int first, int line,
                     const bool is_quick)
{
    scalar triangle[STEP][STEP];
    EACH_OF(i, STEP) {
        LOAD_PACKETS(triangle[i], LOCAL, published[i] + first, STEP);
        x[i] = published[i][line];
    }
    Root root;
    EACH_OF(i, STEP) {
        const real pivot = real_part(triangle[i][i]);
        root = is_quick ? quick_root(pivot) : root_of(pivot);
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
    return isfinite(root.inverse);
}

typedef struct {
    GLOBAL scalar *band, *diagonal;
    volatile GLOBAL int *progress;
    index_t pitch;
    int top, rows, skipped, own_rows, square, columns;
} Targets;

// Stores a line's part of the rows from `first` on.
FUNCTION void store(const Targets *to, const scalar *x, int first, int line)
{
    const bool is_own = line < N;
    const int column = is_own ? line : line + to->skipped;
    if (column >= (is_own ? to->own_rows : to->columns)) return;
    const index_t pitch = is_own ? N : to->pitch;
    GLOBAL scalar *upper = (is_own ? to->diagonal : to->band) + column + first * pitch;
    EACH_OF(i, STEP) upper[i * pitch] = x[i];
    if (is_own || column >= to->square) return;
    scalar mirrored[STEP];
    EACH_OF(i, STEP) mirrored[i] = conjugate(x[i]);
    STORE_PACKETS(GLOBAL, to->band + column * pitch + first, mirrored, STEP);
}

// A line that does not exist repeats one that does, and is not stored.
FUNCTION int column_of(const Targets *to, int line)
{
    return line < N ? min(line, to->rows - 1) : min(line + to->skipped, to->columns - 1);
}

// Tells the later bands that so many rows have been stored.
FUNCTION void announce(const Targets *to, int rows)
{
    const int line = N + (local_id(0) - HERALD) * STRIP;
    if (line < LINES && line + to->skipped < to->columns)
        to->progress[(line + to->skipped) / STRIP] = to->top + rows;
}

// The share's dividers come here once they have stored so many rows. They do not wait.
FUNCTION void hand_over(const Targets *to, int rows, bool has_stored, const bool announces)
{
#if HAS_SHUFFLES
    const int number = 1 + rows / SLICE;
    if (has_stored) asm volatile("bar.arrive %0, %1;" ::"r"(number), "n"(SHARE + LANES) : "memory");
    if (announces) {
        asm volatile("bar.sync %0, %1;" ::"r"(number), "n"(SHARE + LANES) : "memory");
        asm volatile("membar.gl;" ::: "memory");
    }
#else
    GLOBAL_BARRIER();
#endif
    if (announces) announce(to, rows);
}

// A line's part of the slice that starts at row `first` of the matrix. `seen` is its progress.
FUNCTION void fetch(const Targets *to, LOCAL packet *board, int first, int line, int *seen)
{
    const int column = column_of(to, line);
    while (*seen < first + SLICE) *seen = to->progress[column / STRIP];
    const GLOBAL scalar *start = to->band + (first - to->top) * to->pitch + column;
    scalar fetched[SLICE];
    EACH_OF(i, SLICE) {
        const volatile GLOBAL real *entry = (const GLOBAL real *)(start + i * to->pitch);
#if IS_COMPLEX
        fetched[i] = make_scalar(entry[0], entry[1]);
#else
        fetched[i] = *entry;
#endif
    }
    EACH_OF(p, SLICE / PACKET) board[p * LINES + line] = pack(fetched + p * PACKET);
}

// Of a chain that starts at row `top`. Returns whether a divider has met a pivot with no root.
FUNCTION bool play(const Targets *to, LOCAL packet (*board)[LINES], int top, bool is_awaited,
                   const bool updates, const bool divides)
{
    LOCAL scalar (*published)[PITCH] = (LOCAL scalar (*)[PITCH])board[2 * PACKETS];
    const int item = local_id(0), line = item - UPDATERS, rows = to->rows;
    Tile tile;
    // A warp is 8 by 4, and lanes pair up both ways: paired lanes read local memory twice as fast.
    tile.down = (item >> 2 & 8) + (item >> 1 & 7);
    tile.across = (item >> 4 & 4) + (item >> 3 & 2) + (item & 1);
    EACH_OF(r, HEIGHT)
        EACH_OF(c, STAGES)
            if (updates && IS_HELD(r, c))
                tile.entries[r][c] = to->band[min(c * ACROSS + tile.across, rows - 1) * to->pitch
                                              + column_of(to, r * DOWN + tile.down)];
    int seen = 0;
    FOR_ROLLED(int first = top; first < to->top; first += SLICE) {
        LOCAL packet *slice = board[(uint)first / SLICE % 2 * (SLICE / PACKET)];
        if (divides) fetch(to, slice, first, line, &seen);
        MEET();
        if (updates)
            EACH_OF(p, SLICE / PACKET) update(&tile, slice + p * LINES, 0, STAGES);
    }
    MEET();

    bool has_failed = false;
    // Only a tile needs code for each stage.
    const bool is_staged = updates || !HAS_SHUFFLES;
    EACH_OF(stage, STAGES) {
        if (stage && !is_staged) continue;
        const int end = is_staged ? (stage + 1) * ACROSS : N;
        FOR_ROLLED(int first = stage * ACROSS; first < end && first < rows; first += STEP) {
            const int turn = (uint)first / STEP % 2;
            LOCAL packet *latest = board[turn * PACKETS], *earlier = board[(1 - turn) * PACKETS];
            if (updates && first)
                EACH_OF(p, PACKETS) update(&tile, earlier + p * LINES, stage, stage + 1);
            if (updates) publish(&tile, published, stage, first);
            MEET();
            scalar x[STEP];
            if (divides) {
                if (!divide(x, published, first, line, true))
                    has_failed |= !divide(x, published, first, line, false);
                EACH_OF(p, PACKETS) latest[p * LINES + line] = pack(x + p * PACKET);
            }
            if (updates && first)
                EACH_OF(p, PACKETS) update(&tile, earlier + p * LINES, stage + 1, STAGES);
            if (first + STEP < rows) MEET();
            if (divides) store(to, x, first, line);
            if (is_awaited && (first + STEP) % SLICE == 0)
                hand_over(to, first + STEP, divides && line >= N, !updates && !divides);
        }
    }
    return has_failed;
}

RESIDENT_KERNEL(1)
factor_chain(ARRAY(scalar, work), index_t pitch, index_t stride, index_t top, index_t bottom,
             index_t size, index_t columns, ARRAY(scalar, diagonal), ARRAY(int, tickets),
             ARRAY(int, finished), ARRAY(uint, flags))
{
    // Two slices in turn. Later, finished rows, twice in turn, and published ones.
    SHARED packet board[2 * SLICE / PACKET][LINES];
    SHARED int ticket;
    const int item = local_id(0);
    const index_t matrix = group_id(2), strips = matrix * 2 * (columns / STRIP);
    int share = group_id(0), own_top = top, rows;
    if (bottom - top > N) {
        if (!item) ticket = atomic_add(tickets + tickets_offset + strips + top / STRIP, 1);
        BARRIER();
        share = ticket;
    }
    for (;; own_top += N) {
        rows = min((int)bottom - own_top, N);
        const int shares = max((int)columns - own_top - rows - 1, 0) / SHARE + 1;
        if (share < shares) break;
        share -= shares;
    }
    const Targets to = {work + work_offset + matrix * stride + own_top * (pitch + 1),
                        diagonal + diagonal_offset + (matrix * size + own_top) * N,
                        finished + finished_offset + strips + own_top / STRIP,
                        pitch,
                        own_top,
                        rows,
                        rows + share * SHARE - N,
                        share ? 0 : rows,
                        (int)size - own_top,
                        (int)columns - own_top};
    const bool is_awaited = own_top + rows < bottom;
    const bool updates = item < UPDATERS, divides = !updates && item < HERALD;
    bool has_failed = false;
#if HAS_SHUFFLES
    // Each role has code of its own, and so shares its registers with no other.
    if (updates) play(&to, board, top, is_awaited, true, false);
    else if (divides) has_failed = play(&to, board, top, is_awaited, false, true);
    else
        for (int done = SLICE; is_awaited && done <= rows; done += SLICE)
            hand_over(&to, done, false, true);
#else
    has_failed = play(&to, board, top, is_awaited, updates, divides);
#endif
    if (item == HERALD - 1 && !share && has_failed)
        atomic_or(flags + flags_offset + matrix, NOT_POSITIVE);
}
