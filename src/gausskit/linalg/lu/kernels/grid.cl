// Matrices too large for rows.cl: one group holds one matrix in its registers.
//
// The work-items form a grid of DOWN by ACROSS <= DOWN, over which the matrix is dealt cyclically both ways,
// so each holds a tile of HEIGHT by WIDTH entries. An inverse is Gauss-Jordan elimination in place,
// and everything else is LU. A step has two barriers: the owners of the pivot column publish it with
// their best keys (pivoting.cl), and then the owners of the pivot row publish that. Only the pivot
// column is brought up to date first; the rest of the last step's update hides the wait for the
// pivot. The rows of the factors are then put in order, for the sweeps of blocks.cl.
//
// Defines: OPERATION, N, SHUFFLES, COLUMNS, ADJOINT and the rest of team.cl's and conclude.cl's; ACROSS.

// Vectors belong to a team. With shuffles each warp is one, and only the first one's work counts.
#define TEAM (SHUFFLES ? 32 : GROUP_X)
#define LONGEST_MESSAGE (COLUMNS + 1)

#include "../../blas/batched/kernels/job.cl"
#include "../../blas/batched/kernels/team.cl"
#include "pivoting.cl"

#define DOWN (GROUP_X / ACROSS)
#define HEIGHT CEILING(N, DOWN)
#define WIDTH CEILING(N, ACROSS)
#define EACH_ROW(r) FOR_UNROLLED(int r = 0; r < HEIGHT; r++)
#define EACH_COLUMN(c) FOR_UNROLLED(int c = 0; c < WIDTH; c++)

// A work-item's part of a line, in an odd number of packets to spread parts over the banks.
#define PART(count) ((CEILING(count, PACKET) | 1) * PACKET)
#define PITCH (N | 1)
// If the tiles have two columns to spare, one side and the probe ride in them through the
// elimination, which saves the sweep with L.
#define SIDES_RIDE (OPERATION == SOLVE && COLUMNS == 1 && N + 2 <= WIDTH * ACROSS)
// LU has finished with the columns to the left of a stage.
#define FIRST_OPEN(stage) (OPERATION == INVERT ? 0 : (stage))

typedef struct {
    scalar row[ACROSS][PART(WIDTH)] ALIGNED;
    scalar column[DOWN][PART(HEIGHT)] ALIGNED;
    uint keys[DOWN];
    Divisor divisor;
    scalar pivots[N];
    scalar sides[2][SIDES_RIDE ? N : 1];
    unsigned char order[N];  // the row that was the pivot row of each step
    unsigned char step[N];   // the step at which each row was
} Board;

typedef struct {
    scalar tile[HEIGHT][WIDTH];
    int down, across;
    LOCAL Board *board;
    LOCAL scalar *panel;
    int source[SLOTS];
    scalar diagonal[SLOTS];
} Factors;

FUNCTION int row_number(const Factors *own, int r) { return r * DOWN + own->down; }
FUNCTION int column_number(const Factors *own, int c) { return c * ACROSS + own->across; }

FUNCTION bool has_row(const Factors *own, int r)
{
    return (r + 1) * DOWN <= N || row_number(own, r) < N;
}

FUNCTION bool has_column(const Factors *own, int c)
{
    return (c + 1) * ACROSS <= N || column_number(own, c) < N;
}

FUNCTION int step_of_row(const Factors *own, int r)
{
    return own->board->step[min(row_number(own, r), N - 1)];
}

FUNCTION scalar tile_entry(const Factors *own, const int r, const int c) { return own->tile[r][c]; }

FUNCTION scalar ridden_entry(const Factors *own, int c, int i) { return own->board->sides[c][i]; }

#define ORDER_OF(own) (own)->board->order

#include "conclude.cl"

FUNCTION void read_tile(const Job *job, Problem problem, Factors *own)
{
    const GLOBAL scalar *corner = job->a + problem.matrix * job->a_step + own->down * job->a_down
                                  + own->across * job->a_across;
    EACH_ROW(r)
        EACH_COLUMN(c)
            own->tile[r][c] = has_row(own, r) && has_column(own, c)
                                  ? corner[r * DOWN * job->a_down + c * ACROSS * job->a_across]
                                  : from_real(0);
}

