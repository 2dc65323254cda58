// What the kernels that strips.py launches share: their arguments, their view of a triangle, and the
// verdict.
//
// An upper triangle is read backwards, which makes it a lower one. A second division takes the
// answer of the first. `out` is packed.
//
// Each matrix has `shares` groups. With several, they join their flags in `found`. On NVIDIA cards
// that has a word for each matrix, which starts and ends as zero, and the last group to finish gives
// the verdict. Elsewhere it has a word for each group, and another launch must follow.

#include "../../kernels/status.cl"

// `steps` has four bits for each division, and then two for the whole.
#define IS_STEP 1
#define IS_UPPER 2
#define IS_UNIT 4
#define IS_ADJOINT 8
#define STEP_BITS 4
#define CONJUGATED 0x100
#define REORDERED 0x200
#define DIVISIONS (1 + (int)(steps >> STEP_BITS & IS_STEP))

#define PARAMETERS                                                                          \
    ARRAY(uint, found), ARRAY(const scalar, a), ARRAY(const scalar, b), ARRAY(scalar, out), \
        ARRAY(const int, order), REPORT_PARAMETERS, index_t a_step, index_t a_down,         \
        index_t a_across, index_t b_step, index_t b_down, index_t b_across, index_t size,   \
        index_t sides, index_t shares, index_t steps

#define OPEN_MATRIX(matrix)                      \
    a += a_offset + (matrix) * a_step;           \
    b += b_offset + (matrix) * b_step;           \
    out += out_offset + (matrix) * size * sides; \
    order += order_offset + (matrix) * size

// A lower triangle, and the unknowns in the same order. Row i is the caller's start + sign * i.
typedef struct {
    const GLOBAL scalar *a;
    index_t down, across;
    GLOBAL scalar *x;
    index_t x_down;
    int n, start, sign;
    bool is_conjugated, is_unit;
} System;

// The division that follows `done` others, for the sides from number `left` on.
#define SYSTEM(done, left) system_of(a, a_down, a_across, out + (left), size, sides, steps, done)

FUNCTION System system_of(const GLOBAL scalar *a, index_t down, index_t across, GLOBAL scalar *x,
                          int n, index_t sides, int steps, int done)
{
    const int step = steps >> done * STEP_BITS;
    const bool is_adjoint = step & IS_ADJOINT;
    const bool is_backwards = (bool)(step & IS_UPPER) != is_adjoint;
    const int start = is_backwards ? n - 1 : 0, sign = is_backwards ? -1 : 1;
    const System system = {a + start * (down + across),
                           sign * (is_adjoint ? across : down),
                           sign * (is_adjoint ? down : across),
                           x + start * sides,
                           sign * sides,
                           n,
                           start,
                           sign,
                           (bool)(steps & CONJUGATED) != is_adjoint,
                           (bool)(step & IS_UNIT)};
    return system;
}

#if HAS_SHUFFLES
// start + count * stride, for a stride of under 2 GiB, in fewer instructions and registers.
FUNCTION const GLOBAL scalar *moved(const GLOBAL scalar *start, int count, index_t stride)
{
    const int bytes = (int)stride * (int)sizeof(scalar);
    asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(start) : "r"(count), "r"(bytes));
#if IS_CUDA
    __builtin_assume(__isGlobal(start));
#endif
    return start;
}
#endif

FUNCTION scalar as_seen(const System *system, scalar entry)
{
    return system->is_conjugated ? conjugate(entry) : entry;
}

FUNCTION scalar load_pivot(const System *system, int row)
{
    const bool is_stored = row < system->n && !system->is_unit;
    return is_stored ? system->a[row * (system->down + system->across)] : from_real(1);
}

// A pivot too large to invert would give zeros, and an answer that looks fine.
FUNCTION uint pivot_flags(scalar pivot)
{
    if (isfinite(rough_magnitude(pivot))) return is_zero(pivot) ? ZERO_PIVOT : 0;
    return is_finite(pivot) ? OUT_OF_RANGE : BAD_INPUT;
}

// An entry that is not finite always spoils its row's unknown, so it need only be looked for then.
FUNCTION uint trouble_in_row(const System *system, int row)
{
    bool all_finite = true;
    _Pragma("unroll 4") for (int j = 0; j < row; j++) all_finite &=
        is_finite(system->a[row * system->down + j * system->across]);
    return all_finite ? OUT_OF_RANGE : BAD_INPUT;
}

FUNCTION void give_verdict(const Report *report, index_t matrix, uint flags, GLOBAL scalar *out,
                           index_t entries)
{
    if (local_id(0) == 0) judge_matrix(report, matrix, flags, 1);
    if (flags & NO_ANSWER)
        for (index_t i = local_id(0); i < entries; i += GROUP_X) out[i] = no_answer();
}

// Above the flags, a word of `found` counts the groups that have finished.
#define ONE_GROUP 0x100u

// Follows a GLOBAL_BARRIER, after which the first work-item has the group's flags in `word`.
FUNCTION void hand_in(const Report *report, GLOBAL uint *found, index_t matrix, index_t shares,
                      LOCAL uint *word, GLOBAL scalar *out, index_t entries)
{
#if HAS_SHUFFLES
    if (shares > 1 && local_id(0) == 0) {
        if (*word) atomic_or(found + matrix, *word);
        // Any NaN must land after every group's answers.
        asm volatile("membar.gl;" ::: "memory");
        const uint seen = atomic_add(found + matrix, ONE_GROUP);
        if (seen & NO_ANSWER) asm volatile("membar.gl;" ::: "memory");
        const bool is_last = seen / ONE_GROUP == shares - 1;
        if (is_last) found[matrix] = 0;
        *word = is_last ? seen % ONE_GROUP : ONE_GROUP;
    }
    BARRIER();
    if (*word != ONE_GROUP) give_verdict(report, matrix, *word, out, entries);
#else
    if (shares == 1) give_verdict(report, matrix, *word, out, entries);
    else if (local_id(0) == 0) found[group_id(0)] = *word;
#endif
}
