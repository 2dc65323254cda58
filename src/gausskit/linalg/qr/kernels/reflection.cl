// One Householder reflection of a blocked factorisation, I - v v'.
//
// v is `root` times the column, with `head` for its entry on the diagonal. So its square is 2, or 0
// if the column is negligible.

#include "../../kernels/status.cl"
#include "scaling.cl"

#define LEAF 32

typedef struct {
    scalar head, diagonal;  // the second is R's
    real root, gain;        // the second is the square of the first
} Reflection;

// `below` is the sum of squares under `entry`. Padding gets a diagonal of 1, to be divided by.
FUNCTION Reflection reflection_of(scalar entry, real below, bool is_padding)
{
    const real sum = plus_square(below, entry), norm = sqrt(sum), size = magnitude(entry);
#if IS_COMPLEX
    const scalar pointed =
        size >= REAL_TINY ? scale(scale(entry, 1 / size), norm) : from_real(norm);
#else
    const scalar pointed = copysign(norm, entry);
#endif
    Reflection r;
    r.head = add(entry, pointed);
    r.diagonal = is_padding ? from_real(1) : scale(pointed, -1);
    r.gain = sum >= NEGLIGIBLE ? 1 / fma(norm, size, sum) : 0;
    r.root = sqrt(r.gain);
    return r;
}
