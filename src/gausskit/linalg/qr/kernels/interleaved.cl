// Least squares on a CPU, by the method of fits.cl: a work-item has WIDTH problems, one in each
// lane of its SIMD vectors. The steps are those of columns.cl, with a loop over the columns.
//
// Defines: WIDTH; N, ROWS, SIDES, IS_WIDE and the others of fits.cl.

#include "fits.cl"

#include "../../blas/batched/kernels/vectors.cl"

#if IS_DOUBLE
#define AS_REALS WIDE(as_double, WIDTH)
#define AS_BITS WIDE(as_long, WIDTH)
#define EXPONENT_BITS 0x7ff0000000000000L
#else
#define AS_REALS WIDE(as_float, WIDTH)
#define AS_BITS WIDE(as_int, WIDTH)
#define EXPONENT_BITS 0x7f800000
#endif

typedef union {
    Number all;
    real parts[PARTS][WIDTH];
} Lanes;

#define LANE(vector, lane) ((const real *)&(vector))[lane]

FUNCTION scalar entry_of(const Lanes *z, int lane)
{
#if IS_COMPLEX
    return make_scalar(z->parts[0][lane], z->parts[1][lane]);
#else
    return z->parts[0][lane];
#endif
}

FUNCTION void set_entry(Lanes *z, int lane, scalar value)
{
    z->parts[0][lane] = real_part(value);
#if IS_COMPLEX
    z->parts[1][lane] = value.y;
#endif
}

FUNCTION reals square_of(Number z) { return real_parts(product(conjugated(z), z)); }

FUNCTION reals size_of(Number z)
{
#if IS_COMPLEX
    return sqrt(square_of(z));
#else
    return fabs(z);
#endif
}

FUNCTION Number plus_scaled(Number c, Number z, reals factor)
{
#if IS_COMPLEX
    return number(c.re + z.re * factor, c.im + z.im * factor);
#else
    return c + z * factor;
#endif
}

// The largest power of two within a size, such that its reciprocal is a normal number too.
FUNCTION reals unit_of(reals size)
{
    return clamp(AS_REALS(AS_BITS(size) & EXPONENT_BITS), (reals)REAL_TINY, (reals)(1 / REAL_TINY));
}

// A block of `width` columns, all of A's or one of b's. Packed rows come in whole vectors.
FUNCTION void load_columns(const Fits *fits, const Piece *pieces, int top, int first,
                           const int width, Lanes block[][ROWS])
{
    const index_t down = down_of(fits, first);
    const GLOBAL scalar *corners[WIDTH];
    bool is_packed = down == width && (width == 1 || fits->a_across == 1);
    FOR_ROLLED(int lane = 0; lane < WIDTH; lane++) {
        corners[lane] = top_of(fits, pieces + lane, first) + top * down;
        is_packed &= top + ROWS <= pieces[lane].rows;
    }
    if (is_packed) {
        FOR_ROLLED(uint done = 0; done < ROWS * width * PARTS; done += WIDTH) {
            reals square[WIDTH];
            EACH_LANE(lane)
                square[lane] = WIDE(vload, WIDTH)(0, (const GLOBAL real *)corners[lane] + done);
            transpose(square);
            EACH_LANE(k) {
                const uint entry = (done + k) / PARTS;
                ((reals *)&block[first + entry % width][entry / width])[k % PARTS] = square[k];
            }
        }
        return;
    }
    FOR_ROLLED(int lane = 0; lane < WIDTH; lane++)
        FOR_ROLLED(int c = 0; c < width; c++) {
            const GLOBAL scalar *entry = corners[lane] + c * fits->a_across;
            const int rows = pieces[lane].rows - top;
            EACH_ROW(i)
                set_entry(&block[first + c][i], lane, i < rows ? entry[i * down] : from_real(0));
        }
}

