// Solves with one or two triangles of a matrix, read where it lies, and the verdict on the answer.
//
// A group takes COLUMNS right-hand sides at a time, and works down them in blocks of HEIGHT rows,
// which it holds in registers: SLOTS rows of EACH columns to a work-item. The triangle's rows pass
// through local memory in strips of DEPTH columns, fetched a step ahead. A strip to the left of the
// block meets unknowns that are read back from `out`. In one that crosses the diagonal, a work-item
// for each column first solves the small triangle there. This is true substitution.
//
// Groups: one for each of the `shares` into which each matrix's sides are dealt. Where division.cl
// asks for it, `conclude` follows, with a group for each matrix.
//
// Defines: COLUMNS, SLOTS, EACH and DEPTH, all powers of two, where SLOTS * EACH is at most
// COLUMNS and at least COLUMNS / DEPTH; RESIDENT, the groups for which CUDA is to leave registers.

#include "division.cl"

#define ACROSS (COLUMNS / EACH)
#define DOWN (GROUP_X / ACROSS)
#define HEIGHT (DOWN * SLOTS)
// How many entries of a strip, and of its unknowns, a work-item moves.
#define FETCHED (HEIGHT * DEPTH / GROUP_X)
#define RECALLED ((DEPTH * COLUMNS + GROUP_X - 1) / GROUP_X)

#define EACH_SLOT(slot) FOR_UNROLLED(int slot = 0; slot < SLOTS; slot++)
#define EACH_COLUMN(c) FOR_UNROLLED(int c = 0; c < EACH; c++)
// Neighbours hold adjacent packets of a row, which keeps them in different banks.
#define RUN (EACH < PACKET ? EACH : PACKET)
#define OWN_COLUMN(c) (((c) / RUN * ACROSS + local_id(0) % ACROSS) * RUN + (c) % RUN)

// A work-item's entries of a strip, chosen so that neighbours read adjacent memory.
typedef struct {
    int row, column, row_step, column_step;
    scalar entries[FETCHED], unknowns[RECALLED];
} Fetch;

FUNCTION void fetch_strip(Fetch *own, const System *system, int columns, int top, int bottom,
                          int first)
{
    const int row = top + own->row, column = first + own->column;
    const GLOBAL scalar *entry = system->a + row * system->down + column * system->across;
    const index_t step = own->row_step * system->down + own->column_step * system->across;
    FOR_UNROLLED(int e = 0; e < FETCHED; e++, entry += step) {
        const int i = row + e * own->row_step, j = column + e * own->column_step;
        own->entries[e] = j < i && i < bottom ? *entry : from_real(0);
    }
    FOR_UNROLLED(int e = 0; e < RECALLED; e++) {
        const int j = (local_id(0) + e * GROUP_X) / COLUMNS, c = local_id(0) % COLUMNS;
        const bool is_known = first < top && j < DEPTH && c < columns;
        own->unknowns[e] = is_known ? system->x[(first + j) * system->x_down + c] : from_real(0);
    }
}

// Takes the known unknowns out of a block's rows from `begin` to `end`, or out of all.
FUNCTION void subtract_strip(scalar values[SLOTS][EACH], LOCAL scalar (*strip)[DEPTH + PACKET],
                             LOCAL scalar (*known)[COLUMNS], const bool is_whole, int begin,
                             int end)
{
    FOR_UNROLLED(int from = 0; from < DEPTH; from += 4) {
        scalar x[4][EACH];
        FOR_UNROLLED(int j = 0; j < 4; j++)
            EACH_COLUMN(c) x[j][c] = known[from + j][OWN_COLUMN(c)];
        EACH_SLOT(slot) {
            const int row = slot * DOWN + local_id(0) / ACROSS;
            if (!is_whole && (row < begin || row >= end)) continue;
            scalar factors[4];
            LOAD_PACKETS(factors, LOCAL, strip[row] + from, 4);
            FOR_UNROLLED(int j = 0; j < 4; j++)
                EACH_COLUMN(c)
                    values[slot][c] = minus_product(values[slot][c], factors[j], x[j][c]);
        }
    }
}

// Returns the flags of the entries.
FUNCTION uint stage_strip(LOCAL scalar (*strip)[DEPTH + PACKET], const Fetch *own,
                          const System *system)
{
    bool all_finite = true;
    FOR_UNROLLED(int e = 0; e < FETCHED; e++) {
        all_finite &= is_finite(own->entries[e]);
        strip[own->row + e * own->row_step][own->column + e * own->column_step] =
            as_seen(system, own->entries[e]);
    }
    return all_finite ? 0 : BAD_INPUT;
}

