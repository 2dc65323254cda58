// Prepares a float32 operand for three TF32 products that together keep nearly all of its bits.
//
// Each value is cut into a high part that TF32 holds exactly, and the low rest. Along the inner
// dimension A becomes (low, high, high) and B becomes (high, low, high), so that one product of
// triple depth sums low*high + high*low + high*high, the small terms first. B is also transposed,
// since tensor cores read both operands along the inner dimension.
//
// CUDA only. A group of 32 x 8 moves a tile of 32 x 32. `parts` is packed: (matrix, outer, 3,
// inner).

KERNEL split(ARRAY(float, parts), ARRAY(const float, x), index_t pitch, index_t stride,
             index_t outer, index_t inner, index_t is_b)
{
    SHARED float tile[32][33];
    const index_t first_outer = group_id(0) * 32, first_inner = group_id(1) * 32;
    const int across = local_id(0);
    x += x_offset + group_id(2) * stride;
    x += is_b ? first_inner * pitch + first_outer : first_outer * pitch + first_inner;
    parts += parts_offset + (group_id(2) * outer + first_outer) * 3 * inner + first_inner + across;

    FOR_UNROLLED(int step = 0; step < 32; step += GROUP_Y)
        tile[step + local_id(1)][across] = x[(step + local_id(1)) * pitch + across];
    BARRIER();
    FOR_UNROLLED(int step = 0; step < 32; step += GROUP_Y) {
        const int down = step + local_id(1);
        const float value = is_b ? tile[across][down] : tile[down][across];
        const float high = as_float((as_uint(value) + 0x1000u) & 0xffffe000u), low = value - high;
        float *row = parts + down * 3 * inner;
        row[0] = is_b ? high : low;
        row[inner] = is_b ? low : high;
        row[2 * inner] = high;
    }
}
