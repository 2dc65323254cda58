// What the CPU's kernels share. Each lane of a SIMD vector works on a different matrix.
//
// A group is one work-item, which takes a run of problems, WIDTH at a time. It interleaves their
// matrices in its part of `workspace`. Factoring and substitution share one inner loop, which keeps
// a row of a strip of COLUMNS in registers. The order is an argument, so that one build serves
// every size.
//
// Defines: OPERATION, WIDTH and COLUMNS.

#include "job.cl"
#include "vectors.cl"

#define EACH_COLUMN(c, width) FOR_UNROLLED(int c = 0; c < (width); c++)

// PoCL and Intel's runtime have Clang's builtins for the cache.
#if defined(__x86_64__) || defined(__aarch64__) || defined(cl_intel_vec_len_hint)
#define STEERS_CACHE 1
#else
#define STEERS_CACHE 0
#endif
// More than a chunk of streaming.py, which is read again at once.
#define STREAMED_BYTES (8 << 20)

typedef struct {
    index_t n, pitch;
    GLOBAL Number *lu, *inverse;         // n rows of `pitch`
    GLOBAL Number *x;                    // n rows of COLUMNS
    GLOBAL Number *reciprocals, *order;  // of the pivots; each row's original number
    Problem problems[WIDTH];
    int wanted;  // how many of them
    mask flags;
    size_t next_input, output;  // addresses for fetch_ahead
    bool streams;               // whether the output bypasses the cache
} Block;

FUNCTION void note(Block *block, mask where, int flag) { block->flags |= where & flag; }

FUNCTION index_t source_row(const Block *block, index_t i, int lane, const bool is_permuted)
{
    return !is_permuted ? i : (int)real_part(lane_of(block->order + i, lane));
}

// Matrices are transposed a square of WIDTH by WIDTH reals at a time, along lines: single rows if
// the workspace pads them, or else whole matrices. A line's last square overlaps the one before.
FUNCTION index_t line_length(const Block *block)
{
    return (block->pitch == block->n ? block->n * block->n : block->n) * PARTS;
}

#define EACH_SQUARE(block, outside, inside)                                                 \
    FOR_ROLLED(index_t line = 0; line < (block->pitch == block->n ? 1 : block->n); line++)  \
        FOR_ROLLED(index_t next = 0, first, outside, inside;                                \
                   first = min(next, line_length(block) - WIDTH),                           \
                   outside = line * line_length(block) + first,                             \
                   inside = line * block->pitch * PARTS + first, next < line_length(block); \
                   next += WIDTH)

FUNCTION void read_matrices(const Job *job, Block *block)
{
    const index_t n = block->n;
    const GLOBAL scalar *matrices[WIDTH];
    EACH_LANE(lane) matrices[lane] = job->a + block->problems[lane].matrix * job->a_step;
    if (job->a_across == 1 && job->a_down == n && line_length(block) >= WIDTH) {
        EACH_SQUARE(block, outside, inside) {
            reals square[WIDTH];
            EACH_LANE(lane)
                square[lane] = WIDE(vload, WIDTH)(0, (const GLOBAL real *)matrices[lane] + outside);
            transpose(square);
            EACH_LANE(i) ((GLOBAL reals *)block->lu)[inside + i] = square[i];
        }
    } else {
        FOR_ROLLED(index_t i = 0; i < n; i++)
            FOR_ROLLED(index_t j = 0; j < n; j++)
                EACH_LANE(lane)
                    set_lane(block->lu + i * block->pitch + j, lane,
                             matrices[lane][i * job->a_down + j * job->a_across]);
    }
}

// An ordinary store first reads its line from memory, which is wasted on factors too large to stay
// in the cache. An inverse has the arithmetic to hide that. Streaming stores must be aligned and in
// order, so they copy from the room of the inverse.
FUNCTION bool streaming_pays(const Job *job, const Block *block)
{
    const index_t bytes = block->n * block->n * sizeof(scalar);
    return STEERS_CACHE && OPERATION == FACTOR && job->problems * bytes >= STREAMED_BYTES
           && block->output % sizeof(reals) == 0;
}

FUNCTION void stream(GLOBAL reals *to, const GLOBAL reals *from, index_t count)
{
#if STEERS_CACHE
    FOR_ROLLED(index_t i = 0; i < count; i++) __builtin_nontemporal_store(from[i], to + i);
#endif
}

// Other cores may not see streamed results before this.
FUNCTION void finish_streams(void)
{
#if STEERS_CACHE
    if (OPERATION == FACTOR) __sync_synchronize();
#endif
}

