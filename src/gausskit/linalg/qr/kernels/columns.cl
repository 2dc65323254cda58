// Least squares on a GPU, by the method of fits.cl: a team of work-items has a problem, and each
// has one column of it. A block's rows are in registers, and the triangle is in local memory.
//
// No sum crosses work-items. For each reflection its column's owner posts the vector, in a mailbox
// whose two halves take turns, and the later columns apply it to themselves. Substitution then
// gives b's columns the answer, and A's columns those of the inverse of R, for the verdict.
//
// Defines: TEAMS in a group; N, ROWS and the others of fits.cl.

#include "fits.cl"

#define ITEMS (TEAMS * COLUMNS)
// An odd number of packets keeps neighbouring teams in different banks.
#define POSTED (ROWS / PACKET | 1)
#define R(i, item) triangle[(i) * ITEMS + (item)]

FUNCTION real largest_part(scalar z)
{
#if IS_COMPLEX
    return fmax(fabs(z.x), fabs(z.y));
#else
    return fabs(z);
#endif
}

FUNCTION real plus_square(real sum, scalar z)
{
#if IS_COMPLEX
    return fma(z.x, z.x, fma(z.y, z.y, sum));
#else
    return fma(z, z, sum);
#endif
}

FUNCTION real squares(const scalar *block)
{
    real sums[4] = {0, 0, 0, 0};
    EACH_ROW(i) sums[i % 4] = plus_square(sums[i % 4], block[i]);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

FUNCTION scalar shifted(scalar z, int exponent)
{
#if IS_COMPLEX
    return make_scalar(ldexp(z.x, exponent), ldexp(z.y, exponent));
#else
    return ldexp(z, exponent);
#endif
}

KERNEL by_columns(FIT_PARAMETERS)
{
    SHARED scalar triangle[(N + 1) * ITEMS];
    SHARED packet vectors[2 * TEAMS * POSTED];
    SHARED real numbers[2 * TEAMS * 3], lengths[ITEMS], norms[ITEMS], inverse_norms[ITEMS];
    SHARED int exponents[ITEMS];
    SHARED uint faults[ITEMS];
    const Fits fits = FIT_ARGUMENTS;
    // Spare work-items only keep the barriers.
    const int item = local_id(0);
    const bool works = item < ITEMS;
    const int team = works ? item / COLUMNS : 0, first = team * COLUMNS;
    const int column = works ? item - first : -1;
    const Piece piece = find_piece(&fits, group_id(0) * TEAMS + team);
    const GLOBAL scalar *entry = top_of(&fits, &piece, works ? column : 0);
    const index_t down = down_of(&fits, column);

    if (works)
        for (int i = 0; i <= N; i++) R(i, item) = from_real(0);
    int exponent = -WIDEST_EXPONENT, turn = 0;
    real peak = 0, left = 0;
    uint flags = 0;
    FOR_ROLLED(int top = 0; top < (int)height; top += ROWS) {
        scalar block[ROWS];
        const int rows = works ? piece.rows - top : 0;
        EACH_ROW(i) block[i] = i < rows ? entry[i * down] : from_real(0);
        entry += ROWS * down;
        EACH_ROW(i) {
            peak = fmax(peak, largest_part(block[i]));
            if (!is_finite(block[i])) flags = BAD_INPUT;
        }
        const int needed = min((int)ilogb(fmax(peak, (real)REAL_TINY)), WIDEST_EXPONENT);
        if (top && needed > exponent) {
            const real shrink = ldexp((real)1, exponent - needed);
            for (int i = 0; i < N; i++) R(i, item) = scale(R(i, item), shrink);
            left *= shrink * shrink;
        }
        exponent = needed;
        const real factor = ldexp((real)1, -exponent);
        EACH_ROW(i) block[i] = scale(block[i], factor);

        FOR_ROLLED(int j = 0; j < N; j++) {
            turn ^= 1;
            LOCAL packet *posted = vectors + (turn * TEAMS + team) * POSTED;
            LOCAL real *terms = numbers + (turn * TEAMS + team) * 3;
            if (column == j) {
                // The vector is (old + norm, block). Row j is then negated, to keep R[j][j] positive.
                const real old = real_part(R(j, item)), sum = fma(old, old, squares(block));
                const bool reflects = sum >= NEGLIGIBLE;
                const real norm = sqrt(sum), inverse = reflects ? 1 / norm : 0;
                STORE_PACKETS(LOCAL, posted, block, ROWS);
                terms[0] = reflects ? old * inverse : 1;
                terms[1] = inverse;
                terms[2] = reflects ? 1 / (old + norm) : 0;
                if (reflects) R(j, item) = from_real(norm);
            }
            BARRIER();
            if (column > j) {
                scalar vector[ROWS], sums[4];
                LOAD_PACKETS(vector, LOCAL, posted, ROWS);
                FOR_UNROLLED(int i = 0; i < 4; i++) sums[i] = from_real(0);
                EACH_ROW(i)
                    sums[i % 4] = minus_product(sums[i % 4], conjugate(vector[i]), block[i]);
                const scalar minus_dot = add(add(sums[0], sums[1]), add(sums[2], sums[3]));
                const scalar old = R(j, item);
                const scalar now = subtract(scale(old, terms[0]), scale(minus_dot, terms[1]));
                const scalar amount = scale(add(old, now), terms[2]);
                R(j, item) = now;
                EACH_ROW(i) block[i] = minus_product(block[i], vector[i], amount);
            }
        }
        if (column >= N) left += squares(block);
    }

    const bool writes = works && stores(&fits, &piece, column);
    const real unit = ldexp((real)1, exponent), residual = sqrt(left) * unit;
    if (works) {
        R(N, item) = from_real(sqrt(left));
        real sum = 0, length = 0;
        for (int i = 0; i <= min(column, N); i++) {
            sum += magnitude(R(i, item));
            length = plus_square(length, R(i, item));
        }
        lengths[item] = sqrt(length);
        norms[item] = sum / sqrt(length);
        exponents[item] = exponent;
    }
    if (writes && parts > 1)
        for (int i = 0; i <= N; i++)
            store_reduced(&fits, &piece, i, column, flags ? no_answer() : scale(R(i, item), unit));
    if (peak > 0 && peak < REAL_TINY) flags |= OUT_OF_RANGE;

    // Column j is still R's in step j, and changes only in later ones.
    real weight = 0;
    FOR_ROLLED(int j = parts > 1 ? -1 : N - 1; j >= 0; j--) {
        BARRIER();
        if (column > j) {
            const scalar z = scale(R(j, item), 1 / real_part(R(j, first + j)));
            for (int i = 0; i < j; i++) R(i, item) = minus_product(R(i, item), R(i, first + j), z);
            weight = fma(magnitude(z), lengths[first + j], weight);
            if (column >= N) {
                const scalar answer = shifted(z, exponent - exponents[first + j]);
                const bool lost =
                    largest_part(answer) < REAL_TINY && largest_part(z) > REAL_EPSILON;
                if (lost || !is_finite(answer)) flags |= OUT_OF_RANGE;
                R(j, item) = answer;
            }
        }
    }
    if (works) {
        if (column < N) inverse_norms[item] = (weight + lengths[item]) / real_part(R(column, item));
        faults[item] = flags;
    }
    BARRIER();
    if (parts > 1 || column < N || !writes) return;
    real norm = 0, inverse_norm = 0;
    for (int j = 0; j < COLUMNS; j++) flags |= faults[first + j];
    for (int j = 0; j < N; j++) {
        norm = LARGER(norm, norms[first + j]);
        inverse_norm = LARGER(inverse_norm, inverse_norms[first + j]);
    }
    const real estimate = 1 / (norm * inverse_norm);
    flags = with_rank(&fits, flags, estimate);
    for (int i = 0; i < N; i++)
        *answer_of(&fits, &piece, i, column) = flags & NO_ANSWER ? no_answer() : R(i, item);
    *residual_of(&fits, &piece, column) = residual * residual;
    if (column == N) conclude(&fits, &piece, flags, estimate);
}