FUNCTION real tile_norm(Team *team, const Factors *own)
{
    LOCAL real *sums = (LOCAL real *)own->panel;
    EACH_COLUMN(c) {
        real sum = 0;
        EACH_ROW(r)
            if (has_row(own, r)) sum = plus_weight(sum, own->tile[r][c]);
        if (has_column(own, c)) sums[own->down * N + column_number(own, c)] = sum;
    }
    BARRIER();
    real largest = 0;
    EACH_SLOT(slot) {
        real sum = 0;
        FOR_UNROLLED(int down = 0; down < DOWN; down++)
            sum += sums[down * N + nearest_entry(team, slot)];
        largest = LARGER(largest, sum);
    }
    BARRIER();
    return team_largest(team, largest);
}

FUNCTION void mount_sides(const Job *job, Problem problem, Factors *own, real norm)
{
    const int side = column_number(own, WIDTH - 1) - N;
    const GLOBAL scalar *b = job->b + problem.matrix * job->b_step;
    EACH_ROW(r) {
        if (!has_row(own, r)) continue;
        const int i = row_number(own, r);
        if (side == 0) own->tile[r][WIDTH - 1] = b[i * job->b_down];
        if (side == 1) own->tile[r][WIDTH - 1] = from_real(sqrt(norm) * probe_entry(i));
    }
}

FUNCTION uint best_key(const LOCAL Board *board)
{
#if SHUFFLES
    return lane_max(board->keys[(uint)local_id(0) % DOWN]);
#else
    uint key = 0;
    FOR_UNROLLED(int down = 0; down < DOWN; down++) key = max(key, board->keys[down]);
    return key;
#endif
}

// The update that a step leaves for the next one to finish.
typedef struct {
    scalar multipliers[ROUND_UP(HEIGHT, PACKET)];
    scalar row[ROUND_UP(WIDTH, PACKET)];
} Update;

FUNCTION void update_column(Factors *own, const Update *update, const int c)
{
    EACH_ROW(r)
        own->tile[r][c] = minus_product(own->tile[r][c], update->multipliers[r], update->row[c]);
}

FUNCTION void publish_column(Factors *own, const uint *tags, const int c)
{
    uint key = 0;
    EACH_ROW(r) {
        const scalar entry = own->tile[r][c];
        key = max(key, pivot_key(entry, tags[r]));
        // LU leaves retired rows alone, with a zero on the board. An inverse grows in the pivot
        // column's place, starting from a column of the identity.
        if (OPERATION == INVERT || tags[r] != RETIRED) own->board->column[own->down][r] = entry;
        if (OPERATION == INVERT) own->tile[r][c] = from_real(0);
    }
    own->board->keys[own->down] = key;
}

FUNCTION void publish_row(Factors *own, const int r, const int stage, bool owns_column)
{
    if (OPERATION == INVERT) own->tile[r][stage] = add(own->tile[r][stage], from_real(owns_column));
    scalar row[ROUND_UP(WIDTH, PACKET)] = {0};
    EACH_COLUMN(c) row[c] = own->tile[r][c];
    EACH_BETWEEN(i, FIRST_OPEN(stage) / PACKET, WIDTH, CEILING(WIDTH, PACKET))
        ((LOCAL packet *)own->board->row[own->across])[i] = pack(row + i * PACKET);
}

