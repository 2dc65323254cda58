// Cholesky and triangular solves on CPUs, on the blocks of interleaving.cl.
//
// The factor is made row by row below the diagonal, with its adjoint above, so that the shared
// inner loop serves as it does for LU. The estimate is that of conclude.cl. An inverse is W' W,
// with W = inv(L) made in the order that elimination.cl explains.
//
// Defines: OPERATION, WIDTH, COLUMNS, GIVEN if the triangle is the input, TRANSPOSED if matrices
// are packed and column-major, and WRITES_UPPER to store a factor's transpose.

#include "../../blas/batched/kernels/interleaving.cl"

#define ENTRY(matrices, i, j) (matrices)[(i) * block->pitch + (j)]
// The roots of A's diagonal take the place of an order.
#define ROOT(i) real_parts(block->order[i])

// Of the lower triangle as a Hermitian matrix, with each row and column scaled by a real `scales`.
FUNCTION reals scaled_norm(const Block *block, const GLOBAL Number *matrices,
                           const GLOBAL Number *scales)
{
    reals norm = 0;
    FOR_ROLLED(index_t i = 0; i < block->n; i++) {
        reals sum = 0;
        FOR_ROLLED(index_t j = 0; j < block->n; j++)
            sum += weight_of(ENTRY(matrices, max(i, j), min(i, j))) * real_parts(scales[j]);
        norm = LARGER(norm, sum * real_parts(scales[i]));
    }
    return norm;
}

// Bring the triangle below the diagonal, and look at each entry once.
FUNCTION void take_triangle(const Job *job, Block *block)
{
    reals zero = 0;
    FOR_ROLLED(index_t i = 0; i < block->n; i++) {
        FOR_ROLLED(index_t j = 0; j < i; j++) {
            const Number entry = TRANSPOSED ? ENTRY(block->lu, j, i) : ENTRY(block->lu, i, j);
            ENTRY(block->lu, i, j) = entry;
            zero += times_zero(entry);
        }
        Number pivot = ENTRY(block->lu, i, i);
        if (!GIVEN) pivot = real_number(real_parts(pivot));
        if (GIVEN && job->options & UNIT_DIAGONAL) pivot = real_number(1);
        zero += times_zero(ENTRY(block->lu, i, i) = pivot);
        if (GIVEN) {
            note(block, rough_size(pivot) == 0, ZERO_PIVOT);
            note(block, !isfinite(rough_size(pivot)), OUT_OF_RANGE);
        } else {
            note(block, real_parts(pivot) < REAL_TINY, OUT_OF_RANGE);
            block->order[i] = pivot = real_number(sqrt(real_parts(pivot)));
        }
        block->reciprocals[i] = inverse_of(pivot);
    }
    note(block, zero != 0, BAD_INPUT);
}

FUNCTION void factor_strip(Block *block, index_t first, const int width)
{
    const Strip strip = strip_of(block->lu + first, block->pitch, width);
    if (first)
        FOR_ROLLED(index_t i = first; i < block->n; i++)
            finish_row(block, strip, i, first, false, false, false);

    FOR_ROLLED(int column = 0; column < width; column++) {
        const index_t k = first + column;
        fetch_ahead(block, k);
        const reals pivot = real_parts(AT(strip, k, column));
        const mask is_sound = (pivot > 0) & isfinite(pivot);
        const reals root = is_sound ? sqrt(pivot) : (reals)NAN, inverse = 1 / root;
        note(block, !is_sound, NOT_POSITIVE);
        AT(strip, k, column) = real_number(root);
        block->reciprocals[k] = real_number(inverse);
        FOR_ROLLED(index_t i = k + 1; i < block->n; i++) {
            const Number entry = AT(strip, i, column) = scaled(AT(strip, i, column), inverse);
            ENTRY(block->lu, k, i) = conjugated(entry);
            EACH_COLUMN(c, width)
                if (c > column && first + c <= i)
                    AT(strip, i, c) = less_product(AT(strip, i, c), entry, AT(strip, k, c));
        }
    }
}

FUNCTION void factor(Block *block)
{
    index_t first = 0;
    FOR_ROLLED(; first + COLUMNS <= block->n; first += COLUMNS) factor_strip(block, first, COLUMNS);
    FOR_ROLLED(; first < block->n; first++) factor_strip(block, first, 1);
}

FUNCTION void substitute(const Job *job, Block *block)
{
    const Strip x = strip_of(block->x, COLUMNS, COLUMNS);
    if (!GIVEN || job->options & FORWARD)
        FOR_ROLLED(index_t i = 0; i < block->n; i++) finish_row(block, x, i, i, false, false, true);
    conjugate_if(true, block);
    if (!GIVEN || job->options & BACKWARD)
        FOR_ROLLED(index_t i = 0; i < block->n; i++)
            finish_row(block, x, block->n - 1 - i, i, false, true, true);
    conjugate_if(true, block);
}

