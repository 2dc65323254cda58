// The reciprocal of a pivot, which every step of an elimination waits for.

#if HAS_SHUFFLES

// NVIDIA's own reciprocal, less its branch for the ends of the range, across which the compiler
// could move nothing: a factor of four brings every finite reciprocal into the hardware's range.
// Zero and infinity give NaN.
FUNCTION real real_inverse(real value, const bool is_moderate)
{
    const real factor = is_moderate       ? 1
                        : fabs(value) > 1 ? (real)0.25f
                                          : (real)4,
               x = value * factor;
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

#endif

// With `is_moderate` the caller knows that neither the number nor its reciprocal is subnormal.
FUNCTION scalar fast_inverse(scalar value, const bool is_moderate)
{
#if !HAS_SHUFFLES
    return reciprocal(value);
#elif IS_COMPLEX
    // Smith's method, as in the prelude.
    const bool wide = fabs(value.x) >= fabs(value.y);
    const real large = wide ? value.x : value.y, small = wide ? value.y : value.x;
    const real ratio = small * real_inverse(large, is_moderate);
    const real factor = real_inverse(fma(ratio, small, large), is_moderate);
    return wide ? make_scalar(factor, -ratio * factor) : make_scalar(ratio * factor, -factor);
#else
    return real_inverse(value, is_moderate);
#endif
}

FUNCTION scalar inverse_of(scalar value) { return fast_inverse(value, false); }
