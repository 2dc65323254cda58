// Least squares on a GPU, by the method of fits.cl: a team of work-items has a problem, and each
// has one column of it. A block's rows are in registers, and the triangle is in local memory.
//
// No sum crosses work-items. For each reflection its column's owner posts the vector, in a mailbox
// whose two halves take turns, and the later columns apply it to themselves.
//
// Defines: TEAMS in a group; N, ROWS and the others of fits.cl.

#define ITEMS (TEAMS * COLUMNS)

#include "fits.cl"
#include "triangle.cl"

KERNEL by_columns(FIT_PARAMETERS)
{
    SHARED scalar packed[TEAMS * START_OF(COLUMNS)];
    SHARED packet vectors[2 * TEAMS * POSTED];
    SHARED real numbers[2 * TEAMS * 4] ALIGNED;
    SHARED Notes notes;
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

    finish(&fits, &piece, triangle, &notes, column, peak, left);
}