// The transpose of W takes the upper triangle, with the diagonal.
FUNCTION void invert(Block *block)
{
    FOR_ROLLED(index_t j = block->n - 1; j >= 0; j--) {
        ENTRY(block->lu, j, j) = block->reciprocals[j];
        FOR_ROLLED(index_t i = j + 1; i < block->n; i++) {
            Number sum = real_number(0);
            FOR_ROLLED(index_t k = j + 1; k <= i; k++)
                sum = less_product(sum, ENTRY(block->lu, k, i), ENTRY(block->lu, k, j));
            ENTRY(block->lu, j, i) = scaled(sum, real_parts(block->reciprocals[j]));
        }
    }
    FOR_ROLLED(index_t i = 0; i < block->n; i++)
        FOR_ROLLED(index_t j = 0; j <= i; j++) {
            Number sum = real_number(0);
            FOR_ROLLED(index_t k = i; k < block->n; k++) {
                const Number negative = scaled(conjugated(ENTRY(block->lu, i, k)), -1);
                sum = less_product(sum, negative, ENTRY(block->lu, j, k));
            }
            if (j == i) sum = real_number(real_parts(sum));
            ENTRY(block->inverse, j, i) = WRITES_UPPER ? sum : conjugated(sum);
            ENTRY(block->inverse, i, j) = WRITES_UPPER ? conjugated(sum) : sum;
        }
}

FUNCTION void solve_pass(const Job *job, Block *block, index_t first, index_t width)
{
    reals sides[COLUMNS];
    load_sides(job, block, first, width, false, sides);
    if (!GIVEN)
        FOR_ROLLED(index_t i = 0; i < block->n; i++)
            block->x[i * COLUMNS + PROBE] = scaled(block->x[i * COLUMNS + PROBE], ROOT(i));
    conjugate_if(job->options & CONJUGATED, block);
    substitute(job, block);
    conjugate_if(job->options & CONJUGATED, block);
    store_sides(job, block, first, width, false, sides);
}

FUNCTION reals estimate(const Block *block)
{
    reals squares = 0, products = 0, largest = 0;
    FOR_ROLLED(index_t i = 0; i < block->n; i++) {
        const Number entry = scaled(block->x[i * COLUMNS + PROBE], ROOT(i));
        const reals ratio = ROOT(i) * real_parts(block->reciprocals[i]);
        squares += real_parts(product(entry, conjugated(entry)));
        products += probe_entry(i) * real_parts(entry);
        largest = fmax(largest, ratio * ratio);
    }
    return LARGER(largest, squares / fabs(products));
}

FUNCTION void keep_one_triangle(Block *block)
{
    FOR_ROLLED(index_t i = 0; i < block->n; i++)
        FOR_ROLLED(index_t j = 0; j < i; j++) {
            ENTRY(block->lu, j, i) = WRITES_UPPER ? ENTRY(block->lu, i, j) : real_number(0);
            if (WRITES_UPPER) ENTRY(block->lu, i, j) = real_number(0);
        }
}

KERNEL by_lanes(LANES_PARAMETERS)
{
    Job job = JOB_ARGUMENTS;
    if (TRANSPOSED) job.a_down = n, job.a_across = 1;
    const index_t sides_each = (sides + shares - 1) / shares;
    Block block;
    open_workspace(&block, workspace + workspace_offset, n);

    const index_t end = min((group_id(0) + 1) * run, problems);
    for (index_t first = group_id(0) * run; first < end; first += WIDTH) {
        next_block(&job, &block, first, end);
        take_triangle(&job, &block);
        reals norm = 0, weights = WEIGHT * WEIGHT;
        if (!GIVEN) {
            norm = scaled_norm(&block, block.lu, block.reciprocals);
            factor(&block);
        }
        if (OPERATION == INVERT) {
            invert(&block);
            weights = norm * scaled_norm(&block, block.inverse, block.order);
            write_matrices(&job, &block, block.inverse);
        }
        const bool is_probed = !GIVEN && estimates(&job);
        const index_t width = HAS_RIGHT_SIDES ? sides_each : 0;
        FOR_ROLLED(index_t side = 0; side < max(width, (index_t)is_probed); side += SIDES_IN_PASS)
            solve_pass(&job, &block, side, min(width - side, (index_t)SIDES_IN_PASS));
        if (is_probed) weights = norm * WEIGHT * estimate(&block);
        if (OPERATION == FACTOR && !GIVEN) {
            keep_one_triangle(&block);
            write_matrices(&job, &block, block.lu);
        }
        // Without an estimate a failed factor stays as it is, to show where it broke down.
        const bool spoils = OPERATION != FACTOR || is_probed;
        if (OPERATION != SUBSTITUTE) deliver_verdicts(&job, &block, weights, spoils);
    }
    finish_streams();
}
