// A triangular solve with a few right-hand sides, where products would be mostly idle.
//
// The rows are cut into blocks of one group's size. A launch subtracts the block that the last
// launch solved from all later blocks, and the group that holds the next block then solves it.
// With RELAYED one launch does it all, each block hearing from those before it (relay.cl).
// A work-item holds one row of SIDES right-hand sides, and reads its row of the triangle in RUNs.
//
// The triangle is L or U of `lu`, or with `is_adjoint` the conjugate transpose of either. Whichever
// is upper is read backwards, so rows count from the bottom there and everything looks lower.
//
// Groups: (block from `start` on, set of SIDES columns, matrix). `size` is a multiple of RUN.
//
// Defines: SIDES and RELAYED.

// Two runs must fit in registers.
#define RUN (IS_COMPLEX && IS_DOUBLE ? 16 : 32)
// The latest unknowns are kept in a ring.
#define RING (2 * GROUP_X)

#if RELAYED
#include "relay.cl"
#define CHAINS , ARRAY(u64, chains)
#else
#define CHAINS
#endif

FUNCTION void load_run(scalar *run, const GLOBAL scalar *lu, index_t pitch, index_t size,
                       bool is_adjoint, bool is_backwards, index_t stored_row, index_t first)
{
    if (is_backwards) first = size - RUN - first;
    if (is_adjoint) {
        FOR_UNROLLED(int j = 0; j < RUN; j++)
            run[j] = conjugate(lu[(first + j) * pitch + stored_row]);
    } else {
        LOAD_PACKETS(run, GLOBAL, lu + stored_row * pitch + first, RUN);
    }
}

KERNEL sweep(ARRAY(scalar, x), index_t x_pitch, index_t x_stride, ARRAY(const scalar, lu),
             index_t pitch, index_t stride, index_t size, index_t is_upper, index_t is_unit,
             index_t is_adjoint, index_t start CHAINS)
{
    SHARED scalar known[SIDES][RING] ALIGNED;
    const int item = local_id(0);
#if RELAYED
    SHARED uint ticket;
    const Relay relay = join_relay(chains + chains_offset, size, &ticket);
    u64 seen[WORDS] = {0};
    start = (index_t)relay.place * GROUP_X;
    const bool is_solving = true;
    const index_t row = start + item, begin = 0;
#else
    const bool is_solving = group_id(0) == 0;
    const index_t row = start + global_id(0), begin = max(start - GROUP_X, (index_t)0);
#endif
    const bool is_backwards = is_upper != is_adjoint;
    const index_t stored_row = is_backwards ? max(size - 1 - row, (index_t)0) : min(row, size - 1);
    x += x_offset + group_id(2) * x_stride + group_id(1) * SIDES;
    lu += lu_offset + group_id(2) * stride;

    scalar values[SIDES], run[RUN], next_run[RUN];
    const index_t end = is_solving ? min(start + GROUP_X, size) : start;
    load_run(next_run, lu, pitch, size, is_adjoint, is_backwards, stored_row, begin);
    FOR_UNROLLED(int s = 0; s < SIDES; s++) values[s] = from_real(0);
    if (row < size) {
        FOR_UNROLLED(int s = 0; s < SIDES; s++) values[s] = x[stored_row * x_pitch + s];
    }
    if (start && !RELAYED) {
        const index_t solved_row = is_backwards ? size - 1 - begin - item : begin + item;
        FOR_UNROLLED(int s = 0; s < SIDES; s++)
            known[s][(uint)(begin + item) % RING] = x[solved_row * x_pitch + s];
    }
    scalar inverse = from_real(1);
    if (is_solving && !is_unit) {
        inverse = reciprocal(lu[stored_row * pitch + stored_row]);
        if (is_adjoint) inverse = conjugate(inverse);
    }

    FOR_ROLLED(index_t first = begin; first < end; first += RUN) {
        // Reversed here and not on loading, which would wait for the loads.
        FOR_UNROLLED(int j = 0; j < RUN; j++) {
            // Both are read first, or AMD's compiler chooses between addresses and spills the run.
            const scalar forwards = next_run[j], backwards = next_run[RUN - 1 - j];
            run[j] = is_backwards ? backwards : forwards;
        }
        if (first + RUN < end && first + RUN <= row)
            load_run(next_run, lu, pitch, size, is_adjoint, is_backwards, stored_row, first + RUN);
        const int slot = (uint)first % RING, place = row - first;
        const bool holds_run = place >= 0 && place < RUN;
#if RELAYED
        if (first < start && item < RUN) {
            known[0][slot + item] = await_unknown(&relay, first + item, seen);
            poll_unknown(&relay, first + RUN + item, seen);
        }
#endif
#if HAS_SHUFFLES
        // The warp that holds the run also takes it out of its later rows.
        const bool takes_part = (uint)(place + slot % LANES) < LANES;
        if (takes_part) {
            FOR_UNROLLED(int j = 0; j < RUN; j++)
                FOR_UNROLLED(int s = 0; s < SIDES; s++) {
                    const scalar answer =
                        lane_scalar(multiply(values[s], inverse), slot % LANES + j);
                    if (place > j) values[s] = minus_product(values[s], run[j], answer);
                }
            FOR_UNROLLED(int s = 0; s < SIDES; s++)
                if (holds_run) known[s][slot + place] = values[s] = multiply(values[s], inverse);
#if RELAYED
            if (holds_run) send_unknown(&relay, row, values[0]);
#endif
        }
#else
        const bool takes_part = holds_run;
        FOR_ROLLED(int j = 0; j < (first >= start ? RUN : 0); j++) {
            if (place == j)
                for (int s = 0; s < SIDES; s++)
                    known[s][slot + j] = values[s] = multiply(values[s], inverse);
            BARRIER();
            scalar factor = run[0];
            FOR_UNROLLED(int other = 1; other < RUN; other++)
                factor = other == j ? run[other] : factor;
            if (holds_run && place > j)
                for (int s = 0; s < SIDES; s++)
                    values[s] = minus_product(values[s], factor, known[s][slot + j]);
        }
#endif
        BARRIER();
        if (place >= RUN && !takes_part) {
            FOR_UNROLLED(int s = 0; s < SIDES; s++) {
                // Several sums, since each addition waits for the one before.
                scalar answers[RUN], sums[4];
                sums[0] = sums[1] = sums[2] = sums[3] = from_real(0);
                LOAD_PACKETS(answers, LOCAL, known[s] + slot, RUN);
                FOR_UNROLLED(int j = 0; j < RUN; j++)
                    sums[j % 4] = minus_product(sums[j % 4], run[j], answers[j]);
                values[s] = add(values[s], add(add(sums[0], sums[1]), add(sums[2], sums[3])));
            }
        }
    }
    if (row < size) {
        FOR_UNROLLED(int s = 0; s < SIDES; s++) x[stored_row * x_pitch + s] = values[s];
    }
}
