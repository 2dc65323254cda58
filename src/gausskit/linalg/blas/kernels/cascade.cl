// Substitution for one right-hand side at a time, in the least time from first row to last. NVIDIA
// cards only.
//
// A warp takes 32 rows. It subtracts each tile of 32 x 32 to the left of them as the warp that has
// those unknowns finishes, and then solves its own corner by shuffles. Tiles are fetched a step
// ahead. Lane 8 g + p holds their rows g, g + 4, ... and columns p, p + 8, ..., which suits either
// order in memory, and it solves for row 4 p + g. The corner waits in local memory.
//
// Groups: one for each side of each matrix. With RELAYED they are (place, side, matrix), and the
// places of a chain take the rows of one division after another, as relay.cl says. The chains lie in
// `found`, behind the matrices' words, and the last place of each clears it.
//
// Defines: RELAYED.

#include "division.cl"
#include "relay.cl"

#define WARPS (GROUP_X / LANES)
#define EACH_ROW(r) FOR_UNROLLED(int r = 0; r < 8; r++)
#define EACH_COLUMN(c) FOR_UNROLLED(int c = 0; c < 4; c++)
// Where a corner keeps a row.
#define ROW_START(row) ((row) * ((row) + 1) / 2)
#define RANGE_SHIFT 8

// Beyond the matrix its last row and column are repeated.
FUNCTION void fetch_tile(scalar tile[8][4], const System *system, int top, int first,
                         const bool is_corner)
{
    const int g = local_id(0) % LANES / 8, p = local_id(0) % 8, last = system->n - 1;
    EACH_ROW(r) {
        const GLOBAL scalar *row = moved(system->a, min(top + 4 * r + g, last), system->down);
        EACH_COLUMN(c) {
            const int j = first + 8 * c + p;
            if (!is_corner || c <= r / 2)
                tile[r][c] = *moved(row, is_corner ? min(j, last) : j, system->across);
        }
    }
}

// Adds up the sums of 8 neighbouring lanes, and gives lane p the total of the p-th.
FUNCTION scalar own_total(scalar *sums)
{
    const int lane = local_id(0) % LANES;
    FOR_UNROLLED(int gap = 4; gap; gap /= 2)
        FOR_UNROLLED(int r = 0; r < 4; r++) {
            if (r >= gap) continue;
            const scalar low = sums[r], high = sums[r + gap];
            sums[r] =
                add(lane & gap ? high : low, lane_scalar(lane & gap ? low : high, lane ^ gap));
        }
    return sums[0];
}

FUNCTION scalar solve_corner(const LOCAL scalar *own_row, int row, int rows, scalar value,
                             scalar inverse)
{
    FOR_ROLLED(int from = 0; from < rows - 1; from += 8) {
        scalar factors[8];
        FOR_UNROLLED(int j = 0; j < 8; j++) factors[j] = own_row[from + j];
        FOR_UNROLLED(int j = 0; j < 8; j++) {
            const scalar x = lane_scalar(multiply(value, inverse), j % 4 * 8 + j / 4 + from / 4);
            if (from + j < row) value = minus_product(value, factors[j], x);
        }
    }
    return multiply(value, inverse);
}

