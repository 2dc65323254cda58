// The vectors from which a large positive definite matrix's condition number is estimated.

#include "../../kernels/probes.cl"

#define PROBES 2

// Ones, and scattered values.
FUNCTION real own_probe(int which, index_t row, index_t n) { return probe(2 * which, row, n); }
