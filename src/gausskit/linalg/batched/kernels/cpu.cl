// The CPU kernel: each lane of a SIMD vector works on a different matrix.
//
// A group is one work-item, which takes a run of problems, WIDTH at a time. It interleaves their
// matrices in its part of `workspace` and factors them by LU, swapping rows by masks. Substitution
// keeps COLUMNS columns of a row in registers. An inverse is the solution for the identity, whose
// zeros are skipped. The order n is an argument, so one build serves every size.
//
// The workspace holds n rows of n + 1 numbers, the last of which is the row's original number; then
// n reciprocals of pivots; then n rows of COLUMNS numbers.

#include "job.cl"

#define JOINED(name, width) name##width
#define WIDE(name, width) JOINED(name, width)
#if IS_DOUBLE
typedef WIDE(double, WIDTH) reals;
typedef WIDE(long, WIDTH) mask;
#else
typedef WIDE(float, WIDTH) reals;
typedef WIDE(int, WIDTH) mask;
#endif

#define EACH_LANE(lane) UNROLL for (int lane = 0; lane < WIDTH; lane++)
#define EACH_COLUMN(c) UNROLL for (int c = 0; c < COLUMNS; c++)

// One scalar of each matrix. Zero times a number is zero if it is finite, and NaN otherwise.
#if IS_COMPLEX

typedef struct { reals re, im; } Number;

FUNCTION Number number(reals re, reals im) { const Number z = {re, im}; return z; }
FUNCTION Number real_number(reals x) { return number(x, 0); }
FUNCTION Number scaled(Number a, reals x) { return number(a.re * x, a.im * x); }
FUNCTION reals rough_size(Number a) { return fabs(a.re) + fabs(a.im); }
FUNCTION reals times_zero(Number a) { return a.re * 0 + a.im * 0; }

FUNCTION Number either(mask first, Number a, Number b)
{
    return number(first ? a.re : b.re, first ? a.im : b.im);
}

