// Moves a row of WIDTH scalars between global memory and one work-item's registers.
//
// Memory moves in sectors of two packets, and a work-item that reads or writes half of one pays for
// all of it. So with shuffles two neighbouring lanes move each of their rows together, and trade
// packets. Every work-item must make each call. A negative row is not stored.
//
// Defines: WIDTH.

#if HAS_SHUFFLES

// Two packets in each of two lanes, as a 2 x 2 matrix, are transposed.
FUNCTION void trade_packets(scalar *values)
{
    const int lane = local_id(0) % LANES;
    FOR_UNROLLED(int j = 0; j < PACKET; j++) {
        const scalar first = values[j], second = values[PACKET + j];
        const scalar received = lane_scalar(lane % 2 ? first : second, lane ^ 1);
        values[j] = lane % 2 ? received : first;
        values[PACKET + j] = lane % 2 ? second : received;
    }
}

FUNCTION void load_row(scalar *values, const GLOBAL scalar *matrix, index_t pitch, int row)
{
    const int lane = local_id(0) % LANES;
    FOR_UNROLLED(int owner = 0; owner < 2; owner++) {
        const int owners_row = lane_bits(row, (lane & ~1) + owner);
        const GLOBAL packet *packets =
            (const GLOBAL packet *)(matrix + owners_row * pitch) + lane % 2;
        FOR_UNROLLED(int i = 0; i < WIDTH / PACKET; i += 2)
            unpack(values + (i + owner) * PACKET, packets[i]);
    }
    FOR_UNROLLED(int j = 0; j < WIDTH; j += 2 * PACKET) trade_packets(values + j);
}

// Leaves `values` in disorder.
FUNCTION void store_row(GLOBAL scalar *matrix, index_t pitch, int row, scalar *values)
{
    const int lane = local_id(0) % LANES;
    FOR_UNROLLED(int j = 0; j < WIDTH; j += 2 * PACKET) trade_packets(values + j);
    FOR_UNROLLED(int owner = 0; owner < 2; owner++) {
        const int owners_row = lane_bits(row, (lane & ~1) + owner);
        if (owners_row < 0) continue;
        GLOBAL packet *packets = (GLOBAL packet *)(matrix + owners_row * pitch) + lane % 2;
        FOR_UNROLLED(int i = 0; i < WIDTH / PACKET; i += 2)
            packets[i] = pack(values + (i + owner) * PACKET);
    }
}

#else

FUNCTION void load_row(scalar *values, const GLOBAL scalar *matrix, index_t pitch, int row)
{
    LOAD_PACKETS(values, GLOBAL, matrix + row * pitch, WIDTH);
}

FUNCTION void store_row(GLOBAL scalar *matrix, index_t pitch, int row, scalar *values)
{
    if (row < 0) return;
    STORE_PACKETS(GLOBAL, matrix + row * pitch, values, WIDTH);
}

#endif
