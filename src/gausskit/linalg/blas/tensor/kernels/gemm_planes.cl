// C -= A B in float32 on Hopper's tensor cores, from the planes that planes.cl made of A and B.
// cuBLAS can neither undo their scales nor choose the number of products on the device.
//
// Two float16 planes take three products, and three bfloat16 planes six. The small terms are summed
// first, since tensor cores round towards zero, and C comes in only at the end.
//
// A group makes one tile of HEIGHT by WIDTH. One work-item of its first team has the copy engine
// fill a ring of STAGES buffers with slices of the planes. Two more teams each multiply half of the
// rows. A buffer has one mbarrier that says it is full, and one that says it is free.
//
// With `upper_only`, tiles below the diagonal are left as they are. B's lines start at `b_first`.
//
// CUDA only. Groups: (tile, 1, matrix). Tiles are numbered down bands of BAND, so that those which
// run together share their operands in the cache. All sizes are multiples of 32.
//
// Defines: HEIGHT, WIDTH and STAGES.

#define BAND 16
#define TEAM 128
#define LINE_BYTES 128
#define STAGE_BYTES ((HEIGHT + WIDTH) * LINE_BYTES)
#define EACH_OF(i, count) FOR_UNROLLED(int i = 0; i < (count); i++)

// The planes of A and of B in each term, a digit each, from the right. float16 has the last three.
#define PLANES_OF_A 0x001102
#define PLANES_OF_B 0x010120

#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define SUMS_64(i) SUMS_16(i), SUMS_16(i + 16), SUMS_16(i + 32), SUMS_16(i + 48)
#define SUM_NAMES                                                                             \
    "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,"  \
    "%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,"    \
    "%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65,"    \
    "%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82,%83,%84,%85,%86,"    \
    "%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106," \
    "%107,%108,%109,%110,%111,%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,"   \
    "%124,%125,%126,%127"
#define MULTIPLY(type, a, b)                                                                 \
    asm volatile("wgmma.mma_async.sync.aligned.m64n256k16.f32." type "." type " {" SUM_NAMES \
                 "}, %128, %129, 1, 1, 1, 0, 0;"                                             \
                 : SUMS_64(0), SUMS_64(64)                                                   \
                 : "l"(a), "l"(b))

// Lines of 128 bytes in shared memory, permuted in eights.
FUNCTION u64 describe(uint address) { return 0x4000004000010000ull | (address & 0x3ffff) >> 4; }

FUNCTION void await(uint barrier, int turn)
{
    uint arrived;
    do {
        asm volatile("{ .reg .pred p;\n"
                     "mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;\n"
                     "selp.u32 %0, 1, 0, p; }"
                     : "=r"(arrived)
                     : "r"(barrier), "r"(turn & 1)
                     : "memory");
    } while (!arrived);
}

FUNCTION void fetch(uint target, const char *origin, int lines, uint barrier)
{
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1], %2, [%3];" ::"r"(target),
                 "l"(origin), "r"(lines * LINE_BYTES), "r"(barrier)
                 : "memory");
}