// Step k, whose column is column `stage` of its owners' tiles.
FUNCTION void eliminate(Factors *own, uint *tags, Update *update, const int stage, int k)
{
    LOCAL Board *board = own->board;
    LOCAL packet *row_part = (LOCAL packet *)board->row[own->across];
    const bool owns_column = column_number(own, stage) == k;
    const int first = FIRST_OPEN(stage);

    if (OPERATION != INVERT && column_number(own, stage) < k) update->row[stage] = from_real(0);
    update_column(own, update, stage);
    if (owns_column) publish_column(own, tags, stage);
    BARRIER();

    const uint chosen = row_of_key(best_key(board));
    LOCAL scalar *pivot = &board->column[chosen % DOWN][chosen / DOWN];
    EACH_BETWEEN(c, first, WIDTH, WIDTH)
        if (c != stage) update_column(own, update, c);
    LOAD_PACKETS(update->multipliers, LOCAL, board->column[own->down], ROUND_UP(HEIGHT, PACKET));

    // The pivot is inverted in another warp than those that publish its row.
    const bool inverts = (own->down ^ 4) == chosen % DOWN && own->across == 0;
    if (own->down == chosen % DOWN) {
        // By pairs, or the compiler would issue every row's stores and mask all but one.
        FOR_UNROLLED(int pair = 0; pair < CEILING(HEIGHT, 2); pair++)
            if (is(pair, chosen / DOWN / 2))
                EACH_BETWEEN(r, 2 * pair, 2 * pair + 2, HEIGHT)
                    if (is(r, chosen / DOWN)) {
                        tags[r] = RETIRED;
                        update->multipliers[r] = from_real(0);
                        publish_row(own, r, stage, owns_column);
                    }
    } else if (inverts) {
        const scalar value = *pivot;
        board->pivots[k] = value;
        board->order[k] = chosen;
        board->step[chosen] = k;
        board->divisor = divisor_of(value);
    }
    BARRIER();

    const Divisor divisor = board->divisor;
    EACH_BETWEEN(i, first / PACKET, WIDTH, CEILING(WIDTH, PACKET))
        unpack(update->row + i * PACKET, row_part[i]);
    EACH_ROW(r) update->multipliers[r] = divided(update->multipliers[r], divisor);
    if (OPERATION != INVERT && inverts) *pivot = from_real(0);
}

FUNCTION void eliminate_all(Factors *own)
{
    uint tags[HEIGHT];
    EACH_ROW(r) tags[r] = has_row(own, r) ? row_tag(row_number(own, r)) : RETIRED;
    if (OPERATION != INVERT && own->across == 0 && !has_row(own, HEIGHT - 1))
        own->board->column[own->down][HEIGHT - 1] = from_real(0);
    Update update;
    EACH_ROW(r) update.multipliers[r] = from_real(0);
    EACH_COLUMN(c) update.row[c] = from_real(0);
    EACH_COLUMN(stage)
        FOR_ROLLED(int k = stage * ACROSS; k < min((stage + 1) * ACROSS, N); k++)
            eliminate(own, tags, &update, stage, k);
    if (OPERATION == INVERT)
        EACH_COLUMN(c) update_column(own, &update, c);
}

// The steps leave the rows where they were, and the columns of L undivided by their pivots.
FUNCTION void finish_factors(Factors *own)
{
    LOCAL scalar *line = own->panel + own->across * PITCH;
    int steps[HEIGHT];
    EACH_ROW(r) steps[r] = step_of_row(own, r);
    const uint side = column_number(own, WIDTH - 1) - N;
    if (SIDES_RIDE && side < 2)
        EACH_ROW(r) {
            if (has_row(own, r)) own->board->sides[side][steps[r]] = own->tile[r][WIDTH - 1];
            own->tile[r][WIDTH - 1] = from_real(0);
        }
    EACH_COLUMN(c) {
        const Divisor divisor = divisor_of(own->board->pivots[min(column_number(own, c), N - 1)]);
        EACH_ROW(r)
            if (has_row(own, r)) line[steps[r]] = own->tile[r][c];
        BARRIER();
        EACH_ROW(r) {
            const scalar entry = has_row(own, r) ? line[row_number(own, r)] : from_real(0);
            const bool is_lower =
                r * DOWN >= (c + 1) * ACROSS
                || ((r + 1) * DOWN > c * ACROSS && row_number(own, r) > column_number(own, c));
            own->tile[r][c] = is_lower ? divided(entry, divisor) : entry;
        }
        BARRIER();
    }
}

