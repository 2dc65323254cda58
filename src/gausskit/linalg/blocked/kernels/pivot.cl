// Division by a pivot, as two multiplications that are safe over the whole range of the type.

// The reciprocal of a subnormal pivot overflows, so such a pivot and the entries that it divides
// are first scaled up by this power of two.
FUNCTION real pivot_boost(scalar pivot)
{
    return rough_magnitude(pivot) < 2 * REAL_TINY ? 1 / (REAL_EPSILON * REAL_EPSILON) : 1;
}

// Zero for a zero pivot: its column is zero too, and elimination goes on past it.
FUNCTION scalar pivot_inverse(scalar pivot, real boost)
{
    return is_zero(pivot) ? from_real(0) : reciprocal(scale(pivot, boost));
}