FUNCTION void write_matrices(const Job *job, const Block *block, const GLOBAL Number *matrices)
{
    const index_t n = block->n;
    GLOBAL scalar *out = job->out + block->problems[0].matrix * n * n;
    if (line_length(block) >= WIDTH && block->wanted == WIDTH) {
        GLOBAL scalar *to = block->streams ? (GLOBAL scalar *)block->inverse : out;
        EACH_SQUARE(block, outside, inside) {
            reals square[WIDTH];
            EACH_LANE(i) square[i] = ((const GLOBAL reals *)matrices)[inside + i];
            transpose(square);
            EACH_LANE(lane)
                WIDE(vstore, WIDTH)(square[lane], 0, (GLOBAL real *)(to + lane * n * n) + outside);
        }
        if (block->streams) stream((GLOBAL reals *)out, (GLOBAL reals *)to, n * n * PARTS);
    } else {
        FOR_ROLLED(int lane = 0; lane < block->wanted; lane++)
            FOR_ROLLED(index_t i = 0; i < n; i++)
                FOR_ROLLED(index_t j = 0; j < n; j++)
                    out[(lane * n + i) * n + j] = lane_of(matrices + i * block->pitch + j, lane);
    }
}

// A block reads and writes all at once, so memory would idle while it computes. OpenCL's own
// prefetch does nothing on PoCL and Intel's runtime.
FUNCTION void fetch_ahead(const Block *block, index_t step)
{
#if STEERS_CACHE
    const index_t bytes = block->n * sizeof(Number);
    FOR_ROLLED(index_t byte = step * bytes; byte < (step + 1) * bytes; byte += 64) {
        __builtin_prefetch((const char *)(block->next_input + byte), 0, 2);
        if (!HAS_RIGHT_SIDES && !block->streams)
            __builtin_prefetch((const char *)(block->output + byte), 1, 2);
    }
#endif
}

FUNCTION reals norm_of(const Block *block, const GLOBAL Number *matrices)
{
    reals norm = 0;
    FOR_ROLLED(index_t j = 0; j < block->n; j++) {
        reals sum = 0;
        FOR_ROLLED(index_t i = 0; i < block->n; i++)
            sum += weight_of(matrices[i * block->pitch + j]);
        norm = LARGER(norm, sum);
    }
    return norm;
}

// `width` neighbouring columns of n rows.
typedef struct {
    GLOBAL Number *entries;
    index_t pitch;
    int width;
} Strip;

FUNCTION Strip strip_of(GLOBAL Number *entries, index_t pitch, int width)
{
    const Strip strip = {entries, pitch, width};
    return strip;
}

#define AT(strip, i, c) strip.entries[(i) * strip.pitch + (c)]

// Take `count` finished rows out of row i of a strip, by a row of the factors or else a column.
// They are the first rows or else the last, and the most recently finished comes last, so that work
// on this row can start before that one is done.
FUNCTION void finish_row(const Block *block, const Strip strip, index_t i, index_t count,
                         const bool upper, const bool transposed, const bool divides)
{
    Number sums[COLUMNS];
    EACH_COLUMN(c, strip.width) sums[c] = AT(strip, i, c);
    FOR_ROLLED(index_t done = 0; done < count; done++) {
        const index_t k = upper == transposed ? done : block->n - 1 - done;
        const Number entry = block->lu[transposed ? k * block->pitch + i : i * block->pitch + k];
        EACH_COLUMN(c, strip.width) sums[c] = less_product(sums[c], entry, AT(strip, k, c));
    }
    EACH_COLUMN(c, strip.width)
        AT(strip, i, c) = divides ? product(sums[c], block->reciprocals[i]) : sums[c];
}

// Of a column of x. It is NaN unless they are all finite.
FUNCTION reals largest_entry(const Block *block, index_t c)
{
    reals zero = 0, largest = 0;
    FOR_ROLLED(index_t i = 0; i < block->n; i++) {
        const reals size = largest_part(block->x[i * COLUMNS + c]);
        zero += times_zero(block->x[i * COLUMNS + c]);
        largest = size > largest ? size : largest;
    }
    return largest + zero;
}

// The last column of x carries the probe of the condition estimate. Columns to spare cost little,
// as one alone would wait for each result.
#define PROBE (COLUMNS - 1)
#define SIDES_IN_PASS (OPERATION == SUBSTITUTE ? COLUMNS : PROBE)

