// Least squares on a GPU, by the method of fits.cl: a team of work-items has a problem, and each
// has one column of it. A block's rows are in registers, and the triangle is in local memory.
//
// No sum crosses work-items. For each reflection its column's owner posts the vector, in a mailbox
// whose two halves take turns, and the later columns apply it to themselves. Substitution then
// gives b's columns the answer, and A's columns those of the inverse of R, for the verdict.
//
// Defines: TEAMS in a group; N, ROWS and the others of fits.cl.

#include "fits.cl"

#include "../../kernels/reciprocal.cl"

#define ITEMS (TEAMS * COLUMNS)
// An odd number of packets keeps neighbouring teams in different banks.
#define POSTED (ROWS / PACKET | 1)
// Packed by columns. Triangular numbers, like odd multiples, fall in different banks.
#define START_OF(column) \
    ((column) < N ? (column) * ((column) + 1) / 2 : N * (N + 1) / 2 + ((column) - N) * (N + 1 | 1))

FUNCTION real squares(const scalar *block)
{
    real sums[4] = {0, 0, 0, 0};
    EACH_ROW(i) sums[i % 4] = plus_square(sums[i % 4], block[i]);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

FUNCTION real moderate_inverse(real x) { return real_part(fast_inverse(from_real(x), true)); }

KERNEL by_columns(FIT_PARAMETERS)
{
    SHARED scalar packed[TEAMS * START_OF(COLUMNS)];
    SHARED packet vectors[2 * TEAMS * POSTED];
    SHARED real numbers[2 * TEAMS * 4] ALIGNED;
    SHARED real lengths[ITEMS], norms[ITEMS], inverse_norms[ITEMS];
    SHARED uint peaks[ITEMS], faults[ITEMS];
    const Fits fits = FIT_ARGUMENTS;
    // Spare work-items only keep the barriers.
    const int item = local_id(0);
    const bool works = item < ITEMS;
    const int team = works ? item / COLUMNS : 0, first = team * COLUMNS;
    const int column = works ? item - first : -1, last = min(column, N);
    LOCAL scalar *triangle = packed + team * START_OF(COLUMNS), *own = triangle + START_OF(column);
    const Piece piece = find_piece(&fits, group_id(0) * TEAMS + team);
    const GLOBAL scalar *entry = top_of(&fits, &piece, works ? column : 0);
    const index_t down = down_of(&fits, column);

    for (int i = 0; i <= last; i++) own[i] = from_real(0);
    int exponent = exponent_of(0), turn = 0;
    uint peak = 0;
    real left = 0;
    FOR_ROLLED(int top = 0; top < (int)height; top += ROWS) {
        scalar block[ROWS];
        const int rows = works ? piece.rows - top : 0;
        EACH_ROW(i) {
            block[i] = i < rows ? *entry : from_real(0);
            entry += down;
        }
        EACH_ROW(i) peak = max(peak, peak_of(block[i]));
        const int needed = exponent_of(peak);
        if (top && needed > exponent) {
            const real shrink = power_of_two(exponent) * power_of_two(-needed);
            for (int i = 0; i <= last; i++) own[i] = scale(own[i], shrink);
            left *= shrink * shrink;
        }
        exponent = needed;
        EACH_ROW(i) block[i] = scale(block[i], power_of_two(-exponent));

        FOR_ROLLED(int j = 0; j < N; j++) {
            turn ^= TEAMS;
            LOCAL packet *posted = vectors + (turn + team) * POSTED;
            LOCAL real *terms = numbers + (turn + team) * 4;
            if (column == j) {
                // The vector is (old + norm, block). Row j is then negated, to keep R[j][j] positive.
                STORE_PACKETS(LOCAL, posted, block, ROWS);
                const real old = real_part(own[j]), sum = fma(old, old, squares(block));
                const bool reflects = sum >= NEGLIGIBLE;
                const real norm = sqrt(reflects ? sum : 1),
                           inverse = reflects ? moderate_inverse(norm) : 0;
                terms[0] = reflects ? old * inverse : 1;
                terms[1] = inverse;
                terms[2] = reflects ? moderate_inverse(old + norm) : 0;
                if (reflects) own[j] = from_real(norm);
            }
            BARRIER();
            if (column > j) {
                scalar vector[ROWS], sums[4];
                LOAD_PACKETS(vector, LOCAL, posted, ROWS);
                FOR_UNROLLED(int i = 0; i < 4; i++) sums[i] = from_real(0);
                EACH_ROW(i) sums[i % 4] = plus_inner(sums[i % 4], vector[i], block[i]);
                const scalar dot = add(add(sums[0], sums[1]), add(sums[2], sums[3]));
                const scalar old = own[j], now = add(scale(old, terms[0]), scale(dot, terms[1]));
                const scalar amount = scale(add(old, now), terms[2]);
                own[j] = now;
                EACH_ROW(i) block[i] = minus_product(block[i], vector[i], amount);
            }
        }
        if (column >= N) left += squares(block);
    }

    const bool writes = works && stores(&fits, &piece, column);
    const real unit = power_of_two(exponent), residual = sqrt(left) * unit;
    uint flags = flags_of(peak);
    if (column >= N) own[N] = from_real(sqrt(left));
    if (parts > 1 && writes)
        for (int i = 0; i <= N; i++) {
            const scalar value = i <= last ? scale(own[i], unit) : from_real(0);
            store_reduced(&fits, &piece, i, column, flags & BAD_INPUT ? no_answer() : value);
        }
    if (works) {
        real sum = 0, length = 0;
        for (int i = 0; i <= last; i++) {
            sum += magnitude(own[i]);
            length = plus_square(length, own[i]);
        }
        lengths[item] = sqrt(length);
        norms[item] = sum / sqrt(length);
        peaks[item] = peak;
        if (column < N) own[column] = from_real(1 / real_part(own[column]));
    }

    // Column j is still R's in step j, and changes only in later ones.
    real weight = 0;
    FOR_ROLLED(int j = parts > 1 ? -1 : N - 1; j >= 0; j--) {
        BARRIER();
        if (column > j) {
            const LOCAL scalar *earlier = triangle + START_OF(j);
            const scalar z = scale(own[j], real_part(earlier[j]));
            for (int i = 0; i < j; i++) own[i] = minus_product(own[i], earlier[i], z);
            weight = fma(magnitude(z), lengths[first + j], weight);
            own[j] = z;
        }
    }
    for (int i = 0; i < (column >= N && parts == 1 ? N : 0); i++) {
        const scalar z = own[i];
        own[i] = shifted(z, exponent - exponent_of(peaks[first + i]));
        flags |= flags_of_answer(z, own[i]);
    }
    if (works && column < N)
        inverse_norms[item] = (weight + lengths[item]) * real_part(own[column]);
    if (works) faults[item] = flags;
    BARRIER();
    if (parts > 1 || column < N || !writes) return;
    real norm = 0, inverse_norm = 0;
    for (int j = 0; j < COLUMNS; j++) flags |= faults[first + j];
    for (int j = 0; j < N; j++) {
        norm = LARGER(norm, norms[first + j]);
        inverse_norm = LARGER(inverse_norm, inverse_norms[first + j]);
    }
    const real estimate = 1 / (norm * inverse_norm);
    flags = with_rank(flags, estimate, tolerance);
    for (int i = 0; i < N; i++)
        *answer_of(&fits, &piece, i, column) = flags & NO_ANSWER ? no_answer() : own[i];
    *residual_of(&fits, &piece, column) = residual * residual;
    if (column == N) conclude(&fits, &piece, flags, estimate);
}
