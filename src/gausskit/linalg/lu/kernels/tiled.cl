// Small solves by blocked LU in local memory, where each team of four lanes has a tile.
//
// A team of rows.cl must be large enough to hold its matrix in registers, and all its lanes repeat
// each search and exchange. Here only a panel is in registers, so a group of 32 takes eight matrices.
// For each panel:
//
// - The rows that have not retired are dealt out afresh, and eliminated as in rows.cl.
// - Each lane takes every fourth column beyond the panel, solves for its part of U, and updates the
//   rest.
//
// The pivots and the arithmetic are those of rows.cl. Rows never move, and `order` lists them: first
// the pivot rows, and then the others. Columns and steps are counted from PAD, so that every panel
// ends with a whole packet. The first panel is the widest, and takes what is left over.
//
// Defines: those of conclude.cl, for a SOLVE with packed matrices, COLUMNS of 1 and an N from 5 to
// 32; SHUFFLES; the device's compute UNITS; and KEEPS as in rows.cl.

#define TEAM 4
#define SPACING 8
#define STEPS  // Sweeps are unrolled whole.
#define PADDED (SLOTS * TEAM)
#define PAD (PADDED - N)
#define PANEL 8
#define WIDEST (PANEL + PADDED % PANEL)
#define LONGEST_MESSAGE (WIDEST + COLUMNS)
// About as many groups as have room for their tiles, and the same number for each scheduler.
#define RESIDENT (N <= 20 ? 16 : N <= 24 ? 12 : 8)

#include "../../blas/batched/kernels/job.cl"
#include "../../blas/batched/kernels/team.cl"
#include "pivoting.cl"

// Local memory serves eight neighbouring lanes' packets at once, if they lie in different banks.
// Those lanes are of different teams. So the rows of WOVEN tiles alternate, to make a pitch that
// leaves the bank alone, and each such weave starts a packet later than the last.
#define PACKETS (PADDED / PACKET)
#define WOVEN (PACKETS % 2 ? 8 : PACKETS % 4 ? 4 : PACKETS % 8 ? 2 : 1)
#define PITCH (WOVEN * PADDED)
// One more row has the weights of the columns.
#define WEAVE ((N + 1) * PITCH + PACKET)

FUNCTION LOCAL scalar *tile_of(LOCAL scalar *tiles, uint number)
{
    return tiles + number / WOVEN * WEAVE + number % WOVEN * PADDED;
}

typedef struct {
    LOCAL scalar *tile;
    LOCAL unsigned char *order;
    int source[SLOTS];
    scalar diagonal[SLOTS];
} Factors;

FUNCTION scalar line_entry(const Team *team, const Factors *factors, int slot, int k,
                           bool transposed)
{
    k += PAD;
    if (transposed) {
        const LOCAL scalar *own = factors->tile + PAD + team->lane + factors->order[k] * PITCH;
        return own[holds_entry(team, slot) ? slot * TEAM : N - 1 - team->lane];
    }
    // A team's rows share their banks, so the next steps' entries had better come along.
    scalar entries[PACKET];
    const LOCAL scalar *row = factors->tile + factors->source[slot] * PITCH;
    LOAD_PACKETS(entries, LOCAL, row + k / PACKET * PACKET, PACKET);
    scalar entry = entries[0];
    FOR_UNROLLED(int j = 1; j < PACKET; j++) entry = is(j, k % PACKET) ? entries[j] : entry;
    return entry;
}

#include "conclude.cl"

// An access to global memory takes about as long whatever its width. So a work-item copies as many
// neighbouring columns as stay aligned in every row, and the group takes that many matrices at once.
#define RUN (N % PACKET == 0 ? PACKET : N % 2 ? 1 : 2)
#define RUNS (GROUP_X / RUN)

typedef struct __attribute__((aligned(RUN * sizeof(scalar)))) {
    scalar entries[RUN];
} Run;

