// Middling least squares in one launch: a chain of groups, each with WIDTH columns of [A | b] in its
// registers. `triangle` gets [R | c] by columns, with reciprocals on the diagonal.
//
// The method is modified Gram-Schmidt, which in rounding too is the Householder QR of fits.cl, of A
// under a triangle of zeros (Björck and Paige, 1992). A group takes the earlier groups' unit vectors
// out of its columns as they arrive, and then makes and posts its own. A diagonal of the columns'
// lengths stands under A and takes no part in the sums. So it ends as the inverse of R with unit
// columns, which gives the verdict. `peaks` and `measures` are those of conclude.cl.
//
// A work-item has ROWS rows of A, and EXTRA of that diagonal. A matrix's `mail` starts as zeros: a
// row for the counter from which groups take their places, and then the vectors. So a group waits
// only for groups that have started. No real that is posted is +0, so each announces itself.
//
// Groups: (columns, 1, matrix), of a multiple of 32 work-items.
//
// Defines: ROWS, EXTRA, and WIDTH, a power of two up to 32.

#include "../../kernels/status.cl"
#include "scaling.cl"

#define WARP 32
#define WARPS (GROUP_X / WARP)
#define HEIGHT (ROWS + EXTRA)
#define PARTS (1 + IS_COMPLEX)
#define REALS (HEIGHT * PARTS)
#define EACH_OF(i, count) FOR_UNROLLED(int i = 0; i < (count); i++)

typedef struct {
    scalar sums[2][WARPS][WIDTH];  // The halves take turns.
    scalar lanes[HAS_SHUFFLES ? 1 : GROUP_X];
    uint peaks[WIDTH], place;
} Board;

typedef struct {
    scalar columns[WIDTH][HEIGHT];
    LOCAL Board *board;
    int turn;
} Link;

FUNCTION scalar from_lane(const Link *link, scalar value, int lane)
{
#if HAS_SHUFFLES
    return lane_scalar(value, lane);
#else
    BARRIER();
    link->board->lanes[local_id(0)] = value;
    BARRIER();
    return link->board->lanes[local_id(0) / WARP * WARP + lane];
#endif
}

// The group's total of number local_id(0) % WIDTH of the values, which are spoilt.
FUNCTION scalar total_of(Link *link, scalar *values)
{
    const uint item = local_id(0), lane = item % WARP;
    // While a lane has several values, it hands half of them over.
    EACH_OF(round, 5) {
        const int distance = WARP / 2 >> round, kept = WIDTH / 2 >> round;
        const bool is_upper = lane & distance;
        EACH_OF(c, WIDTH / 2)
            if (c < kept) {
                const scalar low = values[c], high = values[c + kept];
                const scalar other = from_lane(link, is_upper ? low : high, lane ^ distance);
                values[c] = add(is_upper ? high : low, other);
            }
        if (!kept) values[0] = add(values[0], from_lane(link, values[0], lane ^ distance));
    }
    link->turn ^= 1;
    if (lane % (WARP / WIDTH) == 0)
        link->board->sums[link->turn][item / WARP][lane / (WARP / WIDTH)] = values[0];
    BARRIER();
    scalar sums[2 * WARPS - 1];  // a tree
    EACH_OF(warp, WARPS) sums[warp] = link->board->sums[link->turn][warp][item % WIDTH];
    EACH_OF(i, WARPS - 1) sums[WARPS + i] = add(sums[2 * i], sums[2 * i + 1]);
    return sums[2 * WARPS - 2];
}

FUNCTION real squares_of(Link *link)
{
    scalar sums[WIDTH];
    EACH_OF(c, WIDTH) {
        real sum = 0;
        EACH_OF(i, ROWS) sum = plus_square(sum, link->columns[c][i]);
        sums[c] = from_real(sum);
    }
    return real_part(total_of(link, sums));
}

// Gives every work-item the vector's products with the columns. Returns one, as total_of() does.
FUNCTION scalar project(Link *link, const scalar *vector, scalar *dots)
{
    EACH_OF(c, WIDTH) {
        dots[c] = from_real(0);
        EACH_OF(i, ROWS) dots[c] = plus_inner(dots[c], vector[i], link->columns[c][i]);
    }
    const scalar own = total_of(link, dots);
    EACH_OF(c, WIDTH) dots[c] = from_lane(link, own, c);
    return own;
}

