// Exchanges among the 32 lanes of an NVIDIA warp, in PTX, which CUDA and NVIDIA's OpenCL both take.
// All 32 lanes must make each call. Kernels use these under HAS_SHUFFLES, and local memory
// otherwise.

#define LANES 32

// `value` as the lane numbered `source` holds it.
FUNCTION uint lane_bits(uint value, int source)
{
    uint result;
    asm volatile("shfl.sync.idx.b32 %0, %1, %2, 31, -1;" : "=r"(result) : "r"(value), "r"(source));
    return result;
}

// A barrier for the warp and its use of local memory.
FUNCTION void lane_barrier(void) { asm volatile("bar.warp.sync -1;" ::: "memory"); }

FUNCTION uint lane_max(uint value)
{
#if NVIDIA_ARCH >= 80
    asm volatile("redux.sync.max.u32 %0, %0, -1;" : "+r"(value));
#else
    FOR_UNROLLED(int distance = LANES / 2; distance; distance /= 2) {
        uint other;
        asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;"
                     : "=r"(other)
                     : "r"(value), "r"(distance));
        value = max(value, other);
    }
#endif
    return value;
}

#ifdef IS_DOUBLE

FUNCTION real lane_real(real value, int source)
{
#if IS_DOUBLE
    const u64 bits = as_ulong(value);
    const u64 high = lane_bits((uint)(bits >> 32), source), low = lane_bits((uint)bits, source);
    return as_double(high << 32 | low);
#else
    return as_float(lane_bits(as_uint(value), source));
#endif
}

FUNCTION scalar lane_scalar(scalar value, int source)
{
#if IS_COMPLEX
    return make_scalar(lane_real(value.x, source), lane_real(value.y, source));
#else
    return lane_real(value, source);
#endif
}

#endif