FUNCTION void read_tiles(const Job *job, LOCAL scalar *tiles)
{
    const uint item = (uint)local_id(0) % GROUP_X, column = item % RUNS * RUN;
    const bool is_aligned = (size_t)job->a % sizeof(Run) == 0;
    if (column >= N) return;
    FOR_ROLLED(uint first = item / RUNS; first < TEAMS; first += 4) {
        Run runs[4 / RUN][N];
        FOR_UNROLLED(int m = 0; m < 4 / RUN; m++) {
            const index_t matrix = find_problem(job, group_id(0) * TEAMS + first + m * RUN).matrix;
            const GLOBAL scalar *top = job->a + matrix * (N * N) + column;
            if (RUN > 1 && is_aligned) {
                FOR_UNROLLED(int i = 0; i < N; i++) runs[m][i] = *(const GLOBAL Run *)(top + i * N);
            } else {
                FOR_UNROLLED(int i = 0; i < N; i++)
                    FOR_UNROLLED(int j = 0; j < RUN; j++) runs[m][i].entries[j] = top[i * N + j];
            }
        }
        FOR_UNROLLED(int m = 0; m < 4 / RUN; m++) {
            LOCAL scalar *top = tile_of(tiles, first + m * RUN) + PAD + column;
            FOR_UNROLLED(int i = 0; i < N; i++) *(LOCAL Run *)(top + i * PITCH) = runs[m][i];
            Run sums;
            FOR_UNROLLED(int j = 0; j < RUN; j++) {
                real sum = 0;
                FOR_UNROLLED(int i = 0; i < N; i++) sum = plus_weight(sum, runs[m][i].entries[j]);
                sums.entries[j] = from_real(sum);
            }
            *(LOCAL Run *)(top + N * PITCH) = sums;
        }
    }
}

// So few groups fit on chip that they cannot hide each other's waits for memory. Each has the cache
// fetch its own right-hand sides early, and the matrices of the group that will take its place.
FUNCTION void prefetch_sides(const Job *job, Problem problem, const Team *team)
{
#if NVIDIA_ARCH
    const int row = team->lane * (N - 1) / (TEAM - 1);
    const GLOBAL scalar *side = job->b + problem.matrix * job->b_step + row * job->b_down;
    asm volatile("prefetch.global.L2 [%0];" ::"l"(side));
#endif
}

FUNCTION void prefetch_successor(const Job *job)
{
#if NVIDIA_ARCH >= 90
    const index_t first = (group_id(0) + UNITS * RESIDENT) * TEAMS;
    // In whole packets, which stay within those matrices.
    const u64 start = (u64)(job->a + first * (N * N) + PACKET) & ~(u64)15;
    const uint bytes = (TEAMS * N * N - PACKET) * sizeof(scalar);
    if (local_id(0) == 0 && first + TEAMS <= job->problems)
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "r"(bytes));
#endif
}

