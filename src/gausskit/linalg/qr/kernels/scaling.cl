// Each column is scaled by a power of two that follows its largest entry, so no square overflows.
//
// A peak is the leading 32 bits of a size. Peaks order as sizes do, with infinity and NaN on top.

#define FRACTION_BITS (IS_DOUBLE ? 20 : 23)
#define EXPONENT_BIAS (IS_DOUBLE ? 1023 : 127)
// A sum of squares of scaled entries that is too small to have all its digits, or to matter.
#define NEGLIGIBLE (REAL_TINY / REAL_EPSILON)

FUNCTION uint peak_of_part(real x)
{
#if IS_DOUBLE
    return ((uint)(as_ulong(x) >> 32) & 0x7fffffffu) | min((uint)as_ulong(x), 1u);
#else
    return as_uint(x) & 0x7fffffffu;
#endif
}

FUNCTION uint peak_of(scalar z)
{
#if IS_COMPLEX
    return max(peak_of_part(z.x), peak_of_part(z.y));
#else
    return peak_of_part(z);
#endif
}

// Of a column of the input. One that is wholly below the normal numbers has lost digits.
FUNCTION uint flags_of(uint peak)
{
    const uint biased = peak >> FRACTION_BITS;
    return biased > 2 * EXPONENT_BIAS ? BAD_INPUT : peak && !biased ? OUT_OF_RANGE : 0;
}

// Its power of two is a normal number, and so is that of its negative.
FUNCTION int exponent_of(uint peak)
{
    return min(max((int)(peak >> FRACTION_BITS), 1), 2 * EXPONENT_BIAS - 1) - EXPONENT_BIAS;
}

FUNCTION real power_of_two(int exponent)
{
    const uint bits = (uint)(exponent + EXPONENT_BIAS) << FRACTION_BITS;
#if IS_DOUBLE
    return as_double((u64)bits << 32);
#else
    return as_float(bits);
#endif
}

// By the difference of two exponents.
FUNCTION scalar shifted(scalar z, int exponent)
{
    return scale(scale(z, power_of_two(exponent / 2)), power_of_two(exponent - exponent / 2));
}

// Whether an unknown that matters to the scaled fit has overflowed or underflowed in its own units.
FUNCTION uint flags_of_answer(scalar scaled, scalar answer)
{
    const bool is_lost =
        !(peak_of(answer) >> FRACTION_BITS) && rough_magnitude(scaled) > REAL_EPSILON;
    return is_lost || !is_finite(answer) ? OUT_OF_RANGE : 0;
}

FUNCTION real plus_square(real sum, scalar z)
{
#if IS_COMPLEX
    return fma(z.x, z.x, fma(z.y, z.y, sum));
#else
    return fma(z, z, sum);
#endif
}

// sum + conj(a) b
FUNCTION scalar plus_inner(scalar sum, scalar a, scalar b)
{
    return minus_product(sum, scale(conjugate(a), -1), b);
}

// Without the branch for the ends of the range, across which the compiler could move nothing.
FUNCTION real moderate_inverse_root(real x)
{
#if !HAS_SHUFFLES
    const real guess = rsqrt(x);
#elif IS_DOUBLE
    real guess;
    asm("rsqrt.approx.ftz.f64 %0, %1;" : "=d"(guess) : "d"(x));
    guess = fma(fma(-x * guess, guess, 1.0), guess / 2, guess);
#else
    real guess;
    asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(guess) : "f"(x));
#endif
    return fma(fma(-x * guess, guess, (real)1), guess / 2, guess);
}

// Rank is lost if rcond is under `tolerance` epsilons.
FUNCTION uint with_rank(uint flags, real rcond, index_t tolerance)
{
    return rcond >= tolerance * REAL_EPSILON ? flags : flags | ZERO_PIVOT;
}
