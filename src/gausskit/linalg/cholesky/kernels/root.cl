// The square root of a pivot with its reciprocal, which every step waits for.

typedef struct {
    real value, inverse;
} Root;

// NaN unless the pivot is positive and finite, so that a breakdown spreads to every later pivot.
// One step of Newton's method after the hardware's guess costs less than a root and a division.
FUNCTION Root root_of(real pivot)
{
    const real guess = rsqrt(pivot), rough = pivot * guess;
    Root root;
    root.value = fma(fma(-rough, rough, pivot), guess / 2, rough);
    root.inverse = fma(fma(-root.value, guess, (real)1), guess, guess);
    return root;
}

// What brings a diagonal entry to one. Products lose digits below the normal numbers, so there it
// is infinite, and with it the scaled matrix's norm and condition number.
FUNCTION real unit_scale(real entry) { return entry < REAL_TINY ? INFINITY : rsqrt(entry); }
