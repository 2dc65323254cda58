// One pivot for a CUDA cluster of CLUSTER blocks (compute capability 9.0 and later).
//
// Each block posts its best row into the shared memory of every block, and each then picks the
// same winner. The stores count their bytes into the receiver's mbarrier, so a column costs one
// trip across the cluster and no cluster barrier. Two inboxes alternate: a block can post column
// j + 2 only after it has heard from everybody about j + 1, and by then all have finished with j.

#define CLUSTERED __cluster_dims__(CLUSTER, 1, 1)

typedef struct {
    Pivot inbox[2][CLUSTER];
    u64 arrivals[2];
} Post;

FUNCTION uint shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

FUNCTION uint address_in_block(const void *pointer, int block)
{
    uint address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;"
        : "=r"(address) : "r"(shared_address(pointer)), "r"(block));
    return address;
}

FUNCTION void cluster_barrier(void)
{
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

FUNCTION void open_post(Post *post)
{
    if (local_id(0) < 2)
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;\n"
                     "fence.mbarrier_init.release.cluster;"
                     :: "r"(shared_address(&post->arrivals[local_id(0)])) : "memory");
    cluster_barrier();
}

FUNCTION const Pivot *cluster_best(Post *post, const Pivot *best, int column)
{
    const int pieces = sizeof(Pivot) / sizeof(uint4), side = column % 2;
    const uint arrivals = shared_address(&post->arrivals[side]);
    UNROLL for (int first = 0; first < CLUSTER * pieces; first += GROUP_X) {
        const int task = first + local_id(0), block = task / pieces, piece = task % pieces;
        if (block >= CLUSTER) break;
        const uint4 bits = ((const uint4 *)best)[piece];
        asm volatile(
            "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32"
            " [%0], {%1, %2, %3, %4}, [%5];"
            :: "r"(address_in_block((uint4 *)&post->inbox[side][blockIdx.x] + piece, block)),
               "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w),
               "r"(address_in_block(&post->arrivals[side], block))
            : "memory");
    }
    if (local_id(0) == GROUP_X - 1)
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                     :: "r"(arrivals), "r"(CLUSTER * (int)sizeof(Pivot)) : "memory");
    uint arrived;
    do {
        asm volatile("{ .reg .pred p;\n"
                     "mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;\n"
                     "selp.u32 %0, 1, 0, p; }"
                     : "=r"(arrived) : "r"(arrivals), "r"(column / 2 % 2) : "memory");
    } while (!arrived);

    const int block = local_id(0) % CLUSTER;
    const uint size = post->inbox[side][block].key & ~HOLDER_BITS;
    const uint key = lane_max(size | (HOLDER_BITS - block));
    return &post->inbox[side][HOLDER_BITS - (key & HOLDER_BITS)];
}
