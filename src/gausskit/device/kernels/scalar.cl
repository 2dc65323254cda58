// Arithmetic on the type that a kernel was built for.
//
// `real` is float or double. `scalar` is a real, or a complex number as a vector of two. A packet
// is the PACKET scalars that fill 16 bytes, moved by one aligned access.

#if IS_DOUBLE
#if !IS_CUDA
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
typedef double real;
typedef double2 real2;
typedef double2 packet;
#define REAL_EPSILON 0x1p-52
#define REAL_TINY 0x1p-1022
#else
typedef float real;
typedef float2 real2;
typedef float4 packet;
#define REAL_EPSILON 0x1p-23f
#define REAL_TINY 0x1p-126f
#endif

// Mesa has no fused float32 instruction for Radeons before RDNA 2, or for llvmpipe, and emulates
// one exactly. It still fuses this form where it can. So no kernel may count on `fma` being exact.
#if EMULATED_FMA && !IS_DOUBLE
#undef fma
#define fma(a, b, c) ((a) * (b) + (c))
#endif

#define PACKET (4 / (1 + IS_DOUBLE) / (1 + IS_COMPLEX))

#if IS_COMPLEX

typedef real2 scalar;

FUNCTION scalar make_scalar(real re, real im)
{
    scalar z;
    z.x = re;
    z.y = im;
    return z;
}
FUNCTION scalar from_real(real x) { return make_scalar(x, 0); }
FUNCTION real real_part(scalar a) { return a.x; }
FUNCTION scalar conjugate(scalar a) { return make_scalar(a.x, -a.y); }
FUNCTION scalar add(scalar a, scalar b) { return make_scalar(a.x + b.x, a.y + b.y); }
FUNCTION scalar subtract(scalar a, scalar b) { return make_scalar(a.x - b.x, a.y - b.y); }
FUNCTION scalar scale(scalar a, real x) { return make_scalar(a.x * x, a.y * x); }
FUNCTION real magnitude(scalar a) { return hypot(a.x, a.y); }
// Within a factor of 1.42 of the magnitude, and zero only with it. Pivots are chosen by this.
FUNCTION real rough_magnitude(scalar a) { return fabs(a.x) + fabs(a.y); }
FUNCTION bool is_zero(scalar a) { return a.x == 0 && a.y == 0; }
FUNCTION bool is_finite(scalar a) { return isfinite(a.x) && isfinite(a.y); }

FUNCTION scalar multiply(scalar a, scalar b)
{
    return make_scalar(fma(a.x, b.x, -a.y * b.y), fma(a.x, b.y, a.y * b.x));
}

// c - a * b
FUNCTION scalar minus_product(scalar c, scalar a, scalar b)
{
    return make_scalar(fma(a.y, b.y, fma(-a.x, b.x, c.x)), fma(-a.y, b.x, fma(-a.x, b.y, c.y)));
}

// Smith's method, which never squares a part and so keeps the whole range of the type.
FUNCTION scalar reciprocal(scalar a)
{
    const bool wide = fabs(a.x) >= fabs(a.y);
    const real large = wide ? a.x : a.y, small = wide ? a.y : a.x;
    const real ratio = small / large, factor = 1 / fma(ratio, small, large);
    return wide ? make_scalar(factor, -ratio * factor) : make_scalar(ratio * factor, -factor);
}

#else

typedef real scalar;

FUNCTION scalar from_real(real x) { return x; }
FUNCTION real real_part(scalar a) { return a; }
FUNCTION scalar conjugate(scalar a) { return a; }
FUNCTION scalar add(scalar a, scalar b) { return a + b; }
FUNCTION scalar subtract(scalar a, scalar b) { return a - b; }
FUNCTION scalar scale(scalar a, real x) { return a * x; }
FUNCTION real magnitude(scalar a) { return fabs(a); }
FUNCTION real rough_magnitude(scalar a) { return fabs(a); }
FUNCTION bool is_zero(scalar a) { return a == 0; }
FUNCTION bool is_finite(scalar a) { return isfinite(a); }
FUNCTION scalar multiply(scalar a, scalar b) { return a * b; }
FUNCTION scalar minus_product(scalar c, scalar a, scalar b) { return fma(-a, b, c); }
FUNCTION scalar reciprocal(scalar a) { return 1 / a; }

#endif

FUNCTION void unpack(scalar *values, packet p)
{
#if IS_COMPLEX && IS_DOUBLE
    values[0] = p;
#elif IS_COMPLEX
    values[0] = make_scalar(p.x, p.y);
    values[1] = make_scalar(p.z, p.w);
#else
    values[0] = p.x;
    values[1] = p.y;
#if !IS_DOUBLE
    values[2] = p.z;
    values[3] = p.w;
#endif
#endif
}

FUNCTION packet pack(const scalar *values)
{
    packet p;
#if IS_COMPLEX && IS_DOUBLE
    p = values[0];
#elif IS_COMPLEX
    p.x = values[0].x;
    p.y = values[0].y;
    p.z = values[1].x;
    p.w = values[1].y;
#elif IS_DOUBLE
    p.x = values[0];
    p.y = values[1];
#else
    p.x = values[0];
    p.y = values[1];
    p.z = values[2];
    p.w = values[3];
#endif
    return p;
}

// Move `count` scalars, a multiple of PACKET, between registers and aligned GLOBAL or LOCAL memory.
#define LOAD_PACKETS(values, space, address, count)                      \
    FOR_UNROLLED(int packet_ = 0; packet_ < (count) / PACKET; packet_++) \
    unpack((values) + packet_ * PACKET, ((const space packet *)(address))[packet_])
#define STORE_PACKETS(space, address, values, count)                     \
    FOR_UNROLLED(int packet_ = 0; packet_ < (count) / PACKET; packet_++) \
    ((space packet *)(address))[packet_] = pack((values) + packet_ * PACKET)
