// The sweeps of substitution.cl for factors that a grid of work-items holds in its registers.
//
// The grid is DOWN by ACROSS, with tiles of HEIGHT by WIDTH. A sweep finds DOWN unknowns at a time.
// Every work-item posts its share of what the earlier unknowns take from these, and its part of the
// block on the diagonal. DOWN lanes for each column of x then add up the shares and solve with the
// block. So only that short solve is serial, and few of the factors pass through local memory.
//
// Defines: those of substitution.cl, with OPERATION and SHUFFLES; and the four above. `Factors` has
// a work-item's `down` and `across` and SWEEP_SCALARS of local memory in `panel`, and tile_entry()
// gives an entry of its tile.

#define PADDED (HEIGHT * DOWN)
#define SWEEP_SCALARS ((CARRIED + 1) * (PADDED + DOWN * (DOWN + 1)))

// The sides are read only after the factorisation, which meanwhile hides the wait for them.
FUNCTION void send_for_sides(const Job *job, Problem problem, const Team *team)
{
#if HAS_SHUFFLES && OPERATION == SOLVE
    const GLOBAL scalar *b = job->b + problem.matrix * job->b_step;
    EACH_SLOT(slot)
        asm volatile("prefetch.global.L1 [%0];" ::"l"(b + nearest_entry(team, slot) * job->b_down));
#endif
}

#if CARRIED
#define EACH_CARRIED(k) FOR_UNROLLED(int k = first; k < CARRIED; k++)
// The columns of a tile that lie in one block.
#define BLOCK_WIDTH (DOWN / ACROSS)

typedef struct {
    scalar x[CARRIED][PADDED], inverses[PADDED];
    scalar shares[CARRIED][DOWN][DOWN + 1], block[DOWN][DOWN + 1];
} Sweep;

// `from` is the unknown that an entry multiplies, and `to` the one that it is taken from.
FUNCTION void post_block(const Factors *own, LOCAL Sweep *posts, const int first,
                         const bool forward, const bool transposed, const int block, float *peak)
{
    scalar sums[CARRIED] = {0};
    FOR_UNROLLED(int part = 0; part < BLOCK_WIDTH; part++) {
        const int c = block * BLOCK_WIDTH + part, across = part * ACROSS + own->across;
        const int from = transposed ? own->down : across, to = transposed ? across : own->down;
        EACH_BETWEEN(other, forward ? 0 : block + 1, forward ? block : HEIGHT, HEIGHT) {
            const int column = transposed ? c : other * BLOCK_WIDTH + part;
            if (column >= WIDTH) continue;
            const scalar entry = tile_entry(own, transposed ? other : block, column);
            // x comes first: Intel's CPU compiler gets an entry's negative wrong across barriers.
            EACH_CARRIED(k)
            sums[k] = minus_product(sums[k], posts->x[k][other * DOWN + from], entry);
            *peak = peak_with(*peak, entry);
        }
        if (transposed || part == BLOCK_WIDTH - 1) EACH_CARRIED(k)
            {
                posts->shares[k][transposed ? from : own->across][to] = sums[k];
                sums[k] = from_real(0);
            }
        const bool is_open = c < WIDTH && (forward ? to > from : to < from);
        const scalar entry = is_open ? tile_entry(own, block, c) : from_real(0);
        posts->block[from][to] = entry;
        *peak = peak_with(*peak, entry);
    }
}