// `open` has a bit for each row that has not retired.
FUNCTION void factor_panel(Team *team, const Factors *factors, uint *open, const int from,
                           const int to)
{
    const int slots = (PADDED - from) / TEAM, width = to - from;
    scalar entries[SLOTS][WIDEST];
    int rows[SLOTS];
    uint tags[SLOTS];
    EACH_BETWEEN(slot, 0, slots, SLOTS) {
        const int place = from + entry_number(team, slot);
        rows[slot] = from ? factors->order[place] : slot ? place - PAD : max(place - PAD, 0);
        // The key names the lane too.
        tags[slot] = from || slot || place >= PAD ? row_tag(rows[slot] * TEAM + team->lane) : place;
        const LOCAL packet *row = (LOCAL packet *)(factors->tile + rows[slot] * PITCH + from);
        EACH_BETWEEN(p, 0, width / PACKET, WIDEST / PACKET)
            unpack(entries[slot] + p * PACKET, row[p]);
    }
    EACH_BETWEEN(k, from ? 0 : PAD, width, WIDEST) {
        uint keys[SLOTS], own = 0;
        EACH_BETWEEN(slot, 0, slots, SLOTS) {
            keys[slot] = pivot_key(entries[slot][k], tags[slot]);
            own = max(own, keys[slot]);
        }
        const uint best = team_max(team, own);
        // Meanwhile each lane makes its own best row ready.
        scalar pivot_row[LONGEST_MESSAGE];
        EACH_BETWEEN(j, k, width, WIDEST) {
            pivot_row[j - k] = entries[0][j];
            EACH_BETWEEN(slot, 1, slots, SLOTS) {
                const scalar candidate = entries[slot][j];
                pivot_row[j - k] = keys[slot] == own ? candidate : pivot_row[j - k];
            }
        }
        pivot_row[0] = inverse_of(pivot_row[0]);
        team_broadcast(team, pivot_row, width - k, row_of_key(best) % TEAM);
        *open ^= 1u << row_of_key(best) / TEAM;
        EACH_BETWEEN(slot, 0, slots, SLOTS) {
            scalar *row = entries[slot];
            tags[slot] = keys[slot] == best ? from + k : tags[slot];
            const bool retired = is_retired(tags[slot]);
            const scalar multiplier = retired ? from_real(0) : multiply(row[k], pivot_row[0]);
            row[k] = retired ? row[k] : multiplier;
            EACH_BETWEEN(j, k + 1, width, WIDEST)
                row[j] = minus_product(row[j], multiplier, pivot_row[j - k]);
        }
    }
    TEAM_BARRIER();
    EACH_BETWEEN(slot, 0, slots, SLOTS) {
        if (!from && !slot && team->lane < PAD) continue;
        LOCAL packet *row = (LOCAL packet *)(factors->tile + rows[slot] * PITCH + from);
        EACH_BETWEEN(p, 0, width / PACKET, WIDEST / PACKET)
            row[p] = pack(entries[slot] + p * PACKET);
        const uint waiting = to + popcount(*open & ~(~0u << rows[slot]));
        factors->order[to == PADDED || is_retired(tags[slot]) ? tags[slot] : waiting] = rows[slot];
    }
    TEAM_BARRIER();
}

// The part of a row that an update needs: all its multipliers, and this lane's columns.
typedef struct {
    LOCAL scalar *own;
    scalar multipliers[WIDEST], entries[SLOTS];
} Row;

FUNCTION void fetch_row(Row *row, const Team *team, const Factors *factors, int place,
                        const int from, const int to, const int steps)
{
    LOCAL scalar *start = factors->tile + factors->order[place] * PITCH;
    EACH_BETWEEN(p, 0, CEILING(steps, PACKET), WIDEST / PACKET)
        unpack(row->multipliers + p * PACKET, ((LOCAL packet *)(start + from))[p]);
    row->own = start + team->lane;
    EACH_BETWEEN(c, to / TEAM, SLOTS, SLOTS) row->entries[c] = row->own[c * TEAM];
}

FUNCTION void update_row(Row *row, const Row *upper, const int from, const int to, const int steps)
{
    EACH_BETWEEN(c, to / TEAM, SLOTS, SLOTS) {
        EACH_BETWEEN(k, from ? 0 : PAD, steps, WIDEST)
            row->entries[c] =
                minus_product(row->entries[c], row->multipliers[k], upper[k].entries[c]);
        row->own[c * TEAM] = row->entries[c];
    }
}

