// The statuses of linalg/engine.py. Where several apply, the largest holds.

#define OK 0u
#define ILL_CONDITIONED 1u
#define OVERFLOWED ILL_CONDITIONED
#define SINGULAR 2u
#define NOT_FINITE 3u

FUNCTION scalar no_answer(void) { return scale(from_real(1), (real)NAN); }
