// Numbers taken apart: into a power of two, which scales without rounding, and a direction.

// Without this power of two, a number's largest part lies in [1/2, 1).
FUNCTION int exponent_of(scalar value)
{
    int exponent;
#if IS_COMPLEX
    frexp(fmax(fabs(value.x), fabs(value.y)), &exponent);
#else
    frexp(value, &exponent);
#endif
    return is_finite(value) ? exponent : 0;
}

FUNCTION scalar times_power_of_two(scalar value, int exponent)
{
#if IS_COMPLEX
    return make_scalar(ldexp(value.x, exponent), ldexp(value.y, exponent));
#else
    return ldexp(value, exponent);
#endif
}

// On the unit circle, also for zero.
FUNCTION scalar direction_of(scalar value)
{
#if IS_COMPLEX
    const real size = magnitude(value);
    return size == 0 ? from_real(1) : make_scalar(value.x / size, value.y / size);
#else
    return value < 0 ? -1 : 1;
#endif
}
