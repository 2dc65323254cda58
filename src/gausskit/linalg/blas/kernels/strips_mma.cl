// strips.cl for Hopper's double-precision matrix units.
//
// A group takes COLUMNS right-hand sides at a time, and works down them in blocks of HEIGHT rows. A
// block's tiles of 8 rows are dealt to the warps in turn, SLOTS to each, which hold them transposed,
// as the fragments C of matrix_units.cl. The triangle goes straight to the fragments B, in strips of 8
// columns that are fetched a step ahead. Where a strip crosses the diagonal, the warp with that tile
// first solves the corner there, with a lane for each column. This is true substitution.
//
// Groups: one for each of the `shares` into which each matrix's sides are dealt.
//
// Defines: COLUMNS, 16 or 32; SLOTS, at most 4; RESIDENT, as in strips.cl.

#include "../../../device/kernels/matrix_units.cl"
#include "division.cl"

#define WARPS (GROUP_X / LANES)
#define HEIGHT (8 * WARPS * SLOTS)
#define FRAGMENTS (COLUMNS / 16)
// Real and imaginary parts lie apart, since a fragment needs consecutive registers.
#define PARTS (1 + IS_COMPLEX)
#define PITCH (COLUMNS + 4)
#define EACH_OF(i, count) FOR_UNROLLED(int i = 0; i < (count); i++)
#define EACH_SLOT(slot) EACH_OF(slot, SLOTS)
// The first row of a warp's tile, in the block that starts at `top`.
#define TILE(slot) (top + 8 * ((slot) * WARPS + local_id(0) / LANES))

#if IS_COMPLEX
#define JOINED(parts, step) make_scalar((parts)[0], (parts)[step])
#define PART(value, k) ((k) ? (value).y : (value).x)
#else
#define JOINED(parts, step) (parts)[0]
#define PART(value, k) (value)
#endif

// Here and below, places beyond the block or the sides repeat the last row or column.
FUNCTION void fetch_entries(scalar *entries, const System *system, const GLOBAL scalar *row,
                            int bottom, int first)
{
    EACH_OF(e, 2)
        entries[e] = *moved(row, min(first + local_id(0) % 4 + 4 * e, bottom - 1), system->across);
}

FUNCTION void fetch_unknowns(scalar unknowns[FRAGMENTS][4], const System *system, int columns,
                             int first)
{
    const int q = local_id(0) % LANES / 4, p = local_id(0) % 4;
    EACH_OF(e, 2) {
        const GLOBAL scalar *x = moved(system->x, first + p + 4 * e, system->x_down);
        EACH_OF(c, COLUMNS / 8) unknowns[c / 2][2 * e + c % 2] = x[min(8 * c + q, columns - 1)];
    }
}

FUNCTION void subtract_product(real values[PARTS][4], real unknowns[PARTS][4],
                               const scalar *entries)
{
    EACH_OF(k, PARTS)
        EACH_OF(part, PARTS) {
            const real factors[] = {PART(entries[0], part ^ k), PART(entries[1], part ^ k)};
            lane_plus_product(values[part], k > part ? 1 : -1, unknowns[k], factors);
        }
}

FUNCTION void solve_corner(LOCAL real *column, const LOCAL scalar *corner)
{
    scalar x[8];
    EACH_OF(i, 8) x[i] = JOINED(column + i * PITCH, 8 * PITCH);
    EACH_OF(j, 8) {
        x[j] = multiply(x[j], corner[8 * j + j]);
        EACH_OF(i, 8)
            if (i > j) x[i] = minus_product(x[i], corner[8 * i + j], x[j]);
    }
    EACH_OF(i, 8)
        EACH_OF(k, PARTS) column[(8 * k + i) * PITCH] = PART(x[i], k);
}