// Stores the answer for a column of b, and adds to the lanes' `flags`. `block` holds the
// reflections, and `inverses` the reciprocals of R's diagonal.
FUNCTION void solve_wide(const Fits *fits, const Piece *pieces, int column, Lanes r[][N + 1],
                         Lanes block[][ROWS], const reals *inverses, const reals *units,
                         uint *flags)
{
    Lanes y[N], x[ROWS];
    uint ranges[WIDTH];
    FOR_ROLLED(int lane = 0; lane < WIDTH; lane++) {
        const GLOBAL scalar *b = top_of(fits, pieces + lane, column);
        ranges[lane] = 0;
        for (int j = 0; j < N; j++) {
            const scalar entry = b[j * fits->b_down];
            set_entry(y + j, lane, entry);
            ranges[lane] |= range_of_side(entry);
            if (!is_finite(entry)) flags[lane] |= BAD_INPUT;
        }
    }
    FOR_ROLLED(int j = 0; j < N; j++) {
        Number z = scaled(y[j].all, 1 / units[j]);
        for (int i = 0; i < j; i++) z = less_product(z, conjugated(r[j][i].all), y[i].all);
        y[j].all = scaled(z, inverses[j]);
    }
    EACH_ROW(i) x[i].all = real_number(0);
    FOR_ROLLED(int j = N - 1; j >= 0; j--) {
        Number minus_dot = real_number(0);
        EACH_ROW(i) minus_dot = less_product(minus_dot, conjugated(block[j][i].all), x[i].all);
        const Number amount = scaled(plus_scaled(y[j].all, minus_dot, inverses[j]), -inverses[j]);
        EACH_ROW(i) x[i].all = less_product(x[i].all, block[j][i].all, amount);
    }
    FOR_ROLLED(int lane = 0; lane < WIDTH; lane++) {
        if (!stores(fits, pieces + lane, column)) continue;
        for (int i = 0; i < fits->m; i++) {
            const scalar answer = *answer_of(fits, pieces + lane, i, column) =
                entry_of(x + i, lane);
            ranges[lane] |= range_of_answer(answer);
            if (!is_finite(answer)) flags[lane] |= OUT_OF_RANGE;
        }
        flags[lane] |= underflow_in(ranges[lane]);
    }
}