// Fill x with the probe and `width` of each problem's right-hand sides
// from number `first` on. `sides` gets their largest entries.
FUNCTION void load_sides(const Job *job, Block *block, index_t first, index_t width,
                         const bool is_permuted, reals *sides)
{
    FOR_ROLLED(index_t i = 0; i < block->n; i++)
        EACH_COLUMN(c, COLUMNS)
            block->x[i * COLUMNS + c] = real_number(c == PROBE ? probe_entry(i) : 0);
    FOR_ROLLED(index_t c = 0; c < width; c++) {
        const GLOBAL scalar *b[WIDTH];
        EACH_LANE(lane) {
            const Problem problem = block->problems[lane];
            // A share that has run out repeats the last side, and stores nothing.
            const index_t side = min((first + c) * job->shares + problem.share, job->sides - 1);
            b[lane] = job->b + problem.matrix * job->b_step + side * job->b_across;
        }
        FOR_ROLLED(index_t i = 0; i < block->n; i++)
            EACH_LANE(lane)
                set_lane(block->x + i * COLUMNS + c, lane,
                         b[lane][source_row(block, i, lane, is_permuted) * job->b_down]);
        if (OPERATION == SOLVE) sides[c] = largest_entry(block, c);
    }
}

FUNCTION void store_sides(const Job *job, Block *block, index_t first, index_t width,
                          const bool is_permuted, const reals *sides)
{
    FOR_ROLLED(index_t c = 0; c < width; c++) {
        if (OPERATION == SOLVE) {
            const reals answer = largest_entry(block, c);
            const mask is_small = (sides[c] < REAL_TINY) | (answer < REAL_TINY);
            note(block, isnan(sides[c]), BAD_INPUT);
            note(block, isnan(answer) | ((sides[c] > 0) & is_small), OUT_OF_RANGE);
        }
        FOR_ROLLED(int lane = 0; lane < block->wanted; lane++) {
            const Problem problem = block->problems[lane];
            const index_t side = (first + c) * job->shares + problem.share;
            if (side >= job->sides) continue;
            GLOBAL scalar *out = job->out + problem.matrix * block->n * job->sides + side;
            FOR_ROLLED(index_t i = 0; i < block->n; i++)
                out[source_row(block, i, lane, is_permuted) * job->sides] =
                    lane_of(block->x + i * COLUMNS + c, lane);
        }
    }
}

FUNCTION void conjugate_if(bool wanted, const Block *block)
{
    if (IS_COMPLEX && wanted)
        FOR_ROLLED(index_t i = 0; i < block->n * COLUMNS; i++)
            block->x[i] = conjugated(block->x[i]);
}

// With `spoils`, a matrix that has no answer gets NaN.
FUNCTION void deliver_verdicts(const Job *job, const Block *block, reals weights, bool spoils)
{
    real products[WIDTH];
    integer flags[WIDTH];
    WIDE(vstore, WIDTH)(block->flags, 0, flags);
    WIDE(vstore, WIDTH)(weights, 0, products);
    FOR_ROLLED(int lane = 0; lane < block->wanted; lane++) {
        const index_t matrix = block->problems[lane].matrix, size = block->n * job->sides;
        report(job, matrix, flags[lane], products[lane]);
        if (spoils && flags[lane] & NO_ANSWER)
            FOR_ROLLED(index_t i = 0; i < size; i++) job->out[matrix * size + i] = no_answer();
    }
}

#define LANES_PARAMETERS ARRAY(Number, workspace), JOB_PARAMETERS, index_t n, index_t run

FUNCTION void open_workspace(Block *block, GLOBAL Number *workspace, index_t n)
{
    block->n = n;
    // With a power of two between rows, a column would crowd into a few sets of the cache.
    block->pitch = n % 16 ? n : n + 1;
    block->lu = workspace + group_id(0) * n * (2 * n + 4 + COLUMNS);
    block->reciprocals = block->lu + n * block->pitch;
    block->order = block->reciprocals + n;
    block->x = block->order + n;
    block->inverse = block->x + n * COLUMNS;
}

// Take the problems from `first` on, and before `end`.
FUNCTION void next_block(const Job *job, Block *block, index_t first, index_t end)
{
    EACH_LANE(lane) block->problems[lane] = find_problem(job, first + lane);
    block->wanted = min((index_t)WIDTH, end - first);
    block->flags = 0;
    block->next_input = (size_t)(job->a + (block->problems[0].matrix + WIDTH) * job->a_step);
    block->output = (size_t)(job->out + first * block->n * block->n);
    block->streams = streaming_pays(job, block);
    read_matrices(job, block);
}