FUNCTION Number product(Number a, Number b)
{
    return number(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
}

FUNCTION Number less_product(Number c, Number a, Number b)
{
    return number(c.re - a.re * b.re + a.im * b.im, c.im - a.re * b.im - a.im * b.re);
}

// Smith's method, as in the prelude.
FUNCTION Number inverse_of(Number a)
{
    const mask wide = fabs(a.re) >= fabs(a.im);
    const reals large = wide ? a.re : a.im, small = wide ? a.im : a.re;
    const reals ratio = small / large, factor = 1 / (ratio * small + large);
    return either(wide, number(factor, -ratio * factor), number(ratio * factor, -factor));
}

FUNCTION reals weight_of(Number a)
{
    const reals x = fabs(a.re) * WEIGHT, y = fabs(a.im) * WEIGHT;
    return MODULUS(x + y, fabs(x - y));
}

FUNCTION Number conjugate_sign(Number a)
{
    const reals weight = weight_of(a);
    return either(weight >= REAL_TINY, scaled(number(a.re, -a.im), WEIGHT / weight), real_number(1));
}

FUNCTION scalar lane_of(const GLOBAL Number *a, int lane)
{
    const GLOBAL real *parts = (const GLOBAL real *)a;
    return make_scalar(parts[lane], parts[WIDTH + lane]);
}

FUNCTION void set_lane(GLOBAL Number *a, int lane, scalar value)
{
    GLOBAL real *parts = (GLOBAL real *)a;
    parts[lane] = value.x;
    parts[WIDTH + lane] = value.y;
}

#else

typedef reals Number;

FUNCTION Number real_number(reals x) { return x; }
FUNCTION Number scaled(Number a, reals x) { return a * x; }
FUNCTION reals rough_size(Number a) { return fabs(a); }
FUNCTION reals times_zero(Number a) { return a * 0; }
FUNCTION Number either(mask first, Number a, Number b) { return first ? a : b; }
FUNCTION Number product(Number a, Number b) { return a * b; }
FUNCTION Number less_product(Number c, Number a, Number b) { return c - a * b; }
FUNCTION Number inverse_of(Number a) { return 1 / a; }
FUNCTION reals weight_of(Number a) { return fabs(a) * WEIGHT; }
FUNCTION Number conjugate_sign(Number a) { return copysign((reals)1, a); }
FUNCTION scalar lane_of(const GLOBAL Number *a, int lane) { return ((const GLOBAL real *)a)[lane]; }
FUNCTION void set_lane(GLOBAL Number *a, int lane, scalar value) { ((GLOBAL real *)a)[lane] = value; }

#endif

typedef struct {
    index_t n, pitch;
    GLOBAL Number *lu, *inverses, *x;
    Problem problems[WIDTH];
    int wanted;     // how many of them
    reals trouble;  // a status, held as a real
} Block;

FUNCTION void note(Block *block, mask where, uint status)
{
    block->trouble = where ? fmax(block->trouble, (real)status) : block->trouble;
}

FUNCTION index_t source_row(const Block *block, index_t i, int lane)
{
    return (int)real_part(lane_of(block->lu + i * block->pitch + block->n, lane));
}

FUNCTION void read_matrices(const Job *job, Block *block)
{
    index_t starts[WIDTH];
    for (int lane = 0; lane < WIDTH; lane++) starts[lane] = block->problems[lane].matrix * job->a_step;
    for (index_t i = 0; i < block->n; i++) {
        GLOBAL Number *row = block->lu + i * block->pitch;
        ROLLED for (index_t j = 0; j < block->n; j++) {
            const GLOBAL scalar *entry = job->a + i * job->a_down + j * job->a_across;
            EACH_LANE(lane) set_lane(row + j, lane, entry[starts[lane]]);
        }
#if OPERATION == SUBSTITUTE
        for (int lane = 0; lane < WIDTH; lane++)
            set_lane(row + block->n, lane,
                     from_real(job->order[block->problems[lane].matrix * job->order_step + i]));
        block->inverses[i] = inverse_of(row[i]);
#else
        row[block->n] = real_number((real)i);
#endif
    }
}

FUNCTION reals column_weight(const GLOBAL Number *column, index_t n, index_t pitch)
{
    reals sum = 0;
    for (index_t i = 0; i < n; i++) sum += weight_of(column[i * pitch]);
    return sum;
}

FUNCTION void bring_up_pivot_rows(Block *block, index_t k)
{
    GLOBAL Number *top = block->lu + k * block->pitch;
    reals largest = rough_size(top[k]), chosen = (real)k;
    for (index_t i = k + 1; i < block->n; i++) {
        const reals size = rough_size(block->lu[i * block->pitch + k]);
        const mask larger = size > largest;
        largest = larger ? size : largest;
        chosen = larger ? (reals)i : chosen;
    }
    for (index_t i = k + 1; i < block->n; i++) {
        const mask swap = chosen == (real)i;
        if (!any(swap)) continue;
        GLOBAL Number *row = block->lu + i * block->pitch;
        ROLLED for (index_t j = 0; j <= block->n; j++) {
            const Number upper = top[j], lower = row[j];
            top[j] = either(swap, lower, upper);
            row[j] = either(swap, upper, lower);
        }
    }
}

FUNCTION void factor(Block *block)
{
    for (index_t k = 0; k < block->n; k++) {
        bring_up_pivot_rows(block, k);
        const GLOBAL Number *top = block->lu + k * block->pitch;
        const Number pivot = top[k];
        const mask zero = rough_size(pivot) == 0;
        note(block, zero, SINGULAR);
        note(block, times_zero(pivot) != 0, OVERFLOWED);
        const reals lift = rough_size(pivot) < REAL_TINY ? (reals)LIFT : (reals)1;
        const Number inverse = either(zero, pivot, inverse_of(scaled(pivot, lift)));
        block->inverses[k] = scaled(inverse, lift);
        for (index_t i = k + 1; i < block->n; i++) {
            GLOBAL Number *row = block->lu + i * block->pitch;
            const Number multiplier = row[k] = product(scaled(row[k], lift), inverse);
            ROLLED for (index_t j = k + 1; j < block->n; j++)
                row[j] = less_product(row[j], multiplier, top[j]);
        }
    }
}

// Finish row i of `width` columns of x, from the rows in [from, to) and a line of the factors.
FUNCTION void finish_row(Block *block, index_t i, index_t from, index_t to, const int width,
                         const bool upper, const bool transposed)
{
    const GLOBAL Number *line = block->lu + i * (transposed ? 1 : block->pitch);
    Number sums[COLUMNS];
    UNROLL for (int c = 0; c < width; c++) sums[c] = block->x[i * COLUMNS + c];
    ROLLED for (index_t k = from; k < to; k++) {
        const Number entry = line[k * (transposed ? block->pitch : 1)];
        UNROLL for (int c = 0; c < width; c++)
            sums[c] = less_product(sums[c], entry, block->x[k * COLUMNS + c]);
    }
    UNROLL for (int c = 0; c < width; c++)
        block->x[i * COLUMNS + c] = upper ? product(sums[c], block->inverses[i]) : sums[c];
}

// Solve with L U, or its transpose, for `width` columns of x that are zero above the row `top`.
FUNCTION void substitute(Block *block, index_t top, const int width, const bool transposed)
{
    for (index_t i = top; i < block->n; i++) finish_row(block, i, top, i, width, transposed, transposed);
    for (index_t i = block->n - 1; i >= 0; i--)
        finish_row(block, i, i + 1, block->n, width, !transposed, transposed);
}

// Returns the norm of the inverse. Column k of inv(L U) is the column of its row's original number.
FUNCTION reals invert(const Job *job, Block *block)
{
    const index_t n = block->n;
    reals norm = 0;
    for (index_t first = 0; first < n; first += COLUMNS) {
        for (index_t i = 0; i < n; i++)
            EACH_COLUMN(c) block->x[i * COLUMNS + c] = real_number((real)(i == first + c));
        substitute(block, first, COLUMNS, false);
        ROLLED for (index_t c = 0; c < min((index_t)COLUMNS, n - first); c++) {
            norm = LARGER(norm, column_weight(block->x + c, n, COLUMNS));
            ROLLED for (int lane = 0; lane < block->wanted; lane++) {
                GLOBAL scalar *out = job->out + block->problems[lane].matrix * n * n
                                     + source_row(block, first + c, lane);
                ROLLED for (index_t i = 0; i < n; i++)
                    out[i * n] = lane_of(block->x + i * COLUMNS + c, lane);
            }
        }
    }
    return norm;
}

FUNCTION mask not_finite(const Block *block, index_t width)
{
    reals zero = 0;
    for (index_t i = 0; i < block->n; i++)
        ROLLED for (index_t c = 0; c < width; c++) zero += times_zero(block->x[i * COLUMNS + c]);
    return zero != 0;
}

FUNCTION void solve(const Job *job, Block *block)
{
    const index_t n = block->n, rounds = (job->sides + job->shares - 1) / job->shares;
    for (index_t first = 0; first < rounds; first += COLUMNS) {
        const index_t width = min((index_t)COLUMNS, rounds - first);
        for (index_t i = 0; i < n * COLUMNS; i++) block->x[i] = real_number(0);
        ROLLED for (index_t c = 0; c < width; c++)
            ROLLED for (int lane = 0; lane < block->wanted; lane++) {
                const Problem problem = block->problems[lane];
                const index_t side = (first + c) * job->shares + problem.share;
                if (side >= job->sides) continue;
                const GLOBAL scalar *b = job->b + problem.matrix * job->b_step + side * job->b_across;
                ROLLED for (index_t i = 0; i < n; i++)
                    set_lane(block->x + i * COLUMNS + c, lane, b[source_row(block, i, lane) * job->b_down]);
            }
        note(block, not_finite(block, width), NOT_FINITE);
        if (width == 1) substitute(block, 0, 1, false);
        else substitute(block, 0, COLUMNS, false);
        note(block, not_finite(block, width), OVERFLOWED);
        ROLLED for (index_t c = 0; c < width; c++)
            ROLLED for (int lane = 0; lane < block->wanted; lane++) {
                const Problem problem = block->problems[lane];
                const index_t side = (first + c) * job->shares + problem.share;
                if (side >= job->sides) continue;
                GLOBAL scalar *out = job->out + problem.matrix * n * job->sides + side;
                ROLLED for (index_t i = 0; i < n; i++)
                    out[i * job->sides] = lane_of(block->x + i * COLUMNS + c, lane);
            }
    }
}

FUNCTION void store_factors(const Job *job, const Block *block)
{
    const index_t n = block->n;
    ROLLED for (int lane = 0; lane < block->wanted; lane++)
        for (index_t i = 0; i < n; i++) {
            const index_t row = block->problems[lane].matrix * n + i;
            job->order[row] = source_row(block, i, lane);
            ROLLED for (index_t j = 0; j < n; j++)
                job->out[row * n + j] = lane_of(block->lu + i * block->pitch + j, lane);
        }
}

// The product of both norms, by the method of job.cl.
FUNCTION reals estimate(Block *block, reals norm)
{
    const reals size = sqrt(norm);
    GLOBAL Number *x = block->x;
    for (index_t i = 0; i < block->n; i++) x[i * COLUMNS] = real_number(size * probe_entry(i));
    substitute(block, 0, 1, false);
    for (index_t i = 0; i < block->n; i++) x[i * COLUMNS] = scaled(conjugate_sign(x[i * COLUMNS]), size);
    substitute(block, 0, 1, true);
    reals largest = 0;
    for (index_t i = 0; i < block->n; i++) {
        largest = LARGER(largest, weight_of(x[i * COLUMNS]));
        largest = fmax(largest, weight_of(block->inverses[i]) * size * (1.0f / (block->n - i)));
    }
    return size * largest;
}

FUNCTION void deliver_verdicts(const Job *job, const Block *block, reals weights)
{
    real troubles[WIDTH], products[WIDTH];
    WIDE(vstore, WIDTH)(block->trouble, 0, troubles);
    WIDE(vstore, WIDTH)(weights, 0, products);
    ROLLED for (int lane = 0; lane < block->wanted; lane++) {
        const Problem problem = block->problems[lane];
#if OPERATION == SUBSTITUTE
        const uint trouble = job->status[problem.matrix * job->status_step];
#else
        const uint trouble = (int)troubles[lane];
        report(job, problem.number, trouble, products[lane]);
#endif
        if (OPERATION == FACTOR || trouble < SINGULAR) continue;
        for (index_t i = 0; i < block->n; i++)
            ROLLED for (index_t side = problem.share; side < job->sides; side += job->shares)
                job->out[(problem.matrix * block->n + i) * job->sides + side] = no_answer();
    }
}

// Says that the kernel is vectorised already, or some compilers would try across work-items.
__attribute__((vec_type_hint(reals)))
KERNEL by_lanes(JOB_PARAMETERS, ARRAY(Number, workspace), index_t n, index_t run, index_t estimating)
{
    const Job job = JOB_ARGUMENTS;
    Block block;
    block.n = n;
    block.pitch = n + 1;
    block.lu = workspace + workspace_offset + group_id(0) * n * (n + 2 + COLUMNS);
    block.inverses = block.lu + n * block.pitch;
    block.x = block.inverses + n;

    const index_t end = min((group_id(0) + 1) * run, problems);
    for (index_t first = group_id(0) * run; first < end; first += WIDTH) {
        for (int lane = 0; lane < WIDTH; lane++) block.problems[lane] = find_problem(&job, first + lane);
        block.wanted = min((index_t)WIDTH, end - first);
        block.trouble = OK;
        read_matrices(&job, &block);

        reals norm = 0, weights = WEIGHT * WEIGHT;
        if (OPERATION != SUBSTITUTE) {
            for (index_t j = 0; j < n; j++) norm = LARGER(norm, column_weight(block.lu + j, n, block.pitch));
            note(&block, isinf(norm), NOT_FINITE);
            factor(&block);
        }
        if (OPERATION == INVERT) weights = norm * invert(&job, &block);
        if (HAS_RIGHT_SIDES) solve(&job, &block);
        if (OPERATION == FACTOR) store_factors(&job, &block);
        if ((OPERATION == SOLVE || OPERATION == FACTOR) && estimating) weights = estimate(&block, norm);
        deliver_verdicts(&job, &block, weights);
    }
}
