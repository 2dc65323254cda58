// Division by a pivot, as two multiplications that are safe over the whole range of the type.

#include "../../kernels/reciprocal.cl"

// At the ends of the range a reciprocal overflows or loses digits, so such a pivot and the entries
// that it divides are first scaled by this power of two.
FUNCTION real pivot_boost(scalar pivot)
{
    const real size = rough_magnitude(pivot), lift = 1 / (REAL_EPSILON * REAL_EPSILON);
    return size < 2 * REAL_TINY ? lift : size > 1 / (4 * REAL_TINY) ? (real)0.03125f : 1;
}

// Finite for a zero pivot: its column is zero too, and elimination goes on past it.
FUNCTION scalar pivot_inverse(scalar pivot, real boost)
{
    return fast_inverse(scale(is_zero(pivot) ? from_real(1) : pivot, boost), true);
}
