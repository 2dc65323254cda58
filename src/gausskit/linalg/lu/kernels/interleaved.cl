// The CPU kernel: each lane of a SIMD vector works on a different matrix.
//
// A group is one work-item, which takes a run of problems, WIDTH at a time. It interleaves their
// matrices in its part of `workspace` and factors them by left-looking LU in strips of COLUMNS,
// swapping rows by masks. Factoring and substitution share one inner loop, which keeps a row of a
// strip in registers. An inverse is the solution for the identity.
//
// The order is an argument, so that one build serves every size.
//
// Defines: OPERATION, WIDTH and COLUMNS.

#include "../../blas/batched/kernels/job.cl"
#include "../../blas/batched/kernels/vectors.cl"

#define EACH_COLUMN(c, width) FOR_UNROLLED(int c = 0; c < (width); c++)

typedef struct {
    index_t n, pitch;
    GLOBAL Number *lu, *inverse;         // n rows of `pitch`
    GLOBAL Number *x;                    // n rows of COLUMNS
    GLOBAL Number *reciprocals, *order;  // of the pivots; each row's original number
    Problem problems[WIDTH];
    int wanted;  // how many of them
    mask flags;
    size_t next_input, output;  // addresses for fetch_ahead
} Block;

FUNCTION void note(Block *block, mask where, int flag) { block->flags |= where & flag; }

FUNCTION index_t source_row(const Block *block, index_t i, int lane)
{
    return (int)real_part(lane_of(block->order + i, lane));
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

    FOR_ROLLED(index_t i = 0; i < n; i++) {
#if OPERATION == SUBSTITUTE
        FOR_ROLLED(int lane = 0; lane < WIDTH; lane++)
            set_lane(block->order + i, lane,
                     from_real(job->order[block->problems[lane].matrix * n + i]));
        block->reciprocals[i] = inverse_of(block->lu[i * block->pitch + i]);
#else
        block->order[i] = real_number((real)i);
#endif
    }
}

FUNCTION void write_matrices(const Job *job, const Block *block, const GLOBAL Number *matrices)
{
    const index_t n = block->n;
    GLOBAL scalar *out = job->out + block->problems[0].matrix * n * n;
    if (line_length(block) >= WIDTH && block->wanted == WIDTH) {
        EACH_SQUARE(block, outside, inside) {
            reals square[WIDTH];
            EACH_LANE(i) square[i] = ((const GLOBAL reals *)matrices)[inside + i];
            transpose(square);
            EACH_LANE(lane)
                WIDE(vstore, WIDTH)(square[lane], 0, (GLOBAL real *)(out + lane * n * n) + outside);
        }
    } else {
        FOR_ROLLED(int lane = 0; lane < block->wanted; lane++)
            FOR_ROLLED(index_t i = 0; i < n; i++)
                FOR_ROLLED(index_t j = 0; j < n; j++)
                    out[(lane * n + i) * n + j] = lane_of(matrices + i * block->pitch + j, lane);
    }
}