RESIDENT_KERNEL(RESIDENT) divide(PARAMETERS)
{
    SHARED real known[2][PARTS][8][PITCH];
    SHARED scalar corner[8 * 8] ALIGNED;
    SHARED uint ranges[COLUMNS], all_flags;
    const int item = local_id(0), lane = item % LANES, q = lane / 4, p = lane % 4, n = size;
    const index_t matrix = (uint)group_id(0) / (uint)shares, share = group_id(0) - matrix * shares;
    OPEN_MATRIX(matrix);
    if (item < COLUMNS) ranges[item] = 0;
    if (item == 0) all_flags = 0;

    uint flags = 0;
    FOR_ROLLED(int left = share * COLUMNS; left < sides; left += shares * COLUMNS) {
        const int columns = min((int)sides - left, COLUMNS);
        uint side_ranges = 0, answer_range = 0;
        FOR_ROLLED(int done = 0; done < DIVISIONS; done++) {
            const System system = SYSTEM(done, left);
            // A conjugated system is solved for the conjugates of its unknowns. Multiplying by a 1
            // that the compiler cannot see keeps it from moving the parts in and out of pairs.
            const real signs[] = {IS_COMPLEX ? (real)(steps & IS_STEP) : 1,
                                  system.is_conjugated ? (real)-1 : 1};
            answer_range = 0;
            // The short block comes first, where there is nothing to its left.
            FOR_ROLLED(int top = 0, end = (n - 1) % HEIGHT / 8 * 8 + 8; top < n;
                       top = end, end += HEIGHT) {
                const int bottom = min(end, n);
                GLOBAL_BARRIER();
                int given[SLOTS][2];
                EACH_SLOT(slot)
                    EACH_OF(e, 2)
                        given[slot][e] =
                            system.start + system.sign * min(TILE(slot) + 2 * p + e, bottom - 1);
                if (!done && steps & REORDERED)
                    EACH_SLOT(slot)
                        EACH_OF(e, 2) given[slot][e] = order[given[slot][e]];
                const index_t down = done ? sides : b_down, across = done ? 1 : b_across;
                real values[SLOTS][FRAGMENTS][PARTS][4];
                EACH_OF(c, COLUMNS / 8) {
                    const GLOBAL scalar *side =
                        moved(done ? out : b, left + min(8 * c + q, columns - 1), across);
                    EACH_SLOT(slot)
                        EACH_OF(e, 2) {
                            const scalar value = *moved(side, given[slot][e], down);
                            EACH_OF(k, PARTS)
                                values[slot][c / 2][k][c % 2 * 2 + e] = signs[k] * PART(value, k);
                        }
                }
                const scalar pivot =
                    load_pivot(&system, min(TILE(lane / 8) + lane % 8, bottom - 1));
                const GLOBAL scalar *rows[SLOTS];
                scalar entries[SLOTS][2], recalled[FRAGMENTS][4];
                EACH_SLOT(slot) {
                    rows[slot] = moved(system.a, min(TILE(slot) + q, bottom - 1), system.down);
                    fetch_entries(entries[slot], &system, rows[slot], bottom, 0);
                }
                if (!done)
                    EACH_SLOT(slot)
                        EACH_OF(f, FRAGMENTS)
                            EACH_OF(e, 4) {
                                const scalar side = JOINED(values[slot][f][0] + e, 4);
                                if (!is_finite(side)) flags |= BAD_INPUT;
                                side_ranges |= range_of_side(side) << (2 * f + e / 2) * RANGE_BITS;
                            }
                flags |= pivot_flags(pivot);
                const scalar inverse = reciprocal(pivot);

                real unknowns[FRAGMENTS][PARTS][4];
                if (top) fetch_unknowns(recalled, &system, columns, 0);
                FOR_ROLLED(int first = 0; first < top; first += 8) {
                    EACH_OF(f, FRAGMENTS)
                        EACH_OF(k, PARTS)
                            EACH_OF(e, 4) unknowns[f][k][e] = signs[k] * PART(recalled[f][e], k);
                    fetch_unknowns(recalled, &system, columns, min(first + 8, top - 8));
                    EACH_SLOT(slot) {
                        EACH_OF(f, FRAGMENTS)
                            subtract_product(values[slot][f], unknowns[f], entries[slot]);
                        fetch_entries(entries[slot], &system, rows[slot], bottom, first + 8);
                    }
                }

                FOR_ROLLED(int first = top; first < bottom; first += 8) {
                    const int turn = first / 8 % 2;
                    if ((uint)(first - TILE(0)) % (8 * WARPS) == 0) {
                        EACH_SLOT(slot) {
                            if (TILE(slot) != first) continue;
                            EACH_OF(f, FRAGMENTS)
                                EACH_OF(k, PARTS)
                                    EACH_OF(e, 4)
                                        known[turn][k][2 * p + e % 2][16 * f + e / 2 * 8 + q] =
                                            values[slot][f][k][e];
                            EACH_OF(e, 2)
                                if (p + 4 * e != q) corner[8 * q + p + 4 * e] = entries[slot][e];
                            if (lane / 8 == slot) corner[9 * (lane % 8)] = inverse;
                        }
                        lane_barrier();
                        if (lane < COLUMNS) solve_corner(known[turn][0][0] + lane, corner);
                    }
                    BARRIER();
                    EACH_OF(f, FRAGMENTS)
                        EACH_OF(k, PARTS)
                            EACH_OF(e, 4)
                                unknowns[f][k][e] =
                                    known[turn][k][p + e / 2 * 4][16 * f + e % 2 * 8 + q];
                    EACH_SLOT(slot) {
                        if (TILE(slot) <= first || TILE(slot) >= bottom) continue;
                        EACH_OF(f, FRAGMENTS)
                            subtract_product(values[slot][f], unknowns[f], entries[slot]);
                        fetch_entries(entries[slot], &system, rows[slot], bottom, first + 8);
                    }
                    EACH_OF(e, (8 * COLUMNS + GROUP_X - 1) / GROUP_X) {
                        const int j = (item + e * GROUP_X) / COLUMNS, c = item % COLUMNS;
                        if (j >= min(8, n - first) || c >= columns) continue;
                        const scalar answer =
                            as_seen(&system, JOINED(known[turn][0][j] + c, 8 * PITCH));
                        *(GLOBAL scalar *)moved(system.x + c, first + j, system.x_down) = answer;
                        if (!is_finite(answer)) flags |= OUT_OF_RANGE;
                        answer_range |= range_of_answer(answer);
                    }
                }
            }
            if (left || !wants) continue;
            GLOBAL_BARRIER();
            for (int row = item; row < n; row += GROUP_X)
                if (!is_finite(system.x[row * system.x_down]))
                    flags |= trouble_in_row(&system, row);
        }
        if (!wants) continue;
        EACH_OF(c, COLUMNS / 8) atomic_or(ranges + 8 * c + q, side_ranges >> c * RANGE_BITS & 7);
        atomic_or(ranges + item % COLUMNS, answer_range);
        BARRIER();
        if (item < columns) flags |= underflow_in(ranges[item]);
        if (item < COLUMNS) ranges[item] = 0;
    }

    if (!wants) return;
    if (flags) atomic_or(&all_flags, flags);
    GLOBAL_BARRIER();
    const Report report = REPORT_ARGUMENTS;
    hand_in(&report, found + found_offset, matrix, shares, &all_flags, out, n * sides);
}
