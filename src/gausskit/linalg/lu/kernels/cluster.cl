// A panel's exchanges among a CUDA cluster of CLUSTER blocks (compute capability 9.0 and later).
//
// Each block posts its best offer into the shared memory of every block, and each then picks the
// same winner. The stores count their bytes into the receiver's mbarrier, so a column costs one
// trip across the cluster and no cluster barrier. Two inboxes alternate: a block can post column
// j + 2 only after it has heard from everybody about j + 1, and by then all have finished with j.
// A chunk's pivot rows take one more trip, each from the block that holds it.
//
// Defines: CLUSTER, WIDTH and CHUNK.

#define CLUSTERED __cluster_dims__(CLUSTER, 1, 1)
#define ROWS_ARRIVAL 2

typedef struct {
    Offer inbox[2][CLUSTER];
    PivotRows pivot_rows;
    u64 arrivals[3];  // one for each inbox, then ROWS_ARRIVAL
} Post;

FUNCTION uint shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

FUNCTION uint address_in_block(const void *pointer, int block)
{
    uint address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;"
        : "=r"(address)
        : "r"(shared_address(pointer)), "r"(block));
    return address;
}

// The halves of a barrier for the cluster. It orders no memory, which would take microseconds.
FUNCTION void arrive_at_cluster(void)
{
    asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}
FUNCTION void await_cluster(void) { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// Posts may be sent after the next await_cluster().
FUNCTION void open_post(Post *post)
{
    if (local_id(0) <= ROWS_ARRIVAL)
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;\n"
                     "fence.mbarrier_init.release.cluster;" ::"r"(
                         shared_address(&post->arrivals[local_id(0)]))
                     : "memory");
    arrive_at_cluster();
}

// Copies the 16-byte pieces [first, end) of `message` to `place` in every block. `most` bounds them.
FUNCTION void send_to_all(void *place, u64 *arrival, const void *message, int first, int end,
                          const int most)
{
    FOR_UNROLLED(int task = 0; task < CLUSTER * most; task += GROUP_X) {
        const int block = (uint)local_id(0) % CLUSTER,
                  piece = first + (uint)(task + local_id(0)) / CLUSTER;
        if (piece >= end) break;
        const uint4 bits = ((const uint4 *)message)[piece];
        asm volatile(
            "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32"
            " [%0], {%1, %2, %3, %4}, [%5];" ::"r"(address_in_block((uint4 *)place + piece, block)),
            "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w),
            "r"(address_in_block(arrival, block))
            : "memory");
    }
}

// Waits for that many pieces, in the `turn`-th use of an arrival.
FUNCTION void receive(u64 *arrival, int pieces, int turn)
{
    if (local_id(0) == GROUP_X - 1)
        asm volatile(
            "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(arrival)),
            "r"(pieces * (int)sizeof(uint4))
            : "memory");
    uint arrived;
    do {
        asm volatile("{ .reg .pred p;\n"
                     "mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;\n"
                     "selp.u32 %0, 1, 0, p; }"
                     : "=r"(arrived)
                     : "r"(shared_address(arrival)), "r"(turn % 2)
                     : "memory");
    } while (!arrived);
}

// Sets bit c of `own_columns` if this block's offer wins. CHUNK is a multiple of 4.
FUNCTION const Offer *cluster_best(Post *post, const Offer *offer, const int c, uint *own_columns)
{
    const int first = c / PACKET, end = sizeof(Offer) / sizeof(uint4), side = c % 2;
    send_to_all(&post->inbox[side][blockIdx.x], &post->arrivals[side], offer, first, end,
                end - first);
    receive(&post->arrivals[side], CLUSTER * (end - first), c / 2);

    const int block = (uint)local_id(0) % CLUSTER;
    const uint size = post->inbox[side][block].key & ~HOLDER_BITS;
    const uint winner = ~lane_max(size | (HOLDER_BITS - block)) & HOLDER_BITS;
    *own_columns |= (winner == blockIdx.x) << c;
    return &post->inbox[side][winner];
}

// All of the chunk's pivot rows, given those that this block holds.
FUNCTION PivotRows *gather_pivot_rows(Post *post, const PivotRows *own, uint own_columns, int done)
{
    u64 *arrival = &post->arrivals[ROWS_ARRIVAL];
    const int pieces = (WIDTH - done) / PACKET;
    FOR_ROLLED(; own_columns; own_columns &= own_columns - 1) {
        const int c = __ffs(own_columns) - 1;
        send_to_all(post->pivot_rows.rows[c], arrival, own->rows[c], 0, pieces, WIDTH / PACKET);
    }
    receive(arrival, CHUNK * pieces, done / CHUNK);
    return &post->pivot_rows;
}
