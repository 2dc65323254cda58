// A pass of up to DEPTH steps has MARK_WORDS words of marks, with a bit for each step. It sets the
// bit if it sees a cell move in that step.

#define MARK_WORDS ((DEPTH + 31) / 32)

#ifdef DEPTH
// Whether the pass before had a step without a mark. This one then leaves both fields as they are,
// and its own marks empty, so that the host can go back to the start of that pass.
FUNCTION bool run_has_halted(GLOBAL const uint *marks, const int mark)
{
    if (mark == 0) return false;
    uint missing = 0;
    for (int word = 0; word < MARK_WORDS; word++) {
        const int bits = min(32, DEPTH - 32 * word);
        missing |= ~marks[mark - MARK_WORDS + word] & (0xffffffffu >> (32 - bits));
    }
    return missing != 0;
}
#endif
