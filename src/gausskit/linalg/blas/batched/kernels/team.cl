// A team is the TEAM work-items, called lanes, that hold one matrix of order N.
//
// A team spreads a vector cyclically: entry i is in lane i % TEAM, slot i / TEAM. Lanes exchange
// values by shuffles if SHUFFLES is set, and otherwise through a mailbox in local memory, whose two
// halves take turns so that one barrier per exchange is enough. Every work-item of the group must
// make each exchange.
//
// Defines: N, TEAM, SHUFFLES, LONGEST_MESSAGE in scalars, and RESIDENT: how many groups CUDA should
// leave registers for, or 0. With SPACING, the lanes of so many teams alternate.

#ifndef SPACING
#define SPACING 1
#endif
#define TEAMS (GROUP_X / TEAM)
#define CEILING(x, step) (((x) + (step) - 1) / (step))
#define ROUND_UP(x, step) (CEILING(x, step) * (step))
#define SLOTS CEILING(N, TEAM)
#define EACH_SLOT(slot) FOR_UNROLLED(int slot = 0; slot < SLOTS; slot++)

#if RESIDENT
#define TEAM_KERNEL RESIDENT_KERNEL(RESIDENT)
#else
#define TEAM_KERNEL KERNEL
#endif

#define USES_MAILBOX (TEAM > 1 && !SHUFFLES)
// Lanes beyond N hold no entries, so a reduction can do without them.
#ifndef VOTERS
#define VOTERS (TEAM < N ? TEAM : N)
#endif
// An odd number of packets keeps neighbouring teams in different banks.
#define MAILBOX_HALF \
    ((CEILING(LONGEST_MESSAGE > VOTERS ? LONGEST_MESSAGE : VOTERS, PACKET) | 1) * PACKET)
#define MAILBOXES (USES_MAILBOX ? 2 * TEAMS * MAILBOX_HALF : 1)

// Orders a team's use of local memory that is its own.
#if TEAM == 1
#define TEAM_BARRIER()
#elif SHUFFLES
#define TEAM_BARRIER() lane_barrier()
#else
#define TEAM_BARRIER() BARRIER()
#endif

typedef struct {
    int lane;
    int first;  // the team's first lane in its warp
    LOCAL scalar *mailbox;
    int turn;
} Team;

FUNCTION uint team_of(uint item) { return item / (TEAM * SPACING) * SPACING + item % SPACING; }

FUNCTION Team join_team(LOCAL scalar *mailboxes)
{
    const uint item = (uint)local_id(0) % GROUP_X;
    Team team;
    team.lane = item / SPACING % TEAM;
    team.first = item % 32 - team.lane * SPACING;
    team.mailbox = mailboxes + (USES_MAILBOX ? team_of(item) * MAILBOX_HALF : 0);
    team.turn = 0;
    return team;
}

// The work-item's number, from which the compiler can make no addresses early, to keep in registers.
FUNCTION uint fresh_item(void)
{
    uint item = local_id(0);
#if HAS_SHUFFLES
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(item));
#endif
    return item % GROUP_X;
}

FUNCTION int entry_number(const Team *team, int slot) { return slot * TEAM + team->lane; }

FUNCTION bool holds_entry(const Team *team, int slot)
{
    return (slot + 1) * TEAM <= N || entry_number(team, slot) < N;
}

// For reading: a slot beyond the end repeats the last entry.
FUNCTION int nearest_entry(const Team *team, int slot)
{
    return holds_entry(team, slot) ? entry_number(team, slot) : N - 1;
}

FUNCTION LOCAL scalar *next_mailbox(Team *team)
{
    team->turn ^= TEAMS * MAILBOX_HALF;
    return team->mailbox + team->turn;
}

// A loop over [from, to) within [0, bound). Its ends become constants only when an enclosing loop
// is unrolled, and some compilers have given up on an array in registers by then.
#define EACH_BETWEEN(i, from, to, bound)      \
    FOR_UNROLLED(int i = 0; i < (bound); i++) \
        if ((from) <= i && i < (to))

// Whether a constant equals a number. Compilers see through a comparison, and index a tile by the
// number, which takes the tile out of registers.
FUNCTION bool is(const int fixed, uint number) { return 1u << number & 1u << fixed; }

// Give every lane the `count` values of the lane `owner`.
FUNCTION void team_broadcast(Team *team, scalar *values, const int count, int owner)
{
#if USES_MAILBOX
    LOCAL scalar *mailbox = next_mailbox(team);
    LOCAL packet *packets = (LOCAL packet *)mailbox;
    if (team->lane == owner) {
        EACH_BETWEEN(i, 0, count / PACKET, LONGEST_MESSAGE) packets[i] = pack(values + i * PACKET);
        EACH_BETWEEN(i, count - count % PACKET, count, LONGEST_MESSAGE) mailbox[i] = values[i];
    }
    BARRIER();
    EACH_BETWEEN(i, 0, count / PACKET, LONGEST_MESSAGE) unpack(values + i * PACKET, packets[i]);
    EACH_BETWEEN(i, count - count % PACKET, count, LONGEST_MESSAGE) values[i] = mailbox[i];
#elif TEAM > 1
    EACH_BETWEEN(i, 0, count, LONGEST_MESSAGE)
        values[i] = lane_scalar(values[i], team->first + owner * SPACING);
#endif
}

#if USES_MAILBOX
#define TEAM_REDUCE(type, join, shuffle)                  \
    LOCAL type *votes = (LOCAL type *)next_mailbox(team); \
    if (team->lane < VOTERS) votes[team->lane] = value;   \
    BARRIER();                                            \
    value = votes[0];                                     \
    FOR_UNROLLED(int i = 1; i < VOTERS; i++) value = join(value, votes[i])
#elif TEAM > 1
#define TEAM_REDUCE(type, join, shuffle)                           \
    FOR_UNROLLED(int distance = TEAM / 2; distance; distance /= 2) \
    value = join(value, shuffle(value, (team->first + team->lane * SPACING) ^ distance * SPACING))
#else
#define TEAM_REDUCE(type, join, shuffle)
#endif

FUNCTION uint team_max(Team *team, uint value)
{
#if SHUFFLES && TEAM == 32
    value = lane_max(value);
#elif SHUFFLES && TEAM == 16 && NVIDIA_ARCH >= 80
    // Two reductions side by side take less time than four shuffles in a row.
    const uint low = lane_max(team->first ? 0 : value), high = lane_max(team->first ? value : 0);
    value = team->first ? high : low;
#else
    TEAM_REDUCE(uint, max, lane_bits);
#endif
    return value;
}

FUNCTION real team_largest(Team *team, real value)
{
    TEAM_REDUCE(real, fmax, lane_real);
    return value;
}

#define EITHER(a, b) ((a) | (b))

FUNCTION uint team_union(Team *team, uint value)
{
    TEAM_REDUCE(uint, EITHER, lane_bits);
    return value;
}

#define SUM(a, b) ((a) + (b))

FUNCTION real team_sum(Team *team, real value)
{
    TEAM_REDUCE(real, SUM, lane_real);
    return value;
}
