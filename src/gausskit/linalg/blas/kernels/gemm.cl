// C -= A B for row-major matrices, tiled in local memory and in registers.
//
// A group of SIDE x SIDE work-items owns a square tile of C, and each holds EACH x EACH sums. The
// group walks the inner dimension DEPTH at a time through two buffers, fetching the next slice into
// registers while it multiplies the present one. A's slice is stored transposed, so that both
// operands are read in whole packets. A work-item's rows and columns come in packets, SIDE packets
// apart, which keeps those reads free of bank conflicts.
//
// With `upper_only`, tiles below the diagonal are left as they are.
//
// Groups: (tile column, tile row, matrix). All sizes are multiples of 16, and rows are aligned.
//
// Defines: SIDE, EACH and DEPTH.

#define TILE (SIDE * EACH)
#define SLICE_PACKETS (TILE * DEPTH / PACKET)
#define FETCHES ((SLICE_PACKETS + GROUP_X - 1) / GROUP_X)
#define IS_FETCHED(index) (SLICE_PACKETS % GROUP_X == 0 || (index) < SLICE_PACKETS)

KERNEL subtract_product(ARRAY(scalar, c), index_t c_pitch, index_t c_stride, ARRAY(const scalar, a),
                        index_t a_pitch, index_t a_stride, ARRAY(const scalar, b), index_t b_pitch,
                        index_t b_stride, index_t rows, index_t columns, index_t inner,
                        index_t upper_only)
{
    SHARED scalar a_slice[2][DEPTH][TILE + PACKET] ALIGNED;
    SHARED scalar b_slice[2][DEPTH][TILE] ALIGNED;
    const int item = local_id(0);
    // Runs of 32 work-items cover 4 x 8 places, which reads the fewest distinct packets.
    const int across = item % 8 + item / 32 % (SIDE / 8) * 8;
    const int down = item / 8 % 4 + item / (4 * SIDE) * 4;
    const index_t top = group_id(1) * TILE, left = group_id(0) * TILE;
    if (upper_only && left < top) return;
    a += a_offset + group_id(2) * a_stride;
    b += b_offset + group_id(2) * b_stride;
    c += c_offset + group_id(2) * c_stride;

    // Past an edge the last row or packet is fetched again, and its sums are dropped.
    const GLOBAL packet *a_next[FETCHES], *b_next[FETCHES];
    packet a_fetched[FETCHES], b_fetched[FETCHES];
    FOR_UNROLLED(int f = 0; f < FETCHES; f++) {
        const int index = (item + f * GROUP_X) % SLICE_PACKETS;
        const index_t a_row = min(top + index / (DEPTH / PACKET), rows - 1);
        const index_t b_column = min(left + index % (TILE / PACKET) * PACKET, columns - PACKET);
        a_next[f] = (const GLOBAL packet *)(a + a_row * a_pitch) + index % (DEPTH / PACKET);
        b_next[f] = (const GLOBAL packet *)(b + index / (TILE / PACKET) * b_pitch + b_column);
        a_fetched[f] = *a_next[f];
        b_fetched[f] = *b_next[f];
    }

    scalar sums[EACH][EACH];
    FOR_UNROLLED(int i = 0; i < EACH; i++)
        FOR_UNROLLED(int j = 0; j < EACH; j++) sums[i][j] = from_real(0);

    int side = 0;
    FOR_ROLLED(int left_to_do = inner / DEPTH; left_to_do > 0; left_to_do--, side ^= 1) {
        FOR_UNROLLED(int f = 0; f < FETCHES; f++) {
            const int index = item + f * GROUP_X;
            if (!IS_FETCHED(index)) continue;
            scalar values[PACKET];
            unpack(values, a_fetched[f]);
            FOR_UNROLLED(int j = 0; j < PACKET; j++)
                a_slice[side][index % (DEPTH / PACKET) * PACKET + j][index / (DEPTH / PACKET)] =
                    values[j];
            ((LOCAL packet *)b_slice[side])[index] = b_fetched[f];
        }
        BARRIER();
        if (left_to_do > 1)
            FOR_UNROLLED(int f = 0; f < FETCHES; f++) {
                a_fetched[f] = *(a_next[f] += DEPTH / PACKET);
                b_fetched[f] = *(b_next[f] += b_pitch * (DEPTH / PACKET));
            }
        FOR_UNROLLED(int k = 0; k < DEPTH; k++) {
            scalar from_a[EACH], from_b[EACH];
            FOR_UNROLLED(int p = 0; p < EACH / PACKET; p++) {
                unpack(from_a + p * PACKET,
                       ((const LOCAL packet *)a_slice[side][k])[p * SIDE + down]);
                unpack(from_b + p * PACKET,
                       ((const LOCAL packet *)b_slice[side][k])[p * SIDE + across]);
            }
            FOR_UNROLLED(int i = 0; i < EACH; i++)
                FOR_UNROLLED(int j = 0; j < EACH; j++)
                    sums[i][j] = minus_product(sums[i][j], from_a[i], from_b[j]);
        }
    }

    FOR_UNROLLED(int p = 0; p < EACH / PACKET; p++) {
        const index_t column = left + (p * SIDE + across) * PACKET;
        FOR_UNROLLED(int q = 0; q < EACH / PACKET; q++) {
            const index_t row = top + (q * SIDE + down) * PACKET;
            if (row >= rows || column >= columns) continue;
            GLOBAL scalar *corner = c + row * c_pitch + column;
            // All loads come before any store, which the compiler could not otherwise reorder.
            scalar values[PACKET][PACKET];
            FOR_UNROLLED(int i = 0; i < PACKET; i++)
                unpack(values[i], *(const GLOBAL packet *)(corner + i * c_pitch));
            FOR_UNROLLED(int i = 0; i < PACKET; i++) {
                FOR_UNROLLED(int j = 0; j < PACKET; j++)
                    values[i][j] = add(values[i][j], sums[q * PACKET + i][p * PACKET + j]);
                *(GLOBAL packet *)(corner + i * c_pitch) = pack(values[i]);
            }
        }
    }
}
