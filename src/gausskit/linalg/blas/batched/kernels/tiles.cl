// How rows.cl keeps matrices in local memory, a tile for each team, and moves them in and out.
//
// Defines: those of team.cl, with N and TEAM; and TRIANGLE, to read only the entries of a packed
// matrix that lie on or below its diagonal in memory (1) or on or above it (-1), or else all (0).

// An odd pitch, and tiles an odd number of teams apart, spread rows and columns over all banks.
#define PITCH (TEAM == 1 ? N : N | 1)
#define TILE (TEAMS == 1 ? N * PITCH : (CEILING(N * PITCH, TEAM) | 1) * TEAM)

// The group copies its elements in rounds of one for each work-item.
#define ELEMENTS (TEAMS * N * N)
#define ROUNDS CEILING(ELEMENTS, GROUP_X)
#define EACH_OWN_ROUND(round, item)                      \
    FOR_UNROLLED(int round = 0; round < ROUNDS; round++) \
        if ((round + 1) * GROUP_X <= ELEMENTS || round * GROUP_X + item < ELEMENTS)

// The last group, which may be all there is, has this many reads under way at once.
#define SOME_ROUNDS (ROUNDS < 8 ? ROUNDS : 8)

// (start + item) / divisor. With a constant start, most rounds need no division or share one.
FUNCTION uint quotient(uint start, uint item, const uint divisor)
{
    const uint rest = start % divisor;
    return start / divisor + (rest + GROUP_X <= divisor ? 0 : (rest + item) / divisor);
}

// Where the tiles keep element start + item, counted through the group's packed matrices.
FUNCTION uint tile_address(uint start, uint item)
{
    return start + item + quotient(start, item, N) * (PITCH - N)
           + quotient(start, item, N * N) * (TILE - N * PITCH);
}

FUNCTION uint place_of(uint element)
{
    return element + element / N * (PITCH - N) + element / (N * N) * (TILE - N * PITCH);
}

FUNCTION bool is_read(uint start, uint item)
{
    const uint line = quotient(start, item, N);
    const int row = line - quotient(start, item, N * N) * N, column = start + item - line * N;
    return TRIANGLE * (row - column) >= 0;
}

// Only the last group has fewer than ELEMENTS.
FUNCTION int element_count(const Job *job)
{
    return (int)min(job->problems - group_id(0) * TEAMS, (index_t)TEAMS) * (N * N);
}

FUNCTION void read_packed(const Job *job, LOCAL scalar *tiles)
{
    const int item = (uint)local_id(0) % GROUP_X, count = element_count(job);
    const GLOBAL scalar *a = job->a + group_id(0) * ELEMENTS + item;
    if (count < ELEMENTS) {
        FOR_ROLLED(int start = 0; start < count; start += SOME_ROUNDS * GROUP_X) {
            scalar values[SOME_ROUNDS];
            FOR_UNROLLED(int round = 0, i = start; round < SOME_ROUNDS; round++, i += GROUP_X)
                if (i + item < count) values[round] = a[i];
            FOR_UNROLLED(int round = 0, i = start; round < SOME_ROUNDS; round++, i += GROUP_X)
                if (i + item < count) tiles[place_of(i + item)] = values[round];
        }
        FOR_ROLLED(int i = count / (N * N) * TILE + item; i < TEAMS * TILE; i += GROUP_X)
            tiles[i] = from_real(0);
        return;
    }
    scalar values[ROUNDS];
    EACH_OWN_ROUND(round, item)
        values[round] = is_read(round * GROUP_X, item) ? a[round * GROUP_X] : from_real(0);
    EACH_OWN_ROUND(round, item) tiles[tile_address(round * GROUP_X, item)] = values[round];
}

FUNCTION void write_packed(const Job *job, const LOCAL scalar *tiles)
{
    const int item = fresh_item(), count = element_count(job);
    GLOBAL scalar *out = job->out + group_id(0) * ELEMENTS + item;
    if (count < ELEMENTS) {
        FOR_ROLLED(int start = 0; start < count; start += SOME_ROUNDS * GROUP_X)
            FOR_UNROLLED(int round = 0, i = start; round < SOME_ROUNDS; round++, i += GROUP_X)
                if (i + item < count) out[i] = tiles[place_of(i + item)];
        return;
    }
    EACH_OWN_ROUND(round, item) out[round * GROUP_X] = tiles[tile_address(round * GROUP_X, item)];
}

FUNCTION void read_strided(const Job *job, Problem problem, const Team *team, LOCAL scalar *tile)
{
    const GLOBAL scalar *a = job->a + problem.matrix * job->a_step;
    _Pragma("unroll 4") for (int i = 0; i < N; i++) EACH_SLOT(slot)
    {
        const int j = entry_number(team, slot);
        if (holds_entry(team, slot)) tile[i * PITCH + j] = a[i * job->a_down + j * job->a_across];
    }
}

// The largest weight among this lane's columns.
FUNCTION real column_norm(const Team *team, const LOCAL scalar *tile)
{
    real largest = 0;
    EACH_SLOT(slot) {
        real sum = 0;
        FOR_UNROLLED(int i = 0; i < N; i++)
            sum = plus_weight(sum, tile[i * PITCH + nearest_entry(team, slot)]);
        largest = LARGER(largest, sum);
    }
    return largest;
}