// The shuffles save a barrier, and a tenth of the time of a whole solve.
#if SHUFFLES
FUNCTION void solve_block(LOCAL Sweep *posts, const int first, const bool forward,
                          const bool is_unit, const int shares, int block)
{
    const uint item = fresh_item(), i = item % DOWN;
    const int solvers = (CARRIED - first) * DOWN, k = min(first + (int)(item / DOWN), CARRIED - 1);
    if (item >= ROUND_UP(solvers, 32)) return;
    LOCAL scalar *x = posts->x[k] + block * DOWN;
    scalar sums[4] = {item < solvers ? x[i] : from_real(0), from_real(0), from_real(0),
                      from_real(0)};
    FOR_UNROLLED(int j = 0; j < DOWN; j++)
        if (j < shares) sums[j % 4] = add(sums[j % 4], posts->shares[k][j][i]);
    scalar value = add(add(sums[0], sums[1]), add(sums[2], sums[3]));
    const scalar inverse = posts->inverses[block * DOWN + i];
    scalar entries[DOWN];
    FOR_UNROLLED(int j = 0; j < DOWN; j++) entries[j] = posts->block[j][i];
    FOR_UNROLLED(int step = 0; step < DOWN - 1; step++) {
        const int j = forward ? step : DOWN - 1 - step;
        const scalar known = is_unit ? value : multiply(value, inverse);
        value = minus_product(value, entries[j], lane_scalar(known, item % 32 - i + j));
    }
    if (item < solvers) x[i] = is_unit ? value : multiply(value, inverse);
}
#else
FUNCTION void solve_block(LOCAL Sweep *posts, const int first, const bool forward,
                          const bool is_unit, const int shares, int block)
{
    const uint item = fresh_item(), count = CARRIED - first;
    if (item < count * DOWN) {
        const int k = first + item / DOWN, i = item % DOWN;
        scalar sums[2] = {posts->x[k][block * DOWN + i], from_real(0)};
        EACH_BETWEEN(j, 0, shares, DOWN) sums[j % 2] = add(sums[j % 2], posts->shares[k][j][i]);
        posts->x[k][block * DOWN + i] = add(sums[0], sums[1]);
    }
    BARRIER();
    if (item >= count) return;
    LOCAL scalar *x = posts->x[first + item] + block * DOWN;
    // A step moves the open unknowns down by one register, so that the loop can stay rolled.
    // Unrolled, it has the whole block fetched at once, and spills on Radeons.
    scalar open[DOWN];
    FOR_UNROLLED(int i = 0; i < DOWN; i++) open[i] = x[forward ? i : DOWN - 1 - i];
    FOR_ROLLED(uint step = 0; step < DOWN; step++) {
        const uint j = forward ? step : DOWN - 1 - step;
        const scalar known =
            is_unit ? open[0] : multiply(open[0], posts->inverses[block * DOWN + j]);
        x[j] = known;
        FOR_UNROLLED(int i = 1; i < DOWN; i++) {
            const scalar entry = posts->block[j][(forward ? j + i : j + DOWN - i) % DOWN];
            open[i - 1] = minus_product(open[i], entry, known);
        }
    }
}
#endif

FUNCTION float sweep(Team *team, Factors *own, const scalar *inverses, scalar x[SLOTS][CARRIED],
                     const int first, const int triangle, const bool transposed)
{
    LOCAL Sweep *posts = (LOCAL Sweep *)own->panel;
    const bool forward = (triangle == UPPER) == transposed;
    BARRIER();
    EACH_SLOT(slot) {
        const int i = entry_number(team, slot);
        if (local_id(0) >= TEAM || i >= PADDED) continue;
        const bool holds = holds_entry(team, slot);
        EACH_CARRIED(k) posts->x[k][i] = holds ? x[slot][k] : from_real(0);
        posts->inverses[i] = holds ? inverses[slot] : from_real(0);
    }
    float peak = 0;
    FOR_ROLLED(int done = 0; done < HEIGHT; done++) {
        const int block = forward ? done : HEIGHT - 1 - done;
        FOR_UNROLLED(int r = 0; r < HEIGHT; r++)
            if (is(r, block)) post_block(own, posts, first, forward, transposed, r, &peak);
        BARRIER();
        solve_block(posts, first, forward, triangle == UNIT_LOWER, transposed ? DOWN : ACROSS,
                    block);
        BARRIER();
    }
    EACH_SLOT(slot) EACH_CARRIED(k) x[slot][k] = posts->x[k][nearest_entry(team, slot)];
    if (triangle != UPPER || !transposed) return 0;

    // In the place of the shares, since x may still be being read.
    LOCAL float *peaks = (LOCAL float *)own->panel + (CARRIED + 1) * PADDED * (sizeof(scalar) / 4);
    peaks[local_id(0)] = peak;
    BARRIER();
    FOR_UNROLLED(int i = 0; i < TEAMS; i++) peak = fmax(peak, peaks[i * TEAM + team->lane]);
    return peak;
}
#endif
