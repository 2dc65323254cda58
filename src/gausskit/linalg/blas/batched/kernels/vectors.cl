// Arithmetic for interleaving.cl on a Number: one scalar from each of WIDTH matrices, in SIMD vectors.
//
// Defines: WIDTH and OPERATION.

#define JOINED(name, width) name##width
#define WIDE(name, width) JOINED(name, width)
#if IS_DOUBLE
typedef WIDE(double, WIDTH) reals;
typedef WIDE(long, WIDTH) mask;
typedef long integer;
#else
typedef WIDE(float, WIDTH) reals;
typedef WIDE(int, WIDTH) mask;
typedef int integer;
#endif

#define EACH_LANE(lane) FOR_UNROLLED(int lane = 0; lane < WIDTH; lane++)
#define PARTS (1 + IS_COMPLEX)

#if IS_COMPLEX

typedef struct {
    reals re, im;
} Number;

FUNCTION Number number(reals re, reals im)
{
    const Number z = {re, im};
    return z;
}
FUNCTION Number real_number(reals x) { return number(x, 0); }
FUNCTION Number scaled(Number a, reals x) { return number(a.re * x, a.im * x); }
FUNCTION reals real_parts(Number a) { return a.re; }
FUNCTION Number conjugated(Number a) { return number(a.re, -a.im); }
FUNCTION reals rough_size(Number a) { return fabs(a.re) + fabs(a.im); }
FUNCTION reals largest_part(Number a) { return fmax(fabs(a.re), fabs(a.im)); }
// Zero if the number is finite, and NaN otherwise.
FUNCTION reals times_zero(Number a) { return a.re * 0 + a.im * 0; }

FUNCTION Number either(mask first, Number a, Number b)
{
    return number(first ? a.re : b.re, first ? a.im : b.im);
}

FUNCTION Number product(Number a, Number b)
{
    return number(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
}

FUNCTION Number less_product(Number c, Number a, Number b)
{
    return number(c.re - a.re * b.re + a.im * b.im, c.im - a.re * b.im - a.im * b.re);
}

// Smith's method, as in the prelude.
FUNCTION Number inverse_of(Number a)
{
    const mask wide = fabs(a.re) >= fabs(a.im);
    const reals large = wide ? a.re : a.im, small = wide ? a.im : a.re;
    const reals ratio = small / large, factor = 1 / (ratio * small + large);
    return either(wide, number(factor, -ratio * factor), number(ratio * factor, -factor));
}

FUNCTION reals weight_of(Number a)
{
    const reals x = fabs(a.re) * WEIGHT, y = fabs(a.im) * WEIGHT;
    return MODULUS(x + y, fabs(x - y));
}

FUNCTION Number conjugate_sign(Number a)
{
    const reals weight = weight_of(a);
    return either(weight >= REAL_TINY, scaled(number(a.re, -a.im), WEIGHT / weight),
                  real_number(1));
}

FUNCTION scalar lane_of(const GLOBAL Number *a, int lane)
{
    const GLOBAL real *parts = (const GLOBAL real *)a;
    return make_scalar(parts[lane], parts[WIDTH + lane]);
}

FUNCTION void set_lane(GLOBAL Number *a, int lane, scalar value)
{
    GLOBAL real *parts = (GLOBAL real *)a;
    parts[lane] = value.x;
    parts[WIDTH + lane] = value.y;
}

#else

typedef reals Number;

FUNCTION Number real_number(reals x) { return x; }
FUNCTION Number scaled(Number a, reals x) { return a * x; }
FUNCTION reals real_parts(Number a) { return a; }
FUNCTION Number conjugated(Number a) { return a; }
FUNCTION reals rough_size(Number a) { return fabs(a); }
FUNCTION reals largest_part(Number a) { return fabs(a); }
FUNCTION reals times_zero(Number a) { return a * 0; }
FUNCTION Number either(mask first, Number a, Number b) { return first ? a : b; }
FUNCTION Number product(Number a, Number b) { return a * b; }
FUNCTION Number less_product(Number c, Number a, Number b)
{
    // Compilers fuse only within a statement. Stored factors round the product, as in rows.cl.
    const Number rounded = a * b;
    return OPERATION == FACTOR ? c - rounded : c - a * b;
}
FUNCTION Number inverse_of(Number a) { return 1 / a; }
FUNCTION reals weight_of(Number a) { return fabs(a) * WEIGHT; }
FUNCTION Number conjugate_sign(Number a) { return copysign((reals)1, a); }
FUNCTION scalar lane_of(const GLOBAL Number *a, int lane) { return ((const GLOBAL real *)a)[lane]; }
FUNCTION void set_lane(GLOBAL Number *a, int lane, scalar value)
{
    ((GLOBAL real *)a)[lane] = value;
}

#endif

// Each round takes the lowest bit of an entry's place in its vector to the top of its vector's number.
FUNCTION void transpose(reals *square)
{
    FOR_UNROLLED(int round = 1; round < WIDTH; round *= 2) {
        reals before[WIDTH];
        EACH_LANE(i) before[i] = square[i];
        FOR_UNROLLED(int i = 0; i < WIDTH / 2; i++) {
            square[i] = (reals)(before[2 * i].even, before[2 * i + 1].even);
            square[i + WIDTH / 2] = (reals)(before[2 * i].odd, before[2 * i + 1].odd);
        }
    }
}
