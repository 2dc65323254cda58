// Splits the float32 operands of a product into planes of 16-bit numbers, for gemm_planes.cl.
//
// A line is a row of A or a column of B. A power of two brings its largest entry just under 2^15,
// and each entry becomes two float16 numbers: itself rounded, and the rest times 2^11. That keeps
// 22 bits, or at least 19 of an entry that is 2^-31 of the largest. A line with a smaller one,
// other than zero, sets the matrix's flag in `is_wide`. A second launch, with IS_SECOND, then
// splits both operands again, unscaled, into three bfloat16 numbers, which have float32's range.
//
// `planes` is (matrix, 3, slice, line, SLICE), with A's lines before B's, and zeros past `inner`.
// The 16-byte pieces of a line's slice are permuted as the tensor cores read them in shared memory.
// Each 16 lines are reordered too, so that a work-item's sums come out in four adjacent columns.
// `scales` is (matrix, line), and undoes the scaling.
//
// CUDA only. Groups: (16 lines, 1, matrix). A work-item holds every other piece of one slice, and a
// group is only as tall as the slices need.
//
// Defines: IS_SECOND.

#define SLICE 64
#define RUN 32
#define EACH_OF(i, count) FOR_UNROLLED(int i = 0; i < (count); i++)

// Takes the nearest float16 or bfloat16 numbers away from a pair, and returns them.
FUNCTION uint take_leading(float *pair)
{
    uint both;
    float first, second;
    if (IS_SECOND) {
        asm("cvt.rn.satfinite.bf16x2.f32 %0, %2, %1;" : "=r"(both) : "f"(pair[0]), "f"(pair[1]));
        first = as_float(both << 16), second = as_float(both & 0xffff0000u);
    } else {
        asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(both) : "f"(pair[0]), "f"(pair[1]));
        asm("cvt.f32.f16 %0, %1;" : "=f"(first) : "h"((unsigned short)both));
        asm("cvt.f32.f16 %0, %1;" : "=f"(second) : "h"((unsigned short)(both >> 16)));
    }
    pair[0] -= first;
    pair[1] -= second;
    return both;
}

RESIDENT_KERNEL(2)
split(ARRAY(float, planes), ARRAY(float, scales), ARRAY(float, is_wide), ARRAY(const float, a),
      index_t a_pitch, index_t a_stride, ARRAY(const float, b), index_t b_pitch, index_t b_stride,
      index_t a_lines, index_t inner)
{
    SHARED uint peaks[GROUP_X];
    const index_t matrix = group_id(2), line = global_id(0), lines = group_count(0) * GROUP_X;
    const int slice = local_id(1) / 2, half = local_id(1) % 2, first = slice * SLICE + half * 8;
    const int slices = group_size(1) * RUN / SLICE;
    is_wide += is_wide_offset + matrix;
    if (IS_SECOND && !*is_wide) return;

    float values[RUN] = {0};
    if (line < a_lines) {
        a += a_offset + matrix * a_stride + line * a_pitch + first;
        EACH_OF(piece, RUN / 8)
            if (first + 16 * piece < inner)
                LOAD_PACKETS(values + 8 * piece, GLOBAL, a + 16 * piece, 8);
    } else {
        b += b_offset + matrix * b_stride + first * b_pitch + line - a_lines;
        EACH_OF(piece, RUN / 8)
            if (first + 16 * piece < inner)
                EACH_OF(i, 8) values[8 * piece + i] = b[(16 * piece + i) * b_pitch];
    }

    float factor = 1;
    if (!IS_SECOND) {
        // As integers, which puts NaN above all else, and with one taken off, zero too.
        uint most = 0, least = ~0u;
        EACH_OF(i, RUN) most = max(most, as_uint(fabs(values[i])));
        EACH_OF(i, RUN) least = min(least, as_uint(fabs(values[i])) - 1);
        if (!first) peaks[local_id(0)] = 0;
        BARRIER();
        atomic_max(&peaks[local_id(0)], most);
        BARRIER();
        const int exponent = peaks[local_id(0)] ? (int)(peaks[local_id(0)] >> 23) - 127 : 0;
        // Within these bounds a sum can be multiplied by one scale and then the other.
        if (abs(exponent) > 64 || (int)(least >> 23) - 127 < exponent - 31) *is_wide = 1;
        factor = as_float((uint)(127 + 14 - exponent) << 23);
    }
    if (!first) scales[scales_offset + matrix * lines + line] = 1 / factor;

    uint4 *pieces = (uint4 *)(planes + planes_offset);
    const int place = local_id(0) % 2 + local_id(0) / 4 * 2 + local_id(0) % 4 / 2 * 8;
    pieces += ((matrix * 3 * slices + slice) * lines + group_id(0) * GROUP_X + place) * 8;
    FOR_UNROLLED(int plane = 0; plane < 2 + IS_SECOND; plane++) {
        EACH_OF(i, RUN) values[i] *= factor;
        EACH_OF(piece, RUN / 8) {
            uint words[4];
            EACH_OF(i, 4) words[i] = take_leading(values + 8 * piece + 2 * i);
            pieces[(2 * piece + half) ^ (place % 8)] =
                make_uint4(words[0], words[1], words[2], words[3]);
        }
        pieces += slices * lines * 8;
        factor = IS_SECOND ? 1 : 0x1p11f;
    }
}