KERNEL by_lanes(FIT_PARAMETERS)
{
    const Fits fits = FIT_ARGUMENTS;
    Piece pieces[WIDTH];
    for (int lane = 0; lane < WIDTH; lane++)
        pieces[lane] = find_piece(&fits, group_id(0) * WIDTH + lane);
    Lanes r[COLUMNS][N + 1], block[COLUMNS][ROWS];
    // `poison` is NaN if a column is not finite, and `left` is its residual's square.
    reals units[COLUMNS], peaks[COLUMNS], left[COLUMNS], lengths[N], poison = 0;
    for (int c = 0; c < COLUMNS; c++) {
        units[c] = REAL_TINY;
        peaks[c] = left[c] = 0;
        for (int i = 0; i <= N; i++) r[c][i].all = real_number(0);
    }

    for (int top = 0; top < height; top += ROWS) {
        load_columns(&fits, pieces, top, 0, N, block);
        FOR_ROLLED(int c = N; c < COLUMNS; c++) load_columns(&fits, pieces, top, c, 1, block);
        FOR_ROLLED(int c = 0; c < COLUMNS; c++) {
            EACH_ROW(i) {
                peaks[c] = fmax(peaks[c], largest_part(block[c][i].all));
                poison += times_zero(block[c][i].all);
            }
            const reals unit = unit_of(peaks[c]), factor = 1 / unit;
            if (top) {
                const reals shrink = units[c] * factor;
                for (int i = 0; i < N; i++) r[c][i].all = scaled(r[c][i].all, shrink);
                left[c] *= shrink * shrink;
            }
            units[c] = unit;
            EACH_ROW(i)
                block[c][i].all =
                    scaled(IS_WIDE ? conjugated(block[c][i].all) : block[c][i].all, factor);
        }
        FOR_ROLLED(int j = 0; j < N; j++) {
            const reals old = real_parts(r[j][j].all);
            reals sum = 0;
            EACH_ROW(i) sum += square_of(block[j][i].all);
            sum += old * old;
            const mask reflects = sum >= NEGLIGIBLE;
            const reals norm = sqrt(sum), inverse = reflects ? 1 / norm : 0;
            const reals cosine = reflects ? old * inverse : 1;
            const reals gain = reflects ? 1 / (old + norm) : 0;
            r[j][j].all = real_number(reflects ? norm : old);
            FOR_ROLLED(int c = j + 1; c < COLUMNS; c++) {
                Number minus_dot = real_number(0);
                EACH_ROW(i)
                    minus_dot =
                        less_product(minus_dot, conjugated(block[j][i].all), block[c][i].all);
                const Number now = plus_scaled(scaled(r[c][j].all, cosine), minus_dot, -inverse);
                const Number amount = scaled(plus_scaled(r[c][j].all, now, 1), gain);
                r[c][j].all = now;
                EACH_ROW(i)
                    block[c][i].all = less_product(block[c][i].all, block[j][i].all, amount);
            }
        }
        for (int c = N; c < COLUMNS; c++)
            EACH_ROW(i) left[c] += square_of(block[c][i].all);
    }

    reals out_of_range = 0;
    for (int c = 0; c < COLUMNS; c++) {
        out_of_range = peaks[c] > 0 && peaks[c] < REAL_TINY ? 1 : out_of_range;
        r[c][N].all = real_number(sqrt(left[c]));
        left[c] = left[c] * units[c] * units[c];
    }
    if (parts > 1) {
        FOR_ROLLED(int c = 0; c < COLUMNS; c++)
            FOR_ROLLED(int i = 0; i <= N; i++) {
                r[c][i].all = scaled(r[c][i].all, units[c] + poison);
                FOR_ROLLED(int lane = 0; lane < WIDTH; lane++)
                    if (stores(&fits, pieces + lane, c))
                        store_reduced(&fits, pieces + lane, i, c, entry_of(&r[c][i], lane));
            }
        return;
    }

    reals norm = 0, inverse_norm = 0, inverses[N];
    FOR_ROLLED(int c = 0; c < N; c++) {
        reals sum = 0, length = 0;
        for (int i = 0; i <= c; i++) {
            sum += size_of(r[c][i].all);
            length += square_of(r[c][i].all);
        }
        lengths[c] = sqrt(length);
        inverses[c] = 1 / real_parts(r[c][c].all);
        norm = LARGER(norm, sum / lengths[c]);
    }
    uint faults[WIDTH] = {0};
    FOR_ROLLED(int c = N; IS_WIDE && c < N + min(sides, (index_t)SIDES); c++)
        solve_wide(&fits, pieces, c, r, block, inverses, units, faults);
    // From the last column back, since each needs the earlier ones as they are.
    FOR_ROLLED(int c = COLUMNS - 1; c >= 0; c--) {
        reals weight = 0;
        FOR_ROLLED(int j = min(c, N) - 1; j >= 0; j--) {
            const Number z = scaled(r[c][j].all, inverses[j]);
            for (int i = 0; i < j; i++) r[c][i].all = less_product(r[c][i].all, r[j][i].all, z);
            weight += size_of(z) * lengths[j];
            if (c >= N) {
                const Number answer = r[c][j].all = scaled(z, units[c] / units[j]);
                const mask lost =
                    largest_part(answer) < REAL_TINY && largest_part(z) > REAL_EPSILON;
                out_of_range = (lost ? 1 : out_of_range) + times_zero(answer);
            }
        }
        if (c < N) inverse_norm = LARGER(inverse_norm, (weight + lengths[c]) * inverses[c]);
    }
    const reals estimates = 1 / (norm * inverse_norm);
    FOR_ROLLED(int lane = 0; lane < WIDTH && pieces[lane].wanted; lane++) {
        const Piece *piece = pieces + lane;
        uint flags = faults[lane] | (LANE(poison, lane) == 0 ? 0 : BAD_INPUT)
                     | (LANE(out_of_range, lane) == 0 ? 0 : OUT_OF_RANGE);
        flags = with_rank(flags, LANE(estimates, lane), tolerance);
        for (int c = N; c < N + SIDES && stores(&fits, piece, c); c++) {
            if (flags & NO_ANSWER)
                for (int i = 0; i < (IS_WIDE ? m : N); i++)
                    *answer_of(&fits, piece, i, c) = no_answer();
            else if (!IS_WIDE)
                for (int i = 0; i < N; i++)
                    *answer_of(&fits, piece, i, c) = entry_of(&r[c][i], lane);
            *residual_of(&fits, piece, c) = IS_WIDE ? 0 : LANE(left[c], lane);
        }
        conclude(&fits, piece, flags, LANE(estimates, lane));
    }
}