typedef union {
    scalar value;
    real parts[PARTS];
} Entry;

FUNCTION void post(volatile GLOBAL real *letter, const scalar *vector)
{
    EACH_OF(i, REALS) {
        Entry entry;
        entry.value = vector[i / PARTS];
        const real part = entry.parts[i % PARTS];
        letter[i * GROUP_X] = as_uint(leading_bits(part)) ? part : (real)-0.0f;
    }
}

// The read may come too early.
FUNCTION void read(const volatile GLOBAL real *letter, Entry *seen)
{
    EACH_OF(i, REALS) seen[i / PARTS].parts[i % PARTS] = letter[i * GROUP_X];
}

FUNCTION bool has_arrived(const Entry *seen)
{
    uint least = 1;
    EACH_OF(i, REALS) least = min(least, as_uint(leading_bits(seen[i / PARTS].parts[i % PARTS])));
    return least;
}

KERNEL factor_chain(ARRAY(const scalar, a), ARRAY(const scalar, b), ARRAY(real, residuals),
                    ARRAY(real, mail), ARRAY(scalar, triangle), ARRAY(uint, peaks),
                    ARRAY(real, measures), index_t a_step, index_t a_down, index_t a_across,
                    index_t b_step, index_t b_down, index_t b_across, index_t m, index_t order,
                    index_t sides)
{
    SHARED Board board;
    const index_t matrix = group_id(2);
    const int item = local_id(0), n = order, all = order + sides;
    mail += mail_offset + matrix * (1 + order * REALS) * GROUP_X;
    triangle += triangle_offset + matrix * all * n;
    if (item == 0) board.place = atomic_add((GLOBAL uint *)mail, 1u);
    if (item < WIDTH) board.peaks[item] = 0;
    BARRIER();
    mail += GROUP_X + item;
    const int first = board.place * WIDTH, end = min(first + WIDTH, all);

    Link link;
    link.board = &board, link.turn = 0;
    EACH_OF(c, WIDTH) {
        const int column = min(first + c, all - 1);
        const GLOBAL scalar *top = column < n
                                       ? a + a_offset + matrix * a_step + column * a_across
                                       : b + b_offset + matrix * b_step + (column - n) * b_across;
        EACH_OF(i, ROWS) {
            const int row = i * GROUP_X + item;
            link.columns[c][i] = row < m ? top[row * (column < n ? a_down : b_down)] : from_real(0);
        }
    }
    EACH_OF(c, WIDTH) {
        uint peak = 0;
        EACH_OF(i, ROWS) peak = max(peak, peak_of(link.columns[c][i]));
        atomic_max(&board.peaks[c], peak);
    }
    BARRIER();
    if (first + item < end) peaks[peaks_offset + matrix * all + first + item] = board.peaks[item];
    EACH_OF(c, WIDTH)
        EACH_OF(i, ROWS)
            link.columns[c][i] =
                scale(link.columns[c][i], power_of_two(-exponent_of(board.peaks[c])));
    const real length = sqrt(squares_of(&link));
    EACH_OF(c, WIDTH)
        EACH_OF(i, EXTRA)
            link.columns[c][ROWS + i] = from_real(i * GROUP_X + item == first + c ? length : 0);

    scalar vector[HEIGHT], dots[WIDTH];
    Entry seen[HEIGHT];
    read(mail, seen);
    FOR_ROLLED(int k = 0; k < min(first, n); k++) {
        const GLOBAL real *letter = mail + (index_t)k * (REALS * GROUP_X);
        while (!has_arrived(seen)) read(letter, seen);
        EACH_OF(i, HEIGHT) vector[i] = seen[i].value;
        if (k + 1 < n) read(letter + REALS * GROUP_X, seen);
        const scalar entry = project(&link, vector, dots);
        if (first + item < end) triangle[(first + item) * order + k] = entry;
        EACH_OF(c, WIDTH)
            EACH_OF(i, HEIGHT)
                link.columns[c][i] = minus_product(link.columns[c][i], vector[i], dots[c]);
    }

    // Each step moves the columns one place to the left, so that the loop can stay rolled.
    FOR_ROLLED(int k = first; k < min(end, n); k++) {
        EACH_OF(i, HEIGHT) vector[i] = link.columns[0][i];
        const scalar dot = project(&link, vector, dots);
        const real sum = real_part(dots[0]);
        const real inverse = sum >= NEGLIGIBLE ? moderate_inverse_root(sum) : (real)NAN;
        EACH_OF(i, HEIGHT) vector[i] = scale(vector[i], inverse);
        post(mail + (index_t)k * (REALS * GROUP_X), vector);
        if (k + item < end)
            triangle[(k + item) * order + k] = scale(item ? dot : from_real(1), inverse);
        EACH_OF(c, WIDTH - 1) {
            const scalar amount = scale(dots[c + 1], inverse);
            EACH_OF(i, HEIGHT)
                link.columns[c][i] = minus_product(link.columns[c + 1][i], vector[i], amount);
        }
    }

    const real left = squares_of(&link);
    const int side = max(first, n) + item - n;
    if (n + side < end) residuals[residuals_offset + matrix * sides + side] = m > n ? left : 0;
    GLOBAL_BARRIER();
    scalar inverse_sums[WIDTH];
    EACH_OF(c, WIDTH) {
        const int column = first + c;
        real sum = 0, inverse_sum = 0;
        EACH_OF(i, EXTRA) {
            const int row = i * GROUP_X + item;
            if (column >= n || row > column) continue;
            const real size = magnitude(triangle[column * order + row]);
            sum += row < column ? size : 1 / size;
            Entry entry;
            EACH_OF(part, PARTS)
                entry.parts[part] =
                    mail[((index_t)column * REALS + (ROWS + i) * PARTS + part) * GROUP_X];
            inverse_sum += magnitude(entry.value);
        }
        dots[c] = from_real(sum), inverse_sums[c] = from_real(inverse_sum);
    }
    const real sum = real_part(total_of(&link, dots));
    const real inverse_sum = real_part(total_of(&link, inverse_sums));
    if (first + item >= min(end, n)) return;
    measures += measures_offset + matrix * 3 * n + first + item;
    measures[n] = sum / length, measures[2 * n] = inverse_sum;
}

