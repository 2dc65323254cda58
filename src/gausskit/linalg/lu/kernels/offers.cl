// How the work-items of a panel's group agree on a pivot.
//
// Each team offers its best row in local memory, and after a barrier everybody picks the same
// offer. With shuffles a team is a warp, and that barrier is a column's only one. Otherwise the
// group is one team, and needs two more to find its best row. Two sets of offers take turns, so
// that a quick team does not overwrite what a slow one is reading.
//
// Defines: WIDTH, CHUNK and ROWS.

// The low bits of a key name its holder, so that one integer maximum also finds the winner.
#define HOLDER_BITS 0xffu
#define KEY_OF_ZERO (HOLDER_BITS + 1)

#if HAS_SHUFFLES
#define TEAM LANES
#else
#define TEAM GROUP_X
#endif
#define TEAMS (GROUP_X / TEAM)
// Without shuffles, this many work-items each reduce a share of the keys.
#define TELLERS 16

// The packets of a chunk, from the one that holds column c.
#define EACH_PACKET_FROM(i, c)                       \
    FOR_UNROLLED(int i = 0; i < CHUNK / PACKET; i++) \
        if (i >= (c) / PACKET)

typedef struct ALIGNED {
    scalar row[CHUNK];  // from the pivot's column on, with pivot_inverse() in place of the pivot
    uint key;
    int position;
    real boost;
} Offer;

typedef struct ALIGNED {
    Offer of_team[2][TEAMS];
    uint keys[2][HAS_SHUFFLES ? TEAMS : GROUP_X];
} Offers;

typedef struct ALIGNED {
    scalar rows[CHUNK][WIDTH];
} PivotRows;

// Orders entries to 13 bits or more. Any nonzero beats a zero, which beats a finished row.
FUNCTION uint key_of(scalar value)
{
#if IS_DOUBLE
    const uint bits = (uint)(as_ulong(rough_magnitude(value)) >> 31);
#else
    const uint bits = as_uint(rough_magnitude(value)) << 1;
#endif
    return max(bits & ~HOLDER_BITS, (is_zero(value) ? 1 : 2) * KEY_OF_ZERO);
}

FUNCTION bool leads_team(LOCAL Offers *offers, uint key)
{
#if HAS_SHUFFLES
    return lane_max(key) == key;
#else
    const int item = local_id(0);
    uint largest = offers->keys[0][item] = key;
    BARRIER();
    if (item < TELLERS) {
        for (int other = TELLERS; other < GROUP_X; other += TELLERS)
            largest = max(largest, offers->keys[0][item + other]);
        offers->keys[1][item] = largest;
    }
    BARRIER();
    FOR_UNROLLED(int i = 0; i < TELLERS; i++) largest = max(largest, offers->keys[1][i]);
    return largest == key;
#endif
}

// The place for the offer of a team's leader.
FUNCTION LOCAL Offer *own_offer(LOCAL Offers *offers, uint key, const int c)
{
    const uint team = (uint)local_id(0) / TEAM;
    if (TEAMS > 1) offers->keys[c % 2][team] = key;
    return &offers->of_team[c % 2][team];
}

FUNCTION const LOCAL Offer *best_offer(const LOCAL Offers *offers, const int c)
{
    BARRIER();
    if (TEAMS == 1) return offers->of_team[c % 2];
    uint key = 0;
    FOR_UNROLLED(int team = 0; team < TEAMS; team++) key = max(key, offers->keys[c % 2][team]);
    return &offers->of_team[c % 2][(~key & HOLDER_BITS) / TEAM];
}
