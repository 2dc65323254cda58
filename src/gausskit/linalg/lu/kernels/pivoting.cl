// Partial pivoting without moving rows: a row stays where it is, and retires once it has been the
// pivot row.
//
// The pivot is found by one integer maximum over keys. A key holds, from the top: a bit that is set
// until the row retires, the leading bits of the magnitude, and the row's number, counted down so
// that the first of equals wins. The pivot is thus within one part in 4,000 of the largest.
//
// Defines: OPERATION and N.

#include "../../kernels/reciprocal.cl"

#define ROW_BITS (N > 128 ? 0xffu : 0x7fu)
#define RETIRED 0u

FUNCTION uint row_tag(int row) { return ~(uint)row; }

// Any number without the top bit retires a row, so a tag can remember the step at which it did.
FUNCTION bool is_retired(uint tag) { return (int)tag >= 0; }

FUNCTION uint pivot_key(scalar value, uint tag)
{
#if IS_COMPLEX
    const real size = rough_magnitude(value);
#else
    const real size = value;  // Its sign bit is overwritten.
#endif
#if IS_DOUBLE
    uint bits = (uint)(as_ulong(size) >> 32);
#else
    uint bits = as_uint(size);
#endif
    // The smallest subnormal numbers have no leading bits, but must win over zero.
    if (OPERATION == FACTOR && size != 0) bits |= ROW_BITS + 1;
    return (bits | 0x80000000u | ROW_BITS) & tag;
}

FUNCTION int row_of_key(uint key) { return ~key & ROW_BITS; }

// Division by a pivot, prepared once for a column. Only stored factors need to be complete after a
// zero pivot: any other answer is about to be replaced by NaN.
typedef struct {
    scalar inverse;
    real lift;
} Divisor;

FUNCTION Divisor divisor_of(scalar pivot)
{
    Divisor divisor;
#if OPERATION == FACTOR
    divisor.lift = rough_magnitude(pivot) < REAL_TINY ? LIFT : 1;
    divisor.inverse = is_zero(pivot) ? pivot : inverse_of(scale(pivot, divisor.lift));
#else
    divisor.lift = 1;
    divisor.inverse = inverse_of(pivot);
#endif
    return divisor;
}

FUNCTION scalar divided(scalar value, Divisor divisor)
{
    return multiply(OPERATION == FACTOR ? scale(value, divisor.lift) : value, divisor.inverse);
}

// Two more flags, which a team joins and with_overflow() takes out again.
#define TINY_PIVOT 32u
#define OVERFLOWN_PIVOT 64u

// A pivot's own growth, compared in full: a peak passes over NaN and the very largest doubles.
FUNCTION uint pivot_growth(scalar pivot, real norm, const int n)
{
    if (n <= ALWAYS_STABLE_ORDER) return 0;
    const real highest = fmax(norm * (GROWTH_LIMIT / WEIGHT), (real)REAL_TINY);
#if IS_COMPLEX
    const real size = fmax(fabs(pivot.x), fabs(pivot.y));
#else
    const real size = fabs(pivot);
#endif
    if (size < REAL_TINY) return TINY_PIVOT;
    return size > highest ? GROWN : !is_finite(pivot) && isfinite(highest) ? OVERFLOWN_PIVOT : 0;
}

// Growth that overflows leaves only NaN behind. So does a pivot that is too small to divide by.
FUNCTION uint with_overflow(uint flags)
{
    const uint both = TINY_PIVOT | OVERFLOWN_PIVOT;
    return (flags & ~both) | ((flags & both) == OVERFLOWN_PIVOT ? GROWN : 0);
}

// Gauss-Jordan elimination never holds U, so its growth is read off the pivots. Growth that passes
// them by is bounded by the condition number, which already tells how far to trust an inverse.
FUNCTION uint jordan_flags(scalar pivot, real norm)
{
    return pivot_flags(pivot) | pivot_growth(pivot, norm, N);
}

// True only if jordan_flags() finds nothing, and far cheaper to ask.
FUNCTION bool is_ordinary(scalar pivot, real norm)
{
    const real size = rough_magnitude(pivot);
    return (size >= 2 * REAL_TINY) & (size < norm * (GROWTH_LIMIT / WEIGHT));
}
