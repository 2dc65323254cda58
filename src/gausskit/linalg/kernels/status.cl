// The statuses of engine.py, of which the largest that applies holds, and a batch's summary of them.
//
// summary.py reads the summary. It starts as zeros, so a least value is kept as the largest of its
// complement. After the two words below, each status but OK has a tally: how many matrices have it,
// then the numbers of the first NAMED of them.

#define OK 0u
#define ILL_CONDITIONED 1u
#define SINGULAR 2u
#define NOT_FINITE 3u

#define SUMMARY_UNREAD 0  // set by the host, to spare a batch of bad matrices the atomics
#define SUMMARY_RCOND 1   // the leading bits of the lowest rcond of an ill-conditioned matrix
#define NAMED 5

FUNCTION scalar no_answer(void) { return scale(from_real(1), (real)NAN); }

FUNCTION void summarise(GLOBAL uint *summary, index_t matrix, uint status, real rcond)
{
    if (status == OK || summary[SUMMARY_UNREAD]) return;
    GLOBAL uint *tally = summary + 2 + (status - 1) * (1 + NAMED);
    atomic_add(tally, 1u);
    // Each place keeps the earlier of two matrices and passes the later one on, so the outcome does
    // not depend on who comes first. Most of a long bad run are too late for even the last place.
    uint key = ~(uint)matrix;
    if (key > atomic_or(tally + NAMED, 0u))
        FOR_ROLLED(int place = 1; place <= NAMED; place++)
            key = min(key, atomic_max(tally + place, key));
#if IS_DOUBLE
    const uint bits = (uint)(as_ulong(rcond) >> 32);
#else
    const uint bits = as_uint(rcond);
#endif
    if (status == ILL_CONDITIONED) atomic_max(summary + SUMMARY_RCOND, ~bits);
}
