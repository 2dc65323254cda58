// The 64-byte vectors of the kernels for CPUs, and their shifts by one cell.

#if IS_DOUBLE
#define WIDTH 8
typedef double8 vector;
typedef long8 mask;
#define load_vector(address) vload8(0, address)
#define store_vector(value, address) vstore8(value, 0, address)
#define SHIFTED_DOWN(a, b) (vector)((a).s1234, (a).s567, (b).s0)
#define SHIFTED_UP(a, b) (vector)((a).s7, (b).s0123, (b).s456)
#else
#define WIDTH 16
typedef float16 vector;
typedef int16 mask;
#define load_vector(address) vload16(0, address)
#define store_vector(value, address) vstore16(value, 0, address)
#define SHIFTED_DOWN(a, b) (vector)((a).s12345678, (a).s9abc, (a).sdef, (b).s0)
#define SHIFTED_UP(a, b) (vector)((a).sf, (b).s01234567, (b).s89ab, (b).scde)
#endif
