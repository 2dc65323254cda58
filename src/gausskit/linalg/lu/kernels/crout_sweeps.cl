// crout.cl's triangular solves, with one unknown of each vector to a work-item.
//
// A sweep finds BLOCK unknowns at a time. One work-item for each vector divides by the block on the
// diagonal, which the group has fetched a step ahead. The later equations meanwhile fetch what they
// multiply those unknowns by. A backward sweep counts from the end, so every block looks lower.

// How many entries of a block a work-item fetches.
#define SHARE ((BLOCK * BLOCK + GROUP_X - 1) / GROUP_X)

typedef enum { WITH_U, WITH_U_ADJOINT, WITH_L_ADJOINT } Sweep;

// Of the block that a sweep comes to after `done` unknowns, the first row, and the j-th in turn.
#define TOP(done) (which == WITH_U_ADJOINT ? (done) : m->size - BLOCK - (done))
#define IN_TURN(j) (which == WITH_U_ADJOINT ? (j) : (BLOCK - 1) ^ (j))

// What unknown top + k is multiplied by, in equation i.
FUNCTION const GLOBAL scalar *coefficient(const Matrix *m, const Sweep which, int i, int top,
                                          uint k)
{
    if (which == WITH_U) return entry_of(m->lines, U_LINE(top), i) + k * GRAIN;
    if (which == WITH_U_ADJOINT) return entry_of(m->lines, U_LINE(i), top) + ALONG_LINE(k);
    return entry_of(m->lines, 0, i) + (uint)m->board->source[top + k] * GRAIN;
}

FUNCTION void fetch_block(const Matrix *m, const Sweep which, uint item, int top, scalar *entries)
{
    EACH_OF(s, SHARE) {
        const uint e = min(item + s * GROUP_X, BLOCK * BLOCK - 1u);
        entries[s] = *coefficient(m, which, top + IN_TURN(e / BLOCK), top, IN_TURN(e % BLOCK));
    }
}

// An adjoint's sweep is its transpose's, with x conjugated. Returns the peak of the coefficients.
FUNCTION float sweep(const Matrix *m, const Sweep which, scalar *x, const int count, scalar inverse)
{
    LOCAL Board *board = m->board;
    const int item = fresh_item();
    const int turn = item >= m->size ? -1 : which == WITH_U_ADJOINT ? item : m->size - 1 - item;
    float peak = 0;
    scalar entries[SHARE];
    fetch_block(m, which, item, TOP(0), entries);
    FOR_ROLLED(int done = 0; done < m->size; done += BLOCK) {
        LOCAL scalar (*known)[BLOCK + PACKET] = board->known[done / BLOCK % 2];
        const int place = turn - done;
        const bool is_due = place >= 0 && place < BLOCK;
        EACH_OF(s, SHARE) {
            const uint e = item + s * GROUP_X;
            if (e >= BLOCK * BLOCK) continue;
            board->block[e / BLOCK][e % BLOCK] = entries[s];
            if (e % BLOCK < e / BLOCK) peak = peak_with(peak, entries[s]);
        }
        if (is_due) {
            board->inverses[place] = inverse;
            EACH_OF(v, count) known[v][place] = x[v];
        }
        if (done + BLOCK < m->size) fetch_block(m, which, item, TOP(done + BLOCK), entries);
        scalar factors[BLOCK] = {0};  // Left undefined, it would hold its registers throughout.
        if (place >= BLOCK && which == WITH_U_ADJOINT)
            EACH_OF(i, BLOCK / PACKET)
                unpack(factors + i * PACKET,
                       *(const GLOBAL packet *)coefficient(m, which, item, done, i * PACKET));
        else if (place >= BLOCK)
            EACH_OF(j, BLOCK) factors[j] = *coefficient(m, which, item, TOP(done), IN_TURN(j));
        BARRIER();
        if (is_due && place < count) {
            scalar values[BLOCK];
            LOAD_PACKETS(values, LOCAL, known[place], BLOCK);
            divide(board, values, BLOCK, which == WITH_L_ADJOINT);
            STORE_PACKETS(LOCAL, known[place], values, BLOCK);
        }
        BARRIER();
        if (is_due)
            EACH_OF(v, count) x[v] = known[v][place];
        if (place < BLOCK) continue;
        EACH_OF(v, count) {
            // Summing apart from the running value rounds it once per block, not once per term.
            scalar answers[BLOCK], sum = from_real(0);
            LOAD_PACKETS(answers, LOCAL, known[v], BLOCK);
            EACH_OF(j, BLOCK) sum = minus_product(sum, answers[j], factors[j]);
            x[v] = add(x[v], sum);
        }
        EACH_OF(j, BLOCK) peak = peak_with(peak, factors[j]);
    }
    BARRIER();
    return peak;
}