// A block reads and writes all at once, so memory would idle while it computes. OpenCL's own
// prefetch does nothing on PoCL and Intel's runtime, which the condition picks out.
FUNCTION void fetch_ahead(const Block *block, index_t step)
{
#if defined(__x86_64__) || defined(__aarch64__) || defined(cl_intel_vec_len_hint)
    const index_t bytes = block->n * sizeof(Number);
    FOR_ROLLED(index_t byte = step * bytes; byte < (step + 1) * bytes; byte += 64) {
        __builtin_prefetch((const char *)(block->next_input + byte), 0, 2);
        if (!HAS_RIGHT_SIDES) __builtin_prefetch((const char *)(block->output + byte), 1, 2);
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

// In each lane, swap row k with the chosen row.
FUNCTION void swap_rows(const Block *block, const Strip strip, index_t k, reals chosen)
{
    Number top[COLUMNS], pivot_row[COLUMNS];
    EACH_COLUMN(c, strip.width) top[c] = pivot_row[c] = AT(strip, k, c);
    reals number = (real)k;
    FOR_ROLLED(index_t i = k + 1; i < block->n; i++) {
        number += 1;
        const mask swap = chosen == number;
        EACH_COLUMN(c, strip.width) {
            const Number entry = AT(strip, i, c);
            pivot_row[c] = either(swap, entry, pivot_row[c]);
            AT(strip, i, c) = either(swap, top[c], entry);
        }
    }
    EACH_COLUMN(c, strip.width) AT(strip, k, c) = pivot_row[c];
}

FUNCTION void bring_up_pivot_rows(Block *block, index_t k)
{
    const index_t n = block->n, pitch = block->pitch;
    reals largest = rough_size(block->lu[k * pitch + k]), chosen = (real)k, number = chosen;
    FOR_ROLLED(index_t i = k + 1; i < n; i++) {
        const reals size = rough_size(block->lu[i * pitch + k]);
        const mask larger = size > largest;
        number += 1;
        largest = larger ? size : largest;
        chosen = larger ? number : chosen;
    }
    swap_rows(block, strip_of(block->order, 1, 1), k, chosen);

    // Masks touch every row below. Among many rows it is cheaper to move each lane's two.
    if (n - k > 2 * WIDTH) {
        real rows[WIDTH];
        WIDE(vstore, WIDTH)(chosen, 0, rows);
        FOR_ROLLED(int lane = 0; lane < block->wanted; lane++) {
            GLOBAL Number *top = block->lu + k * pitch, *row = block->lu + (int)rows[lane] * pitch;
            FOR_ROLLED(index_t j = 0; j < n; j++) {
                const scalar entry = lane_of(row + j, lane);
                set_lane(row + j, lane, lane_of(top + j, lane));
                set_lane(top + j, lane, entry);
            }
        }
        return;
    }
    index_t j = 0;
    FOR_ROLLED(; j + COLUMNS <= n; j += COLUMNS)
        swap_rows(block, strip_of(block->lu + j, pitch, COLUMNS), k, chosen);
    FOR_ROLLED(; j < n; j++) swap_rows(block, strip_of(block->lu + j, pitch, 1), k, chosen);
}

// Take `count` finished rows out of row i of a strip, by a row of the factors or else a column.
// They are the first rows or else the last, and the most recently finished comes last, so that work
// on this row can start before that one is done.
FUNCTION void finish_row(const Block *block, const Strip strip, index_t i, index_t count,
                         const bool upper, const bool transposed)
{
    Number sums[COLUMNS];
    EACH_COLUMN(c, strip.width) sums[c] = AT(strip, i, c);
    FOR_ROLLED(index_t done = 0; done < count; done++) {
        const index_t k = upper == transposed ? done : block->n - 1 - done;
        const Number entry = block->lu[transposed ? k * block->pitch + i : i * block->pitch + k];
        EACH_COLUMN(c, strip.width) sums[c] = less_product(sums[c], entry, AT(strip, k, c));
    }
    EACH_COLUMN(c, strip.width)
        AT(strip, i, c) = upper ? product(sums[c], block->reciprocals[i]) : sums[c];
}

FUNCTION void factor_strip(Block *block, index_t first, const int width)
{
    const Strip strip = strip_of(block->lu + first, block->pitch, width);
    if (first)
        FOR_ROLLED(index_t i = 1; i < block->n; i++)
            finish_row(block, strip, i, min(i, first), false, false);

    FOR_ROLLED(int column = 0; column < width; column++) {
        const index_t k = first + column;
        fetch_ahead(block, k);
        bring_up_pivot_rows(block, k);
        const Number pivot = AT(strip, k, column);
        const mask zero = rough_size(pivot) == 0;
        note(block, zero, ZERO_PIVOT);
        note(block, !isfinite(rough_size(pivot)), OUT_OF_RANGE);
        const reals lift = rough_size(pivot) < REAL_TINY ? (reals)LIFT : (reals)1;
        const Number inverse = either(zero, pivot, inverse_of(scaled(pivot, lift)));
        block->reciprocals[k] = scaled(inverse, lift);

        Number top[COLUMNS];
        EACH_COLUMN(c, width) top[c] = AT(strip, k, c);
        FOR_ROLLED(index_t i = k + 1; i < block->n; i++) {
            const Number multiplier = product(scaled(AT(strip, i, column), lift), inverse);
            AT(strip, i, column) = multiplier;
            EACH_COLUMN(c, width)
                if (c > column) AT(strip, i, c) = less_product(AT(strip, i, c), multiplier, top[c]);
        }
    }
}

FUNCTION void factor(Block *block, reals norm)
{
    index_t first = 0;
    FOR_ROLLED(; first + COLUMNS <= block->n; first += COLUMNS) factor_strip(block, first, COLUMNS);
    FOR_ROLLED(; first < block->n; first++) factor_strip(block, first, 1);
    if (block->n <= ALWAYS_STABLE_ORDER) return;
    const reals highest = fmax(norm * (GROWTH_LIMIT / WEIGHT), REAL_TINY);
    mask grown = 0;
    FOR_ROLLED(index_t i = 0; i < block->n; i++)
        FOR_ROLLED(index_t j = i; j < block->n; j++)
            grown |= largest_part(block->lu[i * block->pitch + j]) > highest;
    note(block, grown, GROWN);
}

// Solve with L U, or its transpose, for `width` columns of x.
FUNCTION void substitute(const Block *block, const int width, const bool transposed)
{
    const Strip x = strip_of(block->x, COLUMNS, width);
    FOR_ROLLED(index_t i = 0; i < block->n; i++) finish_row(block, x, i, i, transposed, transposed);
    FOR_ROLLED(index_t i = 0; i < block->n; i++)
        finish_row(block, x, block->n - 1 - i, i, !transposed, transposed);
}

FUNCTION void invert(Block *block)
{
    const index_t n = block->n;
    FOR_ROLLED(index_t first = 0; first < n; first += COLUMNS) {
        FOR_ROLLED(index_t i = 0; i < n; i++) {
            const reals one = rough_size(block->order[i]) - (real)first;
            EACH_COLUMN(c, COLUMNS)
                block->x[i * COLUMNS + c] = real_number(one == (real)c ? (reals)1 : (reals)0);
        }
        substitute(block, COLUMNS, false);
        FOR_ROLLED(index_t i = 0; i < n; i++)
            EACH_COLUMN(c, COLUMNS)
                if (first + c < n)
                    block->inverse[i * block->pitch + first + c] = block->x[i * COLUMNS + c];
    }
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

// Solve for the probe, and for `width` of each problem's right-hand sides from number `first` on.
FUNCTION void solve_pass(const Job *job, Block *block, index_t first, index_t width, reals norm)
{
    const index_t n = block->n;
    const reals size = sqrt(norm);
    FOR_ROLLED(index_t i = 0; i < n; i++)
        EACH_COLUMN(c, COLUMNS)
            block->x[i * COLUMNS + c] = real_number(c == PROBE ? size * probe_entry(i) : 0);
    FOR_ROLLED(index_t c = 0; c < width; c++) {
        const GLOBAL scalar *b[WIDTH];
        EACH_LANE(lane) {
            const Problem problem = block->problems[lane];
            // A share that has run out repeats the last side, and stores nothing.
            const index_t side = min((first + c) * job->shares + problem.share, job->sides - 1);
            b[lane] = job->b + problem.matrix * job->b_step + side * job->b_across;
        }
        FOR_ROLLED(index_t i = 0; i < n; i++)
            EACH_LANE(lane)
                set_lane(block->x + i * COLUMNS + c, lane,
                         b[lane][source_row(block, i, lane) * job->b_down]);
    }
    reals sides[COLUMNS];
    const index_t judged = OPERATION == SOLVE ? width : 0;
    FOR_ROLLED(index_t c = 0; c < judged; c++) sides[c] = largest_entry(block, c);
    substitute(block, COLUMNS, false);
    FOR_ROLLED(index_t c = 0; c < judged; c++) {
        const reals answer = largest_entry(block, c);
        const mask underflowed = (sides[c] > 0) & ((sides[c] < REAL_TINY) | (answer < REAL_TINY));
        note(block, isnan(sides[c]), BAD_INPUT);
        note(block, isnan(answer) | underflowed, OUT_OF_RANGE);
    }
    FOR_ROLLED(index_t c = 0; c < width; c++)
        FOR_ROLLED(int lane = 0; lane < block->wanted; lane++) {
            const Problem problem = block->problems[lane];
            const index_t side = (first + c) * job->shares + problem.share;
            if (side >= job->sides) continue;
            GLOBAL scalar *out = job->out + problem.matrix * n * job->sides + side;
            FOR_ROLLED(index_t i = 0; i < n; i++)
                out[i * job->sides] = lane_of(block->x + i * COLUMNS + c, lane);
        }
}

FUNCTION void write_order(const Job *job, const Block *block)
{
    FOR_ROLLED(int lane = 0; lane < block->wanted; lane++)
        FOR_ROLLED(index_t i = 0; i < block->n; i++)
            job->order[block->problems[lane].matrix * block->n + i] = source_row(block, i, lane);
}

// The product of both norms by the method of job.cl, from the solution for the probe.
FUNCTION reals estimate(const Block *block, reals norm)
{
    const reals size = sqrt(norm);
    const Strip x = strip_of(block->x, COLUMNS, 1);
    FOR_ROLLED(index_t i = 0; i < block->n; i++)
        AT(x, i, 0) = scaled(conjugate_sign(AT(x, i, PROBE)), size);
    substitute(block, 1, true);
    reals largest = 0;
    FOR_ROLLED(index_t i = 0; i < block->n; i++) {
        largest = LARGER(largest, weight_of(AT(x, i, 0)));
        largest = fmax(largest, weight_of(block->reciprocals[i]) * size * (1.0f / (block->n - i)));
    }
    return size * largest;
}

FUNCTION void deliver_verdicts(const Job *job, const Block *block, reals weights)
{
    real products[WIDTH];
    integer flags[WIDTH];
    WIDE(vstore, WIDTH)(block->flags, 0, flags);
    WIDE(vstore, WIDTH)(weights, 0, products);
    FOR_ROLLED(int lane = 0; lane < block->wanted; lane++) {
        const index_t matrix = block->problems[lane].matrix, size = block->n * job->sides;
        report(job, matrix, flags[lane], products[lane]);
        if (OPERATION != FACTOR && flags[lane] & NO_ANSWER)
            FOR_ROLLED(index_t i = 0; i < size; i++) job->out[matrix * size + i] = no_answer();
    }
}

// The hint says that the kernel is vectorised already, or some compilers try across work-items.
__attribute__((vec_type_hint(reals))) KERNEL by_lanes(ARRAY(Number, workspace), JOB_PARAMETERS,
                                                      index_t n, index_t run)
{
    const Job job = JOB_ARGUMENTS;
    const index_t sides_each = (sides + shares - 1) / shares;
    Block block;
    block.n = n;
    // With a power of two between rows, a column would crowd into a few sets of the cache.
    block.pitch = n % 16 ? n : n + 1;
    block.lu = workspace + workspace_offset + group_id(0) * n * (2 * n + 4 + COLUMNS);
    block.reciprocals = block.lu + n * block.pitch;
    block.order = block.reciprocals + n;
    block.x = block.order + n;
    block.inverse = block.x + n * COLUMNS;

    const index_t end = min((group_id(0) + 1) * run, problems);
    for (index_t first = group_id(0) * run; first < end; first += WIDTH) {
        EACH_LANE(lane) block.problems[lane] = find_problem(&job, first + lane);
        block.wanted = min((index_t)WIDTH, end - first);
        block.flags = 0;
        block.next_input = (size_t)(job.a + (block.problems[0].matrix + WIDTH) * a_step);
        block.output = (size_t)(job.out + first * n * n);
        read_matrices(&job, &block);

        reals norm = 0, weights = WEIGHT * WEIGHT;
        if (OPERATION != SUBSTITUTE) {
            norm = norm_of(&block, block.lu);
            note(&block, isinf(norm), BAD_INPUT);
            factor(&block, norm);
        }
        if (OPERATION == INVERT) {
            invert(&block);
            weights = norm * norm_of(&block, block.inverse);
            write_matrices(&job, &block, block.inverse);
        }
        if (OPERATION == FACTOR) {
            write_matrices(&job, &block, block.lu);
            write_order(&job, &block);
        }
        if (HAS_RIGHT_SIDES)
            FOR_ROLLED(index_t side = 0; side < sides_each; side += SIDES_IN_PASS)
                solve_pass(&job, &block, side, min(sides_each - side, (index_t)SIDES_IN_PASS),
                           norm);
        if (OPERATION == FACTOR && job.estimates) solve_pass(&job, &block, 0, 0, norm);
        if (job.estimates) weights = estimate(&block, norm);
        if (OPERATION != SUBSTITUTE) deliver_verdicts(&job, &block, weights);
    }
}
