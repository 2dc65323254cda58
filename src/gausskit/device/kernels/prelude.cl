// One dialect for OpenCL C 1.2 and CUDA C. Every kernel file is compiled after this one, then
// scalar.cl if it was built for a type, and lanes.cl if the device has shuffles.
//
//   KERNEL name(...)            a kernel, of the group size that it was built for
//   RESIDENT_KERNEL(n) name()   the same, asking CUDA to leave registers for n groups at once
//   FUNCTION                    a helper, always inlined so that its arrays stay in registers
//   GLOBAL, LOCAL               address spaces of pointers
//   SHARED                      declares local memory, at the top of a kernel
//   ARRAY(type, a), OPEN(a)     an array argument; OPEN adds its offset to its pointer
//   BARRIER()                   for the group and its local memory
//   GLOBAL_BARRIER()            the same, also ordering the group's global memory
//   FOR_UNROLLED, FOR_ROLLED    `for`, which the compiler must unroll, or must not
//   local_id, group_id, group_count, group_size, global_id   by axis
//
// Defines, which every build is given: HAS_SHUFFLES and NVIDIA_ARCH (0 on other devices); GROUP_X,
// GROUP_Y and GROUP_Z if the group's size is fixed; IS_DOUBLE, IS_COMPLEX and EMULATED_FMA if there
// is a type.
//
// Kernels for CPUs alone may use the whole of OpenCL C, vector arithmetic included.

#ifdef __CUDACC__

#define IS_CUDA 1
typedef long long index_t;
typedef unsigned long long u64;
typedef unsigned int uint;

#ifdef GROUP_X
#define KERNEL extern "C" __global__ void __launch_bounds__(GROUP_X * GROUP_Y * GROUP_Z)
#define RESIDENT_KERNEL(n) \
    extern "C" __global__ void __launch_bounds__(GROUP_X * GROUP_Y * GROUP_Z, n)
#else
#define KERNEL extern "C" __global__ void
#endif
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define DYNAMIC_SHARED(type, name) extern __shared__ __align__(16) type name[]
#define RESTRICT __restrict__
#define BARRIER() __syncthreads()
#define GLOBAL_BARRIER() __syncthreads()

#define ALONG(vector, axis) ((axis) == 0 ? vector.x : (axis) == 1 ? vector.y : vector.z)
#define local_id(axis) ((int)ALONG(threadIdx, axis))
#define group_size(axis) ((int)ALONG(blockDim, axis))
#define group_id(axis) ((index_t)ALONG(blockIdx, axis))
#define group_count(axis) ((index_t)ALONG(gridDim, axis))

#define as_uint(x) __float_as_uint(x)
#define as_float(x) __uint_as_float(x)
#define as_ulong(x) ((u64)__double_as_longlong(x))
#define as_double(x) __longlong_as_double(x)
#define atomic_add atomicAdd
#define atomic_max atomicMax
#define atomic_min atomicMin
#define atomic_or atomicOr
#define clz(x) __clz(x)
#define popcount(x) __popc(x)
#define INFINITY __uint_as_float(0x7f800000u)
#define NAN __uint_as_float(0x7fc00000u)

#else

#define IS_CUDA 0
typedef long index_t;
typedef ulong u64;

#if GROUP_X * GROUP_Y * GROUP_Z == 1
// The hint says that it is vectorised already. Some compilers would try across work-items, at length.
#define KERNEL __kernel __attribute__((reqd_work_group_size(1, 1, 1), vec_type_hint(float4))) void
#define RESIDENT_KERNEL(n) KERNEL
#elif defined(GROUP_X)
#define KERNEL __kernel __attribute__((reqd_work_group_size(GROUP_X, GROUP_Y, GROUP_Z))) void
#define RESIDENT_KERNEL(n) KERNEL
#else
#define KERNEL __kernel void
#endif
#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local
#define RESTRICT restrict
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define GLOBAL_BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

#define local_id(axis) ((int)get_local_id(axis))
#define group_size(axis) ((int)get_local_size(axis))
#define group_id(axis) ((index_t)get_group_id(axis))
#define group_count(axis) ((index_t)get_num_groups(axis))

#endif

#define global_id(axis) (group_id(axis) * group_size(axis) + local_id(axis))
#define ARRAY(type, name) GLOBAL type *name, index_t name##_offset
#define OPEN(name) name += name##_offset
#define ALIGNED __attribute__((aligned(16)))
#define FOR_UNROLLED _Pragma("unroll") for
#define FOR_ROLLED _Pragma("unroll 1") for
