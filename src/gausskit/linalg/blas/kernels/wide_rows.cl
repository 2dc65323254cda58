// Copies an inverse into packed `out`, with column j from column position[j], or NaN where there is
// none. A group takes a whole row, so that its scattered reads find each other's in the cache.
//
// Groups: (row, 1, matrix).

#include "../../kernels/status.cl"

KERNEL store_rows(ARRAY(scalar, out), index_t n, ARRAY(const scalar, work), index_t pitch,
                  index_t stride, index_t all_rows, ARRAY(const int, position),
                  ARRAY(const uint, flags))
{
    const index_t matrix = group_id(2), row = group_id(0);
    out += out_offset + (matrix * n + row) * n;
    work += work_offset + matrix * stride + row * pitch;
    position += position_offset + matrix * all_rows;
    const bool has_answer = !(flags[flags_offset + matrix] & NO_ANSWER);
    for (index_t first = local_id(0); first < n; first += 4 * GROUP_X) {
        scalar values[4];
        FOR_UNROLLED(int i = 0; i < 4; i++)
            values[i] = work[position[min(first + i * GROUP_X, n - 1)]];
        FOR_UNROLLED(int i = 0; i < 4; i++)
            if (first + i * GROUP_X < n)
                out[first + i * GROUP_X] = has_answer ? values[i] : no_answer();
    }
}
