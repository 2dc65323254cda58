// The verdict on a matrix: from what the kernels found out, to its status and a batch's summary.
//
// report.py reads the summary. It starts as zeros, so a least value is kept as the largest of its
// complement. After the two words below come three tallies, for statuses 1 to 3: how many matrices
// have the status, then the numbers of the first NAMED of them. No factorisation can find both
// SINGULAR and NOT_POSITIVE_DEFINITE, so they share a tally. On CUDA the address of an alarm follows:
// a word in the host's memory, which tells that the summary is worth fetching.

#define OK 0u
#define ILL_CONDITIONED 1u
#define SINGULAR 2u
#define NOT_FINITE 3u
#define NOT_POSITIVE_DEFINITE 4u
#define UNSTABLE 5u

// Flags, gathered in one word for each matrix.
#define OUT_OF_RANGE 1u  // overflow or underflow
#define ZERO_PIVOT 2u
#define BAD_INPUT 4u
#define GROWN 8u
#define NOT_POSITIVE 16u
#define NO_ANSWER (ZERO_PIVOT | BAD_INPUT | NOT_POSITIVE)

#define SUMMARY_UNSTABLE 0  // how many matrices are
#define SUMMARY_RCOND 1     // the leading bits of the lowest rcond of an ill-conditioned matrix
#define NAMED 5
#define SUMMARY_ALARM (2 + 3 * (1 + NAMED))

// A `Report` of report.py. An array that is not wanted is a stand-in.
#define WANTS_EACH 1
#define WANTS_SUMMARY 2
#define REPORT_PARAMETERS                                                                       \
    ARRAY(signed char, status), ARRAY(real, rcond), ARRAY(uint, summary), index_t first_matrix, \
        index_t wants
#define REPORT_ARGUMENTS \
    {status + status_offset, rcond + rcond_offset, summary + summary_offset, first_matrix, wants}

typedef struct {
    GLOBAL signed char *status;
    GLOBAL real *rcond;
    GLOBAL uint *summary;
    index_t first, wants;
} Report;

FUNCTION scalar no_answer(void) { return scale(from_real(1), (real)NAN); }

// A size, as a float that orders as the sizes do. Comparing doubles takes several instructions, so
// their high halves stand in. Those of the very largest read as NaN, which fmax passes over.
FUNCTION float leading_bits(real size)
{
#if IS_DOUBLE
    return as_float((uint)(as_ulong(size) >> 32));
#else
    return size;
#endif
}

FUNCTION float peak_with(float peak, scalar value)
{
#if IS_COMPLEX
    return fmax(peak, fmax(fabs(leading_bits(value.x)), fabs(leading_bits(value.y))));
#else
    return fmax(peak, fabs(leading_bits(value)));
#endif
}

// The peak of U beyond which a matrix of that 1-norm is UNSTABLE, as in factorisation.py.
#define GROWTH_LIMIT 16
#define ALWAYS_STABLE_ORDER 8
FUNCTION float highest_peak(real norm)
{
    return leading_bits(fmax(GROWTH_LIMIT * norm, (real)REAL_TINY));
}

// What the entries of one column of b and x show, to be joined by `|`.
#define B_IS_NONZERO 1u
#define B_IS_NORMAL 2u
#define X_IS_NORMAL 4u
#define RANGE_BITS 3

FUNCTION uint range_of_side(scalar b)
{
    return (is_zero(b) ? 0 : B_IS_NONZERO) | (rough_magnitude(b) < REAL_TINY ? 0 : B_IS_NORMAL);
}

FUNCTION uint range_of_answer(scalar x) { return rough_magnitude(x) < REAL_TINY ? 0 : X_IS_NORMAL; }

// Digits were lost if a whole column lies below the normal numbers, unless it ought to be zero.
FUNCTION uint underflow_in(uint range)
{
    return range & B_IS_NONZERO && ~range & (B_IS_NORMAL | X_IS_NORMAL) ? OUT_OF_RANGE : 0;
}

// Adds one to a word of a summary. The host's memory is slow to reach, so only the first writes to it.
FUNCTION void count_in(GLOBAL uint *summary, int word)
{
    if (atomic_add(summary + word, 1u)) return;
#if IS_CUDA
    **(uint **)(summary + SUMMARY_ALARM) = 1;
#endif
}

FUNCTION void summarise(const Report *report, index_t matrix, uint status, real rcond)
{
    if (status == OK || !(report->wants & WANTS_SUMMARY)) return;
    if (status == NOT_POSITIVE_DEFINITE) status = SINGULAR;
    const int word = status == UNSTABLE ? SUMMARY_UNSTABLE : 2 + (status - 1) * (1 + NAMED);
    count_in(report->summary, word);
    if (status == UNSTABLE) return;
    GLOBAL uint *tally = report->summary + word;
    // Each place keeps the earlier of two matrices and passes the later one on, so the outcome does
    // not depend on who comes first. Most of a long bad run are too late for even the last place.
    uint key = ~(uint)(report->first + matrix);
    if (key > atomic_or(tally + NAMED, 0u))
        FOR_ROLLED(int place = 1; place <= NAMED; place++)
            key = min(key, atomic_max(tally + place, key));
    if (status == ILL_CONDITIONED)
        atomic_max(report->summary + SUMMARY_RCOND, ~as_uint(leading_bits(rcond)));
}

FUNCTION void deliver(const Report *report, index_t matrix, uint status, real rcond)
{
    if (report->wants & WANTS_EACH) {
        report->status[matrix] = status;
        report->rcond[matrix] = rcond;
    }
    summarise(report, matrix, status, rcond);
}

// Growth comes before a zero pivot or an overflow, which may be its doing.
FUNCTION void judge_matrix(const Report *report, index_t matrix, uint flags, real estimate)
{
    const real rcond = flags & ~GROWN || !(estimate > 0) ? 0 : fmin(estimate, (real)1);
    const uint status = flags & BAD_INPUT      ? NOT_FINITE
                        : flags & GROWN        ? UNSTABLE
                        : flags & ZERO_PIVOT   ? SINGULAR
                        : flags & NOT_POSITIVE ? NOT_POSITIVE_DEFINITE
                        : rcond < REAL_EPSILON ? ILL_CONDITIONED
                                               : OK;
    deliver(report, matrix, status, flags & BAD_INPUT ? (real)NAN : rcond);
}
