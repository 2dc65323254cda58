// A triangle [R | c] in local memory, and what follows it: the next level of a tree, or the answer.
//
// A work-item has one column. Substitution gives b's columns the answer, and A's columns those of
// the inverse of R, for the verdict.
//
// Defines: ITEMS, the columns of all of a group's problems; N, ROWS and the others of fits.cl.

#include "../../kernels/reciprocal.cl"

// Packed by columns. Triangular numbers, like odd multiples, fall in different banks.
#define START_OF(column) \
    ((column) < N ? (column) * ((column) + 1) / 2 : N * (N + 1) / 2 + ((column) - N) * (N + 1 | 1))
// Of a work-item's rows of a vector. An odd number of packets keeps neighbours in different banks.
#define POSTED (ROWS / PACKET | 1)

typedef struct {
    real lengths[ITEMS], norms[ITEMS], inverse_norms[ITEMS];
    uint peaks[ITEMS], faults[ITEMS];
} Notes;

FUNCTION real squares(const scalar *block)
{
    real sums[4] = {0, 0, 0, 0};
    EACH_ROW(i) sums[i % 4] = plus_square(sums[i % 4], block[i]);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

FUNCTION real moderate_inverse(real x) { return real_part(fast_inverse(from_real(x), true)); }

// Eight entries are read before any is written: for all the compiler knows, the columns overlap.
FUNCTION void take_multiple(LOCAL scalar *own, const LOCAL scalar *other, scalar factor, int count)
{
    int top = 0;
    FOR_ROLLED(; top + 8 <= count; top += 8) {
        scalar values[8];
        FOR_UNROLLED(int i = 0; i < 8; i++)
            values[i] = minus_product(own[top + i], other[top + i], factor);
        FOR_UNROLLED(int i = 0; i < 8; i++) own[top + i] = values[i];
    }
    FOR_ROLLED(; top < count; top++) own[top] = minus_product(own[top], other[top], factor);
}

// The column is scaled by its `peak`, and `left` is the sum of squares that it has left over. Spare
// work-items have column -1.
FUNCTION void finish(const Fits *fits, const Piece *piece, LOCAL scalar *triangle,
                     LOCAL Notes *notes, int column, uint peak, real left)
{
    const bool works = column >= 0;
    const int item = local_id(0), first = item - column, last = min(column, N);
    const int exponent = exponent_of(peak);
    LOCAL scalar *own = triangle + START_OF(column);
    const bool writes = works && stores(fits, piece, column);
    const real unit = power_of_two(exponent), residual = sqrt(left) * unit;
    uint flags = flags_of(peak);
    if (column >= N) own[N] = from_real(sqrt(left));
    if (fits->parts > 1 && writes)
        for (int i = 0; i <= N; i++) {
            const scalar value = i <= last ? scale(own[i], unit) : from_real(0);
            store_reduced(fits, piece, i, column, flags & BAD_INPUT ? no_answer() : value);
        }
    if (works) {
        real sum = 0, length = 0;
        for (int i = 0; i <= last; i++) {
            sum += magnitude(own[i]);
            length = plus_square(length, own[i]);
        }
        notes->lengths[item] = sqrt(length);
        notes->norms[item] = sum / sqrt(length);
        notes->peaks[item] = peak;
        if (column < N) own[column] = from_real(1 / real_part(own[column]));
    }

    // Column j is still R's in step j, and changes only in later ones.
    real weight = 0;
    FOR_ROLLED(int j = fits->parts > 1 ? -1 : N - 1; j >= 0; j--) {
        BARRIER();
        if (column > j) {
            const LOCAL scalar *earlier = triangle + START_OF(j);
            const scalar z = scale(own[j], real_part(earlier[j]));
            take_multiple(own, earlier, z, j);
            weight = fma(magnitude(z), notes->lengths[first + j], weight);
            own[j] = z;
        }
    }
    for (int i = 0; i < (column >= N && fits->parts == 1 ? N : 0); i++) {
        const scalar z = own[i];
        own[i] = shifted(z, exponent - exponent_of(notes->peaks[first + i]));
        flags |= flags_of_answer(z, own[i]);
    }
    if (works && column < N)
        notes->inverse_norms[item] = (weight + notes->lengths[item]) * real_part(own[column]);
    if (works) notes->faults[item] = flags;
    BARRIER();
    if (fits->parts > 1 || column < N || !writes) return;
    real norm = 0, inverse_norm = 0;
    for (int j = 0; j < COLUMNS; j++) flags |= notes->faults[first + j];
    for (int j = 0; j < N; j++) {
        norm = LARGER(norm, notes->norms[first + j]);
        inverse_norm = LARGER(inverse_norm, notes->inverse_norms[first + j]);
    }
    const real estimate = 1 / (norm * inverse_norm);
    flags = with_rank(flags, estimate, fits->tolerance);
    for (int i = 0; i < N; i++)
        *answer_of(fits, piece, i, column) = flags & NO_ANSWER ? no_answer() : own[i];
    *residual_of(fits, piece, column) = residual * residual;
    if (column == N) conclude(fits, piece, flags, estimate);
}
