// Householder QR of a leaf: LEAF columns of any height. R and the vectors take its place, but for
// their entries on the diagonal, which go to `heads`.
//
// A work-item has ROWS rows of one column in registers, and a group has SETS such sets of rows. The
// square on top is in every group's local memory. A step applies one reflection, and then sums the
// products of the next column with the others, which is all that the groups must tell each other.
// It does steps `first` to `last` - 1, where step -1 only sums.
//
// A single group does all the steps in one launch. So do several if they are RELAYED: all of them
// are then on the card at once, and `mail` is relay.cl's. Otherwise a step is a launch. `mail` then
// holds, for even and for odd steps, each group's sums and the square.
//
// Groups: (rows, 1, matrix). `width` counts the columns that are no padding.
//
// Defines: ROWS and RELAYED.

#include "reflection.cl"

#include "../../blas/kernels/relay.cl"

#define SETS (GROUP_X / LEAF)
#define EACH_ROW(i) FOR_UNROLLED(int i = 0; i < ROWS; i++)
#define EACH_OF_SQUARE(k, i) FOR_UNROLLED(int k = 0, i = set; k < LEAF / SETS; k++, i += SETS)
// Reads of other groups' sums that are under way at once.
#define POLLS 4

FUNCTION scalar over_sets(const LOCAL scalar *sums)
{
    scalar pair[2] = {from_real(0), from_real(0)};
    FOR_UNROLLED(int set = 0; set < SETS; set++)
        pair[set % 2] = add(pair[set % 2], sums[set * LEAF]);
    return add(pair[0], pair[1]);
}

FUNCTION scalar await_sums(const Relay *relay, index_t row, int set, int groups)
{
    scalar sum = from_real(0);
    FOR_ROLLED(int from = set; from < groups; from += POLLS * SETS) {
        u64 seen[POLLS][WORDS];
        FOR_UNROLLED(int k = 0; k < POLLS; k++)
            if (from + k * SETS < groups)
                poll_unknown(relay, row + (from + k * SETS) * LEAF, seen[k]);
        FOR_UNROLLED(int k = 0; k < POLLS; k++)
            if (from + k * SETS < groups)
                sum = add(sum, await_unknown(relay, row + (from + k * SETS) * LEAF, seen[k]));
    }
    return sum;
}

KERNEL factor_leaf(ARRAY(scalar, leaf), index_t pitch, index_t stride, index_t rows, index_t width,
                   ARRAY(scalar, heads), index_t heads_stride, ARRAY(u64, mail), index_t first,
                   index_t last)
{
    SHARED scalar square[LEAF][LEAF], gathered[GROUP_X], summed[GROUP_X];
    SHARED scalar posted[SETS][ROWS] ALIGNED;
    const int item = local_id(0), column = item % LEAF, set = item / LEAF, groups = group_count(0);
    OPEN(mail);
#if RELAYED
    SHARED uint ticket;
    const Relay relay = join_relay(mail, LEAF * groups * LEAF, &ticket);
    const int place = relay.place;
#else
    const int place = group_id(0), letter = (groups + LEAF) * LEAF;
    GLOBAL scalar *letters = (GLOBAL scalar *)mail + group_id(2) * 2 * letter + column;
    const GLOBAL scalar *inbox = letters + (first & 1) * letter;
    GLOBAL scalar *outbox = letters + (last & 1) * letter;
#endif
    leaf += leaf_offset + group_id(2) * stride + column;
    const index_t top = LEAF + (index_t)(place * SETS + set) * ROWS;
    GLOBAL scalar *own = leaf + top * pitch;

    scalar block[ROWS], vector[ROWS], total = from_real(0);
    real factor = 1;
    EACH_ROW(i) block[i] = top < rows ? own[i * pitch] : from_real(0);
    EACH_OF_SQUARE(k, i)
    {
#if !RELAYED
        if (first >= 0) {
            square[i][column] = inbox[(groups + i) * LEAF];
            continue;
        }
#endif
        square[i][column] = leaf[i * pitch];
    }
    if (column == max((int)first, 0)) STORE_PACKETS(LOCAL, posted[set], block, ROWS);
    BARRIER();
    LOAD_PACKETS(vector, LOCAL, posted[set], ROWS);

    FOR_ROLLED(int j = first; j < last; j++) {
        scalar sum = from_real(0), above[LEAF / SETS], entry = sum, across = sum;
        if (j >= 0) {
            entry = square[j][j], across = square[j][column];
            EACH_OF_SQUARE(k, i)
            {
                above[k] = square[i][j];
                if (i > j) sum = plus_inner(sum, above[k], square[i][column]);
            }
#if RELAYED
            sum = add(sum, await_sums(&relay, j * groups * LEAF + column, set, groups));
#else
            if (groups == 1) sum = add(sum, total);
            else
                for (int from = set; from < groups; from += SETS)
                    sum = add(sum, inbox[from * LEAF]);
#endif
        }
        gathered[item] = sum;
        BARRIER();
        if (j >= 0) {
            const Reflection r =
                reflection_of(entry, real_part(over_sets(gathered + j)), j >= width);
            const scalar dot = plus_inner(over_sets(gathered + column), r.head, across);
            if (column > j) {
                const scalar amount = scale(dot, r.gain);
                EACH_ROW(i) block[i] = minus_product(block[i], vector[i], amount);
                EACH_OF_SQUARE(k, i)
                if (i >= j)
                    square[i][column] =
                        minus_product(square[i][column], i == j ? r.head : above[k], amount);
            } else if (column == j) {
                factor = r.root;
                EACH_OF_SQUARE(k, i)
                if (i >= j) square[i][j] = i == j ? r.diagonal : scale(above[k], r.root);
                if (place == 0 && set == 0)
                    heads[heads_offset + group_id(2) * heads_stride + j] = scale(r.head, r.root);
            }
        }
        if (column == j + 1) STORE_PACKETS(LOCAL, posted[set], block, ROWS);
        BARRIER();
        LOAD_PACKETS(vector, LOCAL, posted[set], ROWS);
        scalar sums[4];
        FOR_UNROLLED(int i = 0; i < 4; i++) sums[i] = from_real(0);
        EACH_ROW(i) sums[i % 4] = plus_inner(sums[i % 4], vector[i], block[i]);
        summed[item] = add(add(sums[0], sums[1]), add(sums[2], sums[3]));
        BARRIER();
        if (set == 0 && j + 1 < LEAF) {
            total = over_sets(summed + column);
#if RELAYED
            send_unknown(&relay, ((j + 1) * groups + place) * LEAF + column, total);
#else
            if (groups > 1) outbox[place * LEAF] = total;
#endif
        }
    }

    if (top < rows && column >= first && last > 0)
        EACH_ROW(i) own[i * pitch] = scale(block[i], factor);
    if (place) return;
    EACH_OF_SQUARE(k, i)
    {
        if (last == LEAF) leaf[i * pitch] = square[i][column];
#if !RELAYED
        else outbox[(groups + i) * LEAF] = square[i][column];
#endif
    }
}
