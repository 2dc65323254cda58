// LU on CPUs, on the blocks of interleaving.cl.
//
// It is left-looking, in strips of COLUMNS, and swaps rows by masks. An inverse is the solution for
// the identity.
//
// Defines: OPERATION, WIDTH, COLUMNS, and ADJOINT to substitute with the conjugate transpose.

#include "../../blas/batched/kernels/interleaving.cl"

FUNCTION void start_order(const Job *job, Block *block)
{
    const index_t n = block->n;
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

FUNCTION void factor_strip(Block *block, index_t first, const int width)
{
    const Strip strip = strip_of(block->lu + first, block->pitch, width);
    if (first)
        FOR_ROLLED(index_t i = 1; i < block->n; i++)
            finish_row(block, strip, i, min(i, first), false, false, false);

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
    FOR_ROLLED(index_t i = 0; i < block->n; i++)
        finish_row(block, x, i, i, transposed, transposed, transposed);
    FOR_ROLLED(index_t i = 0; i < block->n; i++)
        finish_row(block, x, block->n - 1 - i, i, !transposed, transposed, !transposed);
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

// Solve for the probe, and for `width` of each problem's right-hand sides from number `first` on.
FUNCTION void solve_pass(const Job *job, Block *block, index_t first, index_t width, reals norm)
{
    reals sides[COLUMNS];
    load_sides(job, block, first, width, !ADJOINT, sides);
    const reals size = sqrt(norm);
    if (OPERATION != SUBSTITUTE)
        FOR_ROLLED(index_t i = 0; i < block->n; i++)
            block->x[i * COLUMNS + PROBE] = scaled(block->x[i * COLUMNS + PROBE], size);
    conjugate_if(ADJOINT, block);
    substitute(block, COLUMNS, ADJOINT);
    conjugate_if(ADJOINT, block);
    store_sides(job, block, first, width, ADJOINT, sides);
}

FUNCTION void write_order(const Job *job, const Block *block)
{
    FOR_ROLLED(int lane = 0; lane < block->wanted; lane++)
        FOR_ROLLED(index_t i = 0; i < block->n; i++)
            job->order[block->problems[lane].matrix * block->n + i] =
                source_row(block, i, lane, true);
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

KERNEL by_lanes(LANES_PARAMETERS)
{
    const Job job = JOB_ARGUMENTS;
    const index_t sides_each = (sides + shares - 1) / shares;
    Block block;
    open_workspace(&block, workspace + workspace_offset, n);

    const index_t end = min((group_id(0) + 1) * run, problems);
    for (index_t first = group_id(0) * run; first < end; first += WIDTH) {
        next_block(&job, &block, first, end);
        start_order(&job, &block);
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
        if (OPERATION == FACTOR && estimates(&job)) solve_pass(&job, &block, 0, 0, norm);
        if (estimates(&job)) weights = estimate(&block, norm);
        if (OPERATION != SUBSTITUTE) deliver_verdicts(&job, &block, weights, OPERATION != FACTOR);
    }
    finish_streams();
}