// Rows are fetched in fours, since the compiler cannot move a load ahead of a store.
FUNCTION void update_rest(const Team *team, const Factors *factors, const int from, const int to)
{
    const int width = to - from, first = from ? 0 : PAD;
    Row upper[WIDEST];
    EACH_BETWEEN(k, first, width, WIDEST)
        fetch_row(upper + k, team, factors, from + k, from, to, k);
    EACH_BETWEEN(k, first + 1, width, WIDEST) update_row(upper + k, upper, from, to, k);
    FOR_ROLLED(int place = to; place < PADDED; place += TEAM) {
        Row rows[TEAM];
        FOR_UNROLLED(int i = 0; i < TEAM; i++)
            fetch_row(rows + i, team, factors, place + i, from, to, width);
        FOR_UNROLLED(int i = 0; i < TEAM; i++) update_row(rows + i, upper, from, to, width);
    }
    TEAM_BARRIER();
}

FUNCTION void eliminate(Team *team, const Factors *factors, uint *open, const int panel)
{
    const int to = WIDEST + panel * PANEL, from = panel ? to - PANEL : 0;
    if (to <= PADDED) factor_panel(team, factors, open, from, to);
    if (to < PADDED) update_rest(team, factors, from, to);
}

#if KEEPS
#define OWN_PARAMETERS ARRAY(scalar, lu),

// `lu` starts with a whole packet.
FUNCTION void write_tiles(const Job *job, LOCAL scalar *tiles, GLOBAL scalar *lu)
{
    const uint item = (uint)local_id(0) % GROUP_X, column = item % RUNS * RUN;
    const index_t first = group_id(0) * TEAMS;
    const int count = column < N ? min(job->problems - first, (index_t)TEAMS) : 0;
    FOR_ROLLED(int m = item / RUNS; m < count; m += RUN) {
        const LOCAL scalar *top = tile_of(tiles, m) + PAD + column;
        GLOBAL scalar *target = lu + (first + m) * (N * N) + column;
        Run runs[N];
        FOR_UNROLLED(int i = 0; i < N; i++) runs[i] = *(const LOCAL Run *)(top + i * PITCH);
        FOR_UNROLLED(int i = 0; i < N; i++) *(GLOBAL Run *)(target + i * N) = runs[i];
    }
}
#else
#define OWN_PARAMETERS
#endif

TEAM_KERNEL by_tiles(OWN_PARAMETERS JOB_PARAMETERS)
{
    SHARED scalar tiles[TEAMS / WOVEN * WEAVE] ALIGNED;
    SHARED scalar mailboxes[MAILBOXES] ALIGNED;
    SHARED unsigned char orders[TEAMS][TEAM * (SLOTS | 1)] ALIGNED;

    const Job job = JOB_ARGUMENTS;
    const uint team_number = team_of((uint)local_id(0) % GROUP_X);
    const Problem problem = find_problem(&job, group_id(0) * TEAMS + team_number);
    Team team = join_team(mailboxes);
    Factors factors;
    factors.tile = tile_of(tiles, team_number);
    factors.order = orders[team_number];

    prefetch_sides(&job, problem, &team);
    read_tiles(&job, tiles);
    BARRIER();
    real norm = 0;
    EACH_SLOT(slot)
        norm = LARGER(norm, real_part(factors.tile[N * PITCH + PAD + nearest_entry(&team, slot)]));
    norm = team_largest(&team, norm);

    // Not a loop, which compilers would unroll too late to keep the panels in registers.
    uint open = ~0u;
    eliminate(&team, &factors, &open, 0);
    eliminate(&team, &factors, &open, 1);
    eliminate(&team, &factors, &open, 2);
    eliminate(&team, &factors, &open, 3);
    EACH_SLOT(slot) {
        const int i = PAD + nearest_entry(&team, slot);
        factors.source[slot] = factors.order[i];
        factors.diagonal[slot] = factors.tile[factors.source[slot] * PITCH + i];
    }
#if KEEPS
    EACH_SLOT(slot)
        if (problem.wanted && holds_entry(&team, slot))
            job.order[problem.matrix * N + entry_number(&team, slot)] = factors.source[slot];
    write_tiles(&job, tiles, lu + lu_offset);
#endif
    prefetch_successor(&job);
    conclude(&job, problem, &team, &factors, norm);
}
