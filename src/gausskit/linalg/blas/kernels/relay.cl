// How the groups of one launch pass solved unknowns down a chain, on NVIDIA cards.
//
// A chain has a counter, then a packet for each row. Groups take their places from the counter as they
// start, so a group only ever waits for ones that are running. The counter's high half numbers the
// launches. Every 8 bytes of a packet hold 4 of data and that number, so a reader can tell that they
// have arrived without a fence, and nothing needs clearing after the first launch.

#define WORDS ((int)sizeof(scalar) / 4)
#define PLACES 0x10000u

typedef struct {
    volatile GLOBAL u64 *packets;
    uint place, stamp;
} Relay;

typedef union {
    scalar value;
    uint words[WORDS];
} Unknown;

// `chains` starts as zeros. Unless it is cleared again, each launch has the same size and groups.
FUNCTION Relay join_relay(GLOBAL u64 *chains, index_t size, LOCAL uint *ticket)
{
    GLOBAL u64 *chain = chains + (group_id(2) * group_count(1) + group_id(1)) * (1 + size * WORDS);
    if (local_id(0) == 0) {
        const uint groups = group_count(0);
        *ticket = atomic_add((GLOBAL uint *)chain, 1u);
        if (*ticket % PLACES == groups - 1) atomic_add((GLOBAL uint *)chain, PLACES - groups);
    }
    BARRIER();
    const Relay relay = {chain + 1, *ticket % PLACES, *ticket / PLACES + 1};
    return relay;
}

FUNCTION void send_unknown(const Relay *relay, index_t row, scalar value)
{
    Unknown unknown;
    unknown.value = value;
    FOR_UNROLLED(int i = 0; i < WORDS; i++)
        relay->packets[row * WORDS + i] = (u64)relay->stamp << 32 | unknown.words[i];
}

// Starts a read, which may come too early.
FUNCTION void poll_unknown(const Relay *relay, index_t row, u64 *seen)
{
    FOR_UNROLLED(int i = 0; i < WORDS; i++) seen[i] = relay->packets[row * WORDS + i];
}

FUNCTION scalar await_unknown(const Relay *relay, index_t row, u64 *seen)
{
    while (true) {
        Unknown unknown;
        bool arrived = true;
        FOR_UNROLLED(int i = 0; i < WORDS; i++) {
            unknown.words[i] = (uint)seen[i];
            arrived &= (uint)(seen[i] >> 32) == relay->stamp;
        }
        if (arrived) return unknown.value;
        poll_unknown(relay, row, seen);
    }
}
