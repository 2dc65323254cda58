// The verdict on each system that was solved with factors: its matrix's, joined with what b and x
// show. A system with no answer gets NaN. x is packed, (count, n, k); b has any strides.
//
// A team of TEAM work-items, which is either a whole group or a single one, takes a system's
// columns `across` at a time. A large system is dealt to several teams, along the launch's second
// axis. It then takes two launches: one to leave each team's flags in `found`, and one to join them.
//
// Defines: TEAM.

#include "status.cl"

#define INSPECT 1
#define CONCLUDE 2
// Large teams are few, so each work-item has several rows under way, and the registers for that.
#if TEAM > 128
#define AHEAD 4
#define JUDGE_KERNEL RESIDENT_KERNEL(1)
#else
#define AHEAD 1
#define JUDGE_KERNEL KERNEL
#endif

// The union of the bits of the work-items that have the same `slot`.
FUNCTION uint team_union(uint bits, int slot, LOCAL uint *words)
{
#if TEAM > 1
    words[local_id(0)] = 0;
    BARRIER();
    if (bits) atomic_or(words + slot, bits);
    BARRIER();
    bits = words[slot];
    GLOBAL_BARRIER();
#endif
    return bits;
}

// The statuses are read as unsigned because widening a signed byte here crashes Mesa 22's llvmpipe.
JUDGE_KERNEL judge(ARRAY(uint, found), ARRAY(scalar, x), ARRAY(const scalar, b),
                   ARRAY(const unsigned char, matrix_status), ARRAY(const real, matrix_rcond),
                   REPORT_PARAMETERS, index_t b_system, index_t b_row, index_t b_column,
                   index_t verdict_step, index_t is_warned, index_t count, index_t n, index_t k,
                   index_t across, index_t phases)
{
    SHARED uint words[TEAM];
    const index_t system = TEAM > 1 ? group_id(0) : global_id(0), teams = group_count(1);
    if (system >= count) return;
    const int member = TEAM > 1 ? local_id(0) : 0, place = member % (int)across;
    const int top = member / (int)across, down = TEAM / (int)across;
    const int rows = ((int)n - top + down - 1) / down;
    x += x_offset + system * n * k;
    b += b_offset + system * b_system;
    found += found_offset + system * teams;

    uint flags = 0;
    if (phases & INSPECT) {
        for (index_t left = group_id(1) * across; left < k; left += teams * across) {
            uint range = 0;
            const index_t column = left + place;
            const GLOBAL scalar *side = b + top * b_row + column * b_column,
                                *answer = x + top * k + column;
            for (int rest = column < k && top < down ? rows : 0; rest > 0; rest -= AHEAD) {
                scalar sides[AHEAD], answers[AHEAD];
                FOR_UNROLLED(int i = 0; i < AHEAD; i++, side += down * b_row, answer += down * k) {
                    sides[i] = i < rest ? *side : from_real(0);
                    answers[i] = i < rest ? *answer : from_real(0);
                }
                FOR_UNROLLED(int i = 0; i < AHEAD; i++) {
                    if (!is_finite(sides[i])) flags |= BAD_INPUT;
                    if (!is_finite(answers[i])) flags |= OUT_OF_RANGE;
                    range |= range_of_side(sides[i]) | range_of_answer(answers[i]);
                }
            }
            flags |= underflow_in(team_union(range, place, words));
        }
    } else {
        for (index_t other = member; other < teams; other += TEAM) flags |= found[other];
    }
    flags = team_union(flags, 0, words);
    if (!(phases & CONCLUDE)) {
        if (member == 0) found[group_id(1)] = flags;
        return;
    }

    uint verdict = matrix_status[matrix_status_offset + system * verdict_step];
    real estimate = matrix_rcond[matrix_rcond_offset + system * verdict_step];
    if (is_warned && verdict == ILL_CONDITIONED) verdict = OK;
    if (flags & BAD_INPUT) verdict = NOT_FINITE, estimate = NAN;
    else if (flags && verdict < SINGULAR) verdict = ILL_CONDITIONED, estimate = 0;
    const Report report = REPORT_ARGUMENTS;
    if (member == 0 && group_id(1) == 0) deliver(&report, system, verdict, estimate);
    if (verdict >= SINGULAR && verdict != UNSTABLE)
        for (index_t i = group_id(1) * TEAM + member; i < n * k; i += teams * TEAM)
            x[i] = no_answer();
}