FUNCTION void store_factors(const Job *job, Problem problem, const Team *team, const Factors *own)
{
    GLOBAL scalar *out = job->out + problem.matrix * (N * N);
    EACH_ROW(r)
        EACH_COLUMN(c)
            if (has_row(own, r) && has_column(own, c))
                out[row_number(own, r) * N + column_number(own, c)] = own->tile[r][c];
    EACH_SLOT(slot)
        if (problem.wanted && holds_entry(team, slot))
            job->order[problem.matrix * N + entry_number(team, slot)] = own->source[slot];
}

// The pivot row of step i holds row i of the inverse times its pivot, and its entry k belongs in
// column order[k]. Rows are put in order in the panel, so that the stores are coalesced.
FUNCTION void finish_inverse(const Job *job, Problem problem, Team *team, Factors *own, real norm)
{
    LOCAL Board *board = own->board;
    EACH_ROW(r) {
        const scalar inverse = inverse_of(board->pivots[step_of_row(own, r)]);
        EACH_COLUMN(c) own->tile[r][c] = multiply(own->tile[r][c], inverse);
    }
    uint flags = isfinite(norm) ? 0 : BAD_INPUT;
    EACH_SLOT(slot) flags |= jordan_flags(board->pivots[nearest_entry(team, slot)], norm);
    flags = with_overflow(team_union(team, flags));
    const real inverse_norm = tile_norm(team, own);
    if (local_id(0) == 0) report(job, problem.number, flags, norm * inverse_norm);

    LOCAL scalar *line = own->panel + own->down * PITCH;
    EACH_ROW(r) {
        EACH_COLUMN(c)
            if (has_column(own, c)) line[board->order[column_number(own, c)]] = own->tile[r][c];
        BARRIER();
        GLOBAL scalar *out = job->out + (problem.matrix * N + step_of_row(own, r)) * N;
        EACH_COLUMN(c) {
            const int j = column_number(own, c);
            if (has_row(own, r) && has_column(own, c))
                out[j] = flags & NO_ANSWER ? no_answer() : line[j];
        }
        BARRIER();
    }
}

TEAM_KERNEL by_grid(JOB_PARAMETERS)
{
    SHARED Board board;
    SHARED scalar panel[DOWN * PITCH > SWEEP_SCALARS ? DOWN * PITCH : SWEEP_SCALARS];
    SHARED scalar mailboxes[MAILBOXES] ALIGNED;

    const Job job = JOB_ARGUMENTS;
    Problem problem = find_problem(&job, group_id(0));
    problem.wanted = local_id(0) < TEAM;
    Team team = join_team(mailboxes);
    send_for_sides(&job, problem, &team);
    Factors own;
    // A warp is 4 by 8, and lanes pair up both ways: paired lanes read local memory twice as fast.
    const uint item = local_id(0), warp = item / 32;
    own.down = warp % (DOWN / 4) * 4 + (item >> 3 & 2) + (item & 1);
    own.across = warp / (DOWN / 4) * 8 + (item >> 1 & 7);
    own.board = &board;
    own.panel = panel;
    read_tile(&job, problem, &own);

#if OPERATION == SUBSTITUTE
    EACH_SLOT(slot) {
        const int i = nearest_entry(&team, slot);
        own.source[slot] = job.order[problem.matrix * N + i];
        own.diagonal[slot] = job.a[problem.matrix * job.a_step + i * (job.a_down + job.a_across)];
    }
    conclude(&job, problem, &team, &own, 0);
#else
    const real norm = tile_norm(&team, &own);
    if (SIDES_RIDE) mount_sides(&job, problem, &own, norm);
    eliminate_all(&own);
#if OPERATION == INVERT
    finish_inverse(&job, problem, &team, &own, norm);
#else
    finish_factors(&own);
    EACH_SLOT(slot) {
        own.source[slot] = board.order[nearest_entry(&team, slot)];
        own.diagonal[slot] = board.pivots[nearest_entry(&team, slot)];
    }
    if (STORES_FACTORS) store_factors(&job, problem, &team, &own);
    conclude(&job, problem, &team, &own, norm);
#endif
#endif
}