FUNCTION void release(uint barrier)
{
    if (local_id(0) % TEAM == 0)
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

typedef struct {
    uint buffers, full, free;
    int step;
} Ring;

// The empty statements keep the compiler's own use of the sums outside the products.
FUNCTION void add_terms(float *sums, Ring *ring, int slices, int team, const bool is_wide)
{
    EACH_OF(i, WIDTH / 2) asm volatile("" : "+f"(sums[i])::"memory");
    FOR_ROLLED(int slice = 0; slice < slices; slice++, ring->step++) {
        const uint stage = (uint)ring->step % STAGES, buffer = ring->buffers + stage * STAGE_BYTES;
        const u64 a = describe(buffer + team * (HEIGHT / 2) * LINE_BYTES);
        const u64 b = describe(buffer + HEIGHT * LINE_BYTES);
        await(ring->full + 8 * stage, (uint)ring->step / STAGES);
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        EACH_OF(k, 4) {
            if (is_wide) MULTIPLY("bf16", a + 2 * k, b + 2 * k);
            else MULTIPLY("f16", a + 2 * k, b + 2 * k);
        }
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
        asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
        if (slice) release(ring->free + 8 * ((uint)(ring->step - 1) % STAGES));
    }
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    release(ring->free + 8 * ((uint)(ring->step - 1) % STAGES));
    EACH_OF(i, WIDTH / 2) asm volatile("" : "+f"(sums[i])::"memory");
}

// Subtracts the sums of a work-item's row `which`, 0 or 1, in a run of 16 columns.
FUNCTION packet less_sums(packet old, const float *sums, int which, float row_scale, packet scales)
{
    float values[4], factors[4];
    unpack(values, old);
    unpack(factors, scales);
    EACH_OF(k, 4) values[k] -= sums[k / 2 * 4 + 2 * which + k % 2] * row_scale * factors[k];
    return pack(values);
}

RESIDENT_KERNEL(1)
subtract_product(ARRAY(float, c), index_t pitch, index_t stride, ARRAY(const float, planes),
                 ARRAY(const float, scales), ARRAY(const float, is_wide), index_t rows,
                 index_t columns, index_t slices, index_t b_first, index_t upper_only)
{
    DYNAMIC_SHARED(char, memory);
    SHARED u64 barriers[2][STAGES];
    const int down = (rows - 1) / HEIGHT + 1, across = (columns - 1) / WIDTH + 1;
    const int first = (int)group_id(0) / (BAND * across) * BAND, band = min(BAND, down - first);
    const int within = (int)group_id(0) - first * across;
    const int top = (first + within % band) * HEIGHT, left = within / band * WIDTH;
    if (upper_only && left + WIDTH <= top) return;
    const int height = min((int)rows - top, HEIGHT), width = min((int)columns - left, WIDTH);
    const int item = local_id(0), team = item / TEAM - 1;
    const index_t matrix = group_id(2), lines = b_first + columns;
    const bool has_three = is_wide[is_wide_offset + matrix];

    Ring ring = {((uint)__cvta_generic_to_shared(memory) + 1023) & ~1023u,
                 (uint)__cvta_generic_to_shared(barriers[0]),
                 (uint)__cvta_generic_to_shared(barriers[1]), 0};
    if (item < 2 * STAGES)
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;\n"
                     "fence.mbarrier_init.release.cluster;" ::"r"(ring.full + 8 * item),
                     "r"(item < STAGES ? 1 : 2)
                     : "memory");
    BARRIER();

    if (team < 0) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (item) return;
        const index_t slice_bytes = lines * LINE_BYTES, plane_bytes = slices * slice_bytes;
        const char *own = (const char *)(planes + planes_offset) + matrix * 3 * plane_bytes;
        FOR_ROLLED(int term = has_three ? 0 : 3; term < 6; term++) {
            const char *a = own + (PLANES_OF_A >> 4 * term & 3) * plane_bytes + top * LINE_BYTES;
            const char *b =
                own + (PLANES_OF_B >> 4 * term & 3) * plane_bytes + (b_first + left) * LINE_BYTES;
            FOR_ROLLED(int slice = 0; slice < slices; slice++, ring.step++) {
                const uint stage = (uint)ring.step % STAGES, full = ring.full + 8 * stage;
                const uint buffer = ring.buffers + stage * STAGE_BYTES;
                await(ring.free + 8 * stage, (uint)ring.step / STAGES + 1);
                asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(full),
                             "r"((height + width) * LINE_BYTES)
                             : "memory");
                fetch(buffer, a + slice * slice_bytes, height, full);
                fetch(buffer + HEIGHT * LINE_BYTES, b + slice * slice_bytes, width, full);
            }
        }
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        // As planes.cl orders the lines, a work-item has two rows, 2 apart, and 4 columns in 16.
        const int quad = item % LANES / 4, place = item % 4;
        const int row = top + (item - TEAM) / LANES * 16 + quad / 2 * 4 + quad % 2;
        c += c_offset + matrix * stride + row * pitch + left;
        float sums[WIDTH / 2] = {0};
        if (has_three) {
            add_terms(sums, &ring, 6 * slices, team, true);
        } else {
            add_terms(sums, &ring, 2 * slices, team, false);
            EACH_OF(i, WIDTH / 2) sums[i] *= 0x1p-11f;
            EACH_OF(i, 4) {
                const int column = place * 64 + i % 2 * 32;
                if (row < rows && column < width)
                    asm volatile("prefetch.global.L2 [%0];" ::"l"(c + i / 2 * 2 * pitch + column));
            }
            add_terms(sums, &ring, slices, team, false);
        }
        if (row >= rows) return;

        scales += scales_offset + matrix * lines;
        const float row_scales[] = {scales[row], scales[row + 2]};
        const packet *column_scales = (const packet *)(scales + b_first + left) + place;
        packet *own[] = {(packet *)c + place, (packet *)(c + 2 * pitch) + place};
        // Four runs at a time, with all their loads before any store.
#define FOR_RUN(run)                                            \
    FOR_UNROLLED(int run = 4 * part; run < 4 * part + 4; run++) \
        if (run / 2 * 32 < width)
        EACH_OF(part, WIDTH / 64) {
            packet old[4][2], factors[4];
            FOR_RUN(run) {
                factors[run % 4] = __ldg(column_scales + 4 * run);
                EACH_OF(i, 2) old[run % 4][i] = __ldcs(own[i] + 4 * run);
            }
            FOR_RUN(run)
                EACH_OF(i, 2)
                    __stcs(own[i] + 4 * run, less_sums(old[run % 4][i], sums + 8 * run, i,
                                                       row_scales[i], factors[run % 4]));
        }
    }
}
