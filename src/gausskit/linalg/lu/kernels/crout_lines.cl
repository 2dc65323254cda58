// How crout.cl keeps its factors in global memory, and multiplies them on the matrix units.
//
// A line is a row of L, numbered as in A, or a column of U. Lines are interleaved a GRAIN of four
// packets at a time, so that neighbours are read together and yet one alone wastes no sector.
//
// A warp works on WIDTH entries of 32 lines. Either each lane holds its own line, or they are pooled:
// lane 4 q + p then holds packet p of each grain of lines q, q + 8, q + 16 and q + 24. That suits
// both memory and the matrix units, which work in double precision whatever the type.
//
// Defines: WIDTH, a multiple of 8 and of GRAIN.

#include "../../../device/kernels/matrix_units.cl"

#define GRAIN (4 * PACKET)
#define QUARTER (WIDTH / 4)
#define LENGTH (GROUP_X + WIDTH)
#define LINES (GROUP_X + LENGTH)
#define U_LINE(column) (GROUP_X + (column))
// From an entry that starts a grain, to the one j further on.
#define ALONG_LINE(j) ((j) / GRAIN * (LINES * GRAIN) + (j) % GRAIN)
// Which entry of a pooled line is the m-th that lane 4 q + p holds.
#define POOLED(m, p) ((m) / PACKET * GRAIN + (p) * PACKET + (m) % PACKET)

typedef struct {
    scalar of[4][QUARTER];
} Pool;

// A grain of each line, on its way into or out of a pool.
typedef struct {
    packet of[LANES * 4];
} Tray;

// An address that the compiler cannot take apart, to add its parts up again at every access.
FUNCTION GLOBAL scalar *whole(const GLOBAL scalar *address)
{
    u64 bits = (u64)address;
    asm("mov.u64 %0, %0;" : "+l"(bits));
#if IS_CUDA
    return (scalar *)__cvta_global_to_generic(bits);
#else
    return (GLOBAL scalar *)bits;
#endif
}

FUNCTION GLOBAL scalar *entry_of(GLOBAL scalar *lines, uint line, uint k)
{
    return whole(lines + (line * GRAIN + ALONG_LINE(k)));
}

// The order of a grain's packets varies, to spread them over the banks.
FUNCTION LOCAL packet *on_tray(LOCAL Tray *tray, uint line, uint p)
{
    return tray->of + 4 * line + (p ^ line / 2 % 4);
}

FUNCTION void share_out(LOCAL Tray *tray, uint lane, const Pool *pool, scalar *values)
{
    EACH_OF(g, WIDTH / GRAIN) {
        EACH_OF(i, 4) on_tray(tray, lane / 4, lane % 4)[LANES * i] = pack(pool->of[i] + g * PACKET);
        lane_barrier();
        EACH_OF(p, 4) unpack(values + g * GRAIN + p * PACKET, *on_tray(tray, lane, p));
        lane_barrier();
    }
}

// Each of the first `count` lanes stores its `values` in its `line`, from entry `top` on.
FUNCTION void store_lines(GLOBAL scalar *lines, LOCAL Tray *tray, uint lane, int count, uint line,
                          int top, const scalar *values)
{
    GLOBAL scalar *starts[4], *start = entry_of(lines, 0, top) + lane % 4 * PACKET;
    EACH_OF(i, 4) starts[i] = whole(start + lane_bits(line * GRAIN, 8 * i + lane / 4));
    EACH_OF(g, WIDTH / GRAIN) {
        EACH_OF(p, 4) *on_tray(tray, lane, p) = pack(values + g * GRAIN + p * PACKET);
        lane_barrier();
        EACH_OF(i, 4) {
            const packet entries = on_tray(tray, lane / 4, lane % 4)[LANES * i];
            if (8 * i + (int)lane / 4 < count)
                *(GLOBAL packet *)(starts[i] + ALONG_LINE(g * GRAIN)) = entries;
        }
        lane_barrier();
    }
}

FUNCTION double part_of(scalar value, const int part)
{
#if IS_COMPLEX
    return part ? value.y : value.x;
#else
    return value;
#endif
}

// Entry j of the pool's i-th line loses the product of line own[i] with lane j's line `partner`,
// over their first `length` entries.
FUNCTION void subtract_products(Pool *pool, GLOBAL scalar *lines, uint lane, const uint *own,
                                uint partner, int length)
{
    // Fragment (h, t) has lines 2 h and 2 h + 1 of the pool, and their entries 2 t and 2 t + 1.
    double sums[2][WIDTH / 8][1 + IS_COMPLEX][4];
#define EACH_SUM              \
    EACH_OF(h, 2)             \
        EACH_OF(t, WIDTH / 8) \
            EACH_OF(e, 4)
#define POOLED_SUM pool->of[2 * h + e / 2][2 * t + e % 2]
    uint others[WIDTH / 8];
    EACH_OF(t, WIDTH / 8) others[t] = lane_bits(partner, POOLED(2 * t + lane / 4 % 2, lane / 8));
    EACH_SUM EACH_OF(part, 1 + IS_COMPLEX) sums[h][t][part][e] = part_of(POOLED_SUM, part);

    const GLOBAL scalar *start = lines + lane % 4 * PACKET;
    FOR_ROLLED(int k = 0; k < length; k += WIDTH, start += ALONG_LINE(WIDTH)) {
        scalar a[4][QUARTER], b[WIDTH / 8][QUARTER];
        EACH_OF(g, WIDTH / GRAIN) {
            const int along = ALONG_LINE(g * GRAIN);
            EACH_OF(i, 4)
                LOAD_PACKETS(a[i] + g * PACKET, GLOBAL, whole(start + own[i] * GRAIN) + along,
                             PACKET);
            EACH_OF(t, WIDTH / 8)
                LOAD_PACKETS(b[t] + g * PACKET, GLOBAL, whole(start + others[t] * GRAIN) + along,
                             PACKET);
        }
        FOR_UNROLLED(int d = 0; d < QUARTER; d += 2)
            EACH_OF(h, 2)
                EACH_OF(u, 1 + IS_COMPLEX)
                    EACH_OF(v, 1 + IS_COMPLEX)
                        EACH_OF(t, WIDTH / 8) {
                            double from_a[4], from_b[2];
                            EACH_OF(e, 4) from_a[e] = part_of(a[2 * h + e % 2][d + e / 2], u);
                            EACH_OF(e, 2) from_b[e] = part_of(b[t][d + e], v);
                            lane_plus_product(sums[h][t][u ^ v], u & v ? 1 : -1, from_a, from_b);
                        }
    }
#if IS_COMPLEX
    EACH_SUM POOLED_SUM = make_scalar(sums[h][t][0][e], sums[h][t][1][e]);
#else
    EACH_SUM POOLED_SUM = sums[h][t][0][e];
#endif
}
