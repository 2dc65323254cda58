// Prepares a float32 operand for six bfloat16 products that together keep all of its bits.
//
// Each value is cut into three parts of 8 bits, which have float32's range and so need no scaling.
// Along the inner dimension A becomes parts (2, 0, 1, 1, 0, 0) and B parts (0, 2, 1, 0, 1, 0), so
// that one product of six times the depth sums the terms that matter, the small ones first. B is
// also transposed, since tensor cores read both operands along the inner dimension.
//
// CUDA only. A group of 32 x 8 moves a tile of 32 x 32. `parts` is packed: (matrix, outer, 6,
// inner).

KERNEL split(ARRAY(unsigned short, parts), ARRAY(const float, x), index_t pitch, index_t stride,
             index_t outer, index_t inner, index_t is_b)
{
    SHARED float tile[32][33];
    const index_t first_outer = group_id(0) * 32, first_inner = group_id(1) * 32;
    const int across = local_id(0);
    x += x_offset + group_id(2) * stride;
    x += is_b ? first_inner * pitch + first_outer : first_outer * pitch + first_inner;
    parts += parts_offset + (group_id(2) * outer + first_outer) * 6 * inner + first_inner + across;

    FOR_UNROLLED(int step = 0; step < 32; step += GROUP_Y)
        tile[step + local_id(1)][across] = x[(step + local_id(1)) * pitch + across];
    BARRIER();
    FOR_UNROLLED(int step = 0; step < 32; step += GROUP_Y) {
        const int down = step + local_id(1);
        float rest = is_b ? tile[across][down] : tile[down][across];
        uint part[3];
        FOR_UNROLLED(int i = 0; i < 3; i++) {
            part[i] = (as_uint(rest) + 0x8000u) >> 16;
            rest -= as_float(part[i] << 16);
        }
        const int of_a[] = {2, 0, 1, 1, 0, 0}, of_b[] = {0, 2, 1, 0, 1, 0};
        FOR_UNROLLED(int i = 0; i < 6; i++)
            parts[(down * 6 + i) * inner] = is_b ? part[of_b[i]] : part[of_a[i]];
    }
}
