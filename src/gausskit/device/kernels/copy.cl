// Copy with conversion between two strided arrays of four axes.
//
// Elements are numbered in row-major order. A work-item takes PER_ITEM of them, a group's width
// apart, and divides only when it leaves a row. A complex element is two parts.
//
// Defines: PER_ITEM; TARGET and ORIGIN, the C types of a part; TARGET_PARTS and ORIGIN_PARTS.

#if defined(cl_khr_fp64)
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

KERNEL copy(ARRAY(TARGET, target), ARRAY(const ORIGIN, origin), index_t extent0, index_t to0,
            index_t from0, index_t extent1, index_t to1, index_t from1, index_t extent2,
            index_t to2, index_t from2, index_t extent3, index_t to3, index_t from3)
{
    const index_t count = extent0 * extent1 * extent2 * extent3;
    index_t element = group_id(0) * (GROUP_X * PER_ITEM) + local_id(0);
    index_t column = extent3, to_row = 0, from_row = 0;
    for (int done = 0; done < PER_ITEM && element < count; done++) {
        if (column >= extent3) {
            const index_t row = element / extent3, plane = row / extent2, i0 = plane / extent1;
            const index_t i1 = plane - i0 * extent1, i2 = row - plane * extent2;
            column = element - row * extent3;
            to_row = target_offset + i0 * to0 + i1 * to1 + i2 * to2;
            from_row = origin_offset + i0 * from0 + i1 * from1 + i2 * from2;
        }
        const index_t to = (to_row + column * to3) * TARGET_PARTS;
        const index_t from = (from_row + column * from3) * ORIGIN_PARTS;
        target[to] = (TARGET)origin[from];
#if TARGET_PARTS == 2
        target[to + 1] = ORIGIN_PARTS == 2 ? (TARGET)origin[from + 1] : (TARGET)0;
#endif
        element += GROUP_X;
        column += GROUP_X;
    }
}