// Columns of R that are read at once.
#define AHEAD (32 / EXTRA / ((int)sizeof(scalar) / 4) + 1)

// x solves R x = c. Groups: (side, 1, matrix).
KERNEL solve_chain(ARRAY(scalar, x), ARRAY(const scalar, triangle), index_t order, index_t sides)
{
    SHARED scalar known[2];
    const int item = local_id(0), n = order;
    triangle += triangle_offset + group_id(2) * (order + sides) * order + item;
    x += x_offset + (group_id(2) * order + item) * sides + group_id(0);
    scalar values[EXTRA], inverses[EXTRA];
    EACH_OF(i, EXTRA) {
        const int row = i * GROUP_X + item;
        values[i] = row < n ? triangle[(n + group_id(0)) * n + i * GROUP_X] : from_real(0);
        inverses[i] = row < n ? triangle[row * order + i * GROUP_X] : from_real(0);
    }
    FOR_ROLLED(int last = n - 1; last >= 0; last -= AHEAD) {
        scalar entries[AHEAD][EXTRA];
        EACH_OF(c, AHEAD)
            EACH_OF(i, EXTRA)
                entries[c][i] = i * GROUP_X + item < last - c
                                    ? triangle[(last - c) * order + i * GROUP_X]
                                    : from_real(0);
        EACH_OF(c, AHEAD) {
            const int k = last - c;
            EACH_OF(i, EXTRA)
                if (i * GROUP_X + item == k)
                    known[k & 1] = values[i] = scale(values[i], real_part(inverses[i]));
            BARRIER();
            EACH_OF(i, EXTRA)
                if (i * GROUP_X + item < k)
                    values[i] = minus_product(values[i], entries[c][i], known[k & 1]);
        }
    }
    EACH_OF(i, EXTRA)
        if (i * GROUP_X + item < n) x[i * GROUP_X * sides] = values[i];
}