KERNEL cascade(PARAMETERS)
{
    SHARED scalar corners[WARPS][ROW_START(LANES)], known[2][LANES];
    SHARED uint word;
    const int item = local_id(0), lane = item % LANES, warp = item / LANES, n = size;
    const int g = lane / 8, p = lane % 8, own = 4 * p + g;
    if (item == 0) word = 0;
#if RELAYED
    SHARED uint ticket;
    GLOBAL u64 *chains = (GLOBAL u64 *)(found + found_offset) + group_count(2);
    const Relay relay = join_relay(chains, DIVISIONS * n, &ticket);
    const index_t matrix = group_id(2), side = group_id(1);
    const int places = (n + GROUP_X - 1) / GROUP_X, begin = relay.place >= places, end = begin + 1;
    const int group_top = (relay.place - begin * places) * GROUP_X;
    const bool is_last = relay.place == group_count(0) - 1;
    u64 seen[WORDS];
#else
    const index_t matrix = (uint)group_id(0) / (uint)sides, side = group_id(0) - matrix * sides;
    const int begin = 0, end = DIVISIONS, group_top = 0;
    const bool is_last = true;
#endif
    const int top = group_top + warp * LANES, row = top + own;
    OPEN_MATRIX(matrix);
    b += side * b_across;

    // The last group of a side sees all of it, and all of its answer.
    uint flags = 0, range = 0;
    if (RELAYED && is_last)
        _Pragma("unroll 4") for (int i = item; i < n; i += GROUP_X) range |=
            range_of_side(b[i * b_down]);

    FOR_ROLLED(int done = begin; done < end; done++) {
        const System system = SYSTEM(done, side);
        const bool is_final = done == DIVISIONS - 1;
        const int given = system.start + system.sign * row;
        scalar value = from_real(0), tile[8][4], sums[8];
        if (row < n && !done) value = b[(steps & REORDERED ? order[given] : given) * b_down];
        if (row < n && done && !RELAYED) value = system.x[row * system.x_down];
        const scalar pivot = load_pivot(&system, row);
        fetch_tile(tile, &system, top, top, true);
        if (!done) {
            if (!is_finite(value)) flags |= BAD_INPUT;
            range |= range_of_side(value);
        }
        flags |= pivot_flags(pivot);
        const scalar inverse = reciprocal(pivot);
        EACH_ROW(r) {
            sums[r] = from_real(0);
            EACH_COLUMN(c)
                if (c <= r / 2 && 8 * c + p <= 4 * r + g)
                    corners[warp][ROW_START(4 * r + g) + 8 * c + p] = tile[r][c];
        }
        lane_barrier();
#if RELAYED
        if (row < n && done) {
            poll_unknown(&relay, given, seen);
            value = await_unknown(&relay, given, seen);
        }
#endif

        const int bottom = min(group_top + GROUP_X, n);
        FOR_ROLLED(int first = 0; first < bottom; first += LANES) {
            const bool subtracts = (RELAYED || WARPS > 1) && first < top && top < n;
            LOCAL scalar *latest = known[first / LANES % 2];
            if (subtracts) fetch_tile(tile, &system, top, first, false);
#if RELAYED
            if (first < group_top && warp == 0) {
                const int packet = done * n + system.start + system.sign * (first + lane);
                poll_unknown(&relay, packet, seen);
                const scalar answer = await_unknown(&relay, packet, seen);
                latest[lane] = as_seen(&system, answer);
                if (is_final) range |= range_of_answer(answer);
            }
#endif
            if (first == top) {
                // A conjugated system is solved for the conjugates of its unknowns.
                value = as_seen(&system, value);
                if (RELAYED || WARPS > 1) value = add(value, own_total(sums));
                value = latest[own] = solve_corner(corners[warp] + ROW_START(own), own,
                                                   min(n - top, LANES), value, inverse);
                value = as_seen(&system, value);
#if RELAYED
                if (row < n && !is_last) send_unknown(&relay, done * n + given, value);
#endif
            }
            BARRIER();
            if (subtracts)
                EACH_COLUMN(c) {
                    const scalar x = latest[8 * c + p];
                    EACH_ROW(r) sums[r] = minus_product(sums[r], tile[r][c], x);
                }
        }
        if (row < n) {
            if (is_final || !RELAYED) system.x[row * system.x_down] = value;
            if (is_final) range |= range_of_answer(value);
            if (wants && !is_finite(value)) flags |= trouble_in_row(&system, row);
        }
        if (!is_final) GLOBAL_BARRIER();
    }
#if RELAYED
    if (is_last)
        for (int i = item - 1; i < DIVISIONS * n * WORDS; i += GROUP_X) relay.packets[i] = 0;
#endif

    if (!wants) return;
    // One lane speaks for those that have nothing else to say.
    const uint bits = flags | range << RANGE_SHIFT, usual = lane_bits(bits, 0);
    if (lane == 0 || bits & ~usual) atomic_or(&word, bits);
    GLOBAL_BARRIER();
    if (item == 0)
        word = word % (1 << RANGE_SHIFT) | (is_last ? underflow_in(word >> RANGE_SHIFT) : 0);
    const Report report = REPORT_ARGUMENTS;
    hand_in(&report, found + found_offset, matrix, shares, &word, out, n * sides);
}
