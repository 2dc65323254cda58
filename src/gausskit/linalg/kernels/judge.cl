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
KERNEL judge(ARRAY(uint, found), ARRAY(scalar, x), ARRAY(const scalar, b),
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
    x += x_offset + system * n * k;
    b += b_offset + system * b_system;
    found += found_offset + system * teams;

    uint flags = 0;
    if (phases & INSPECT) {
        for (index_t left = group_id(1) * across; left < k; left += teams * across) {
            uint range = 0;
            for (index_t row = left + place < k ? top : n; row < n; row += down) {
                const scalar side = b[row * b_row + (left + place) * b_column];
                const scalar answer = x[row * k + left + place];
                flags |= (is_finite(side) ? 0 : BAD_INPUT) | (is_finite(answer) ? 0 : OUT_OF_RANGE);
                range |= range_of_side(side) | range_of_answer(answer);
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
