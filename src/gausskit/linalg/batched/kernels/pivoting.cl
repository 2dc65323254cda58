// Partial pivoting without moving rows: a row stays where it is, and retires once it has been the
// pivot row.
//
// The pivot is found by one integer maximum over keys. A key holds, from the top: a bit that is set
// until the row retires, the leading bits of the magnitude, and the row's number, counted down so
// that the first of equals wins. The pivot is thus within one part in 8,000 of the largest.

#define ROW_BITS 0x7fu
#define RETIRED 0u

FUNCTION uint row_tag(int row) { return ~(uint)row; }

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

#if HAS_SHUFFLES

// NVIDIA's own reciprocal, less its branch for the ends of the range, across which the compiler
// could move nothing: a factor of four brings every finite reciprocal into the hardware's range.
// Zero and infinity give NaN.
FUNCTION real real_inverse(real value)
{
    const real factor = fabs(value) > 1 ? (real)0.25f : (real)4, x = value * factor;
    real guess;
#if IS_DOUBLE
    asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(guess) : "d"(x));
    const real error = fma(-x, guess, 1.0);
    guess = fma(fma(error, error, error), guess, guess);
#else
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(guess) : "f"(x));
#endif
    return fma(fma(-x, guess, (real)1), guess, guess) * factor;
}

FUNCTION scalar inverse_of(scalar value)
{
#if IS_COMPLEX
    // Smith's method, as in the prelude.
    const bool wide = fabs(value.x) >= fabs(value.y);
    const real large = wide ? value.x : value.y, small = wide ? value.y : value.x;
    const real ratio = small * real_inverse(large), factor = real_inverse(fma(ratio, small, large));
    return wide ? make_scalar(factor, -ratio * factor) : make_scalar(ratio * factor, -factor);
#else
    return real_inverse(value);
#endif
}

#else

FUNCTION scalar inverse_of(scalar value) { return reciprocal(value); }

#endif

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