RESIDENT_KERNEL(RESIDENT) divide(PARAMETERS)
{
    SHARED scalar strip[HEIGHT][DEPTH + PACKET] ALIGNED;
    SHARED scalar known[DEPTH][COLUMNS] ALIGNED;
    SHARED scalar inverses[HEIGHT];
    SHARED uint ranges[COLUMNS], all_flags;
    const int item = local_id(0), own_row = item / ACROSS;
    const int n = size;
    const index_t matrix = group_id(0) / shares, share = group_id(0) - matrix * shares;
    OPEN_MATRIX(matrix);
    if (item < COLUMNS) ranges[item] = 0;
    if (item == 0) all_flags = 0;

    uint flags = 0;
    FOR_ROLLED(index_t left = share * COLUMNS; left < sides; left += shares * COLUMNS) {
        const int columns = min(sides - left, (index_t)COLUMNS);
        uint side_ranges = 0, answer_range = 0;
        FOR_ROLLED(int done = 0; done < DIVISIONS; done++) {
            const System system = SYSTEM(done, left);
            const bool by_rows =
                max(system.across, -system.across) <= max(system.down, -system.down);
            Fetch own;
            own.row = by_rows ? item / DEPTH : item % HEIGHT;
            own.column = by_rows ? item % DEPTH : item / HEIGHT;
            own.row_step = by_rows ? GROUP_X / DEPTH : 0;
            own.column_step = by_rows ? 0 : GROUP_X / HEIGHT;
            answer_range = 0;

            // The short block comes first, where there is nothing to its left.
            FOR_ROLLED(int top = 0, end = (n - 1) % HEIGHT / DEPTH * DEPTH + DEPTH; top < n;
                       top = end, end += HEIGHT) {
                const int bottom = min(end, n);
                GLOBAL_BARRIER();
                fetch_strip(&own, &system, columns, top, bottom, 0);
                const scalar pivot = load_pivot(&system, item < HEIGHT ? top + item : n);
                scalar values[SLOTS][EACH];
                EACH_SLOT(slot) {
                    const int row = top + slot * DOWN + own_row;
                    int given = system.start + system.sign * row;
                    if (row < bottom && !done && steps & REORDERED) given = order[given];
                    const GLOBAL scalar *side =
                        done ? out + given * sides + left : b + given * b_down + left * b_across;
                    EACH_COLUMN(c) {
                        const bool exists = row < bottom && OWN_COLUMN(c) < columns;
                        values[slot][c] =
                            exists ? side[OWN_COLUMN(c) * (done ? 1 : b_across)] : from_real(0);
                    }
                }
                if (!done)
                    EACH_SLOT(slot)
                        EACH_COLUMN(c) {
                            if (!is_finite(values[slot][c])) flags |= BAD_INPUT;
                            side_ranges |= range_of_side(values[slot][c]) << c * RANGE_BITS;
                        }
                flags |= pivot_flags(pivot);
                if (item < HEIGHT) inverses[item] = reciprocal(as_seen(&system, pivot));

                FOR_ROLLED(int first = 0; first < top; first += DEPTH) {
                    flags |= stage_strip(strip, &own, &system);
                    FOR_UNROLLED(int e = 0; e < RECALLED; e++) {
                        const int j = (item + e * GROUP_X) / COLUMNS;
                        if (j < DEPTH) known[j][item % COLUMNS] = own.unknowns[e];
                    }
                    fetch_strip(&own, &system, columns, top, bottom, first + DEPTH);
                    BARRIER();
                    subtract_strip(values, strip, known, true, 0, 0);
                    BARRIER();
                }

                FOR_ROLLED(int first = top; first < bottom; first += DEPTH) {
                    flags |= stage_strip(strip, &own, &system);
                    EACH_SLOT(slot) {
                        const uint j = top + slot * DOWN + own_row - first;
                        if (j < DEPTH)
                            EACH_COLUMN(c) known[j][OWN_COLUMN(c)] = values[slot][c];
                    }
                    if (first + DEPTH < bottom)
                        fetch_strip(&own, &system, columns, top, bottom, first + DEPTH);
                    BARRIER();

                    if (item < COLUMNS) {
                        scalar x[DEPTH];
                        FOR_UNROLLED(int i = 0; i < DEPTH; i++) x[i] = known[i][item];
                        FOR_UNROLLED(int i = 0; i < DEPTH; i++) {
                            scalar factors[DEPTH];
                            LOAD_PACKETS(factors, LOCAL, strip[first - top + i], DEPTH);
                            FOR_UNROLLED(int j = 0; j < DEPTH; j++)
                                if (j < i) x[i] = minus_product(x[i], factors[j], x[j]);
                            x[i] = multiply(x[i], inverses[first - top + i]);
                        }
                        FOR_UNROLLED(int i = 0; i < DEPTH; i++) known[i][item] = x[i];
                    }
                    BARRIER();

                    FOR_UNROLLED(int e = 0; e < RECALLED; e++) {
                        const int j = (item + e * GROUP_X) / COLUMNS, c = item % COLUMNS;
                        if (j >= min(DEPTH, n - first) || c >= columns) continue;
                        const scalar answer = known[j][c];
                        system.x[(first + j) * system.x_down + c] = answer;
                        if (!is_finite(answer)) flags |= OUT_OF_RANGE;
                        answer_range |= range_of_answer(answer);
                    }
                    if (first + DEPTH < bottom)
                        subtract_strip(values, strip, known, false, first + DEPTH - top,
                                       bottom - top);
                    BARRIER();
                }
            }
        }
        if (!wants) continue;
        EACH_COLUMN(c) atomic_or(ranges + OWN_COLUMN(c), side_ranges >> c * RANGE_BITS & 7);
        atomic_or(ranges + item % COLUMNS, answer_range);
        BARRIER();
        if (item < COLUMNS) {
            flags |= underflow_in(ranges[item]);
            ranges[item] = 0;
        }
    }

    if (!wants) return;
    if (flags) atomic_or(&all_flags, flags);
    GLOBAL_BARRIER();
    const Report report = REPORT_ARGUMENTS;
    hand_in(&report, found + found_offset, matrix, shares, &all_flags, out, n * sides);
}

KERNEL conclude(PARAMETERS)
{
    SHARED uint all_flags;
    const index_t matrix = group_id(0);
    if (local_id(0) == 0) all_flags = 0;
    BARRIER();
    for (index_t share = local_id(0); share < shares; share += GROUP_X)
        atomic_or(&all_flags, found[found_offset + matrix * shares + share]);
    BARRIER();
    const Report report = REPORT_ARGUMENTS;
    give_verdict(&report, matrix, all_flags, out + out_offset + matrix * size * sides,
                 size * sides);
}
