// Least squares on a GPU, by the method of fits.cl, for a problem that is one block: a team holds it
// in registers, with row i in lane i % TEAM.
//
// Under a triangle of zeros, a reflection's vector is (norm, column), and it takes from each later
// column its projection on that one. So the arithmetic is that of modified Gram-Schmidt (Bjorck and
// Paige, 1992), with one sum across the team for each pair of columns. R is kept as its diagonal
// times a unit triangle U, whose rows are spread over the team too. The same column operations turn
// the identity into inv(U), which serves only the verdict.
//
// Defines: TEAM, SHUFFLES and RESIDENT, for team.cl; N, ROWS, SIDES and IS_WIDE, for fits.cl.

#define LONGEST_MESSAGE 1
#define VOTERS TEAM

#include "fits.cl"

#include "../../blas/batched/kernels/team.cl"
#include "../../kernels/reciprocal.cl"

#define EACH_COLUMN(c) FOR_UNROLLED(int c = 0; c < N; c++)
#define OWNS(team, c) is((c) % TEAM, (team)->lane)
// The slots that can hold a row on or above that of column c's diagonal.
#define EACH_SLOT_TO(slot, c) EACH_BETWEEN(slot, 0, (c) / TEAM + 1, SLOTS)

// Joins values[from] to values[N - 1] across the team. The shuffles of one round overlap.
#if SHUFFLES
#define JOIN_ACROSS(team, values, from, join, shuffle, one_by_one) \
    FOR_UNROLLED(int distance = TEAM / 2; distance; distance /= 2) \
        EACH_BETWEEN(c_, from, N, N)                               \
    values[c_] = join(values[c_], shuffle(values[c_], ((team)->first + (team)->lane) ^ distance))
#else
#define JOIN_ACROSS(team, values, from, join, shuffle, one_by_one) \
    EACH_BETWEEN(c_, from, N, N) values[c_] = one_by_one(team, values[c_])
#endif

typedef struct {
    scalar vectors[ROWS][N], upper[SLOTS][N];
    real gains[N];  // the reciprocals of the vectors' squares
    int exponents[SLOTS];
} Factors;

FUNCTION scalar team_total(Team *team, scalar z)
{
#if IS_COMPLEX
    const real re = team_sum(team, z.x);
    return make_scalar(re, team_sum(team, z.y));
#else
    return team_sum(team, z);
#endif
}

FUNCTION void load_matrix(const Fits *fits, const Piece *piece, const Team *team,
                          scalar rows[ROWS][N])
{
    const GLOBAL scalar *a = fits->a + piece->matrix * fits->a_step + team->lane * fits->a_down;
    const index_t down = TEAM * fits->a_down, across = fits->a_across;
    const bool is_aligned = ((size_t)a | down * sizeof(scalar)) % sizeof(packet) == 0;
    EACH_ROW(i)
        EACH_COLUMN(c) rows[i][c] = from_real(0);
    if (across == 1 && (N % PACKET || is_aligned)) {
        EACH_ROW(i) {
            if (entry_number(team, i) >= piece->rows) continue;
#if N % PACKET
            EACH_COLUMN(c) rows[i][c] = a[i * down + c];
#else
            LOAD_PACKETS(rows[i], GLOBAL, a + i * down, N);
#endif
        }
    } else {
        EACH_ROW(i)
            if (entry_number(team, i) < piece->rows)
                EACH_COLUMN(c) rows[i][c] = a[i * down + c * across];
    }
}

// Returns the flags.
FUNCTION uint scale_columns(Team *team, Factors *f)
{
    uint peaks[N], own[SLOTS] = {0}, flags = 0;
    EACH_COLUMN(c) {
        peaks[c] = 0;
        EACH_ROW(i) peaks[c] = max(peaks[c], peak_of(f->vectors[i][c]));
    }
    JOIN_ACROSS(team, peaks, 0, max, lane_bits, team_max);
    EACH_COLUMN(c) {
        const real factor = power_of_two(-exponent_of(peaks[c]));
        EACH_ROW(i)
            f->vectors[i][c] =
                scale(IS_WIDE ? conjugate(f->vectors[i][c]) : f->vectors[i][c], factor);
        if (OWNS(team, c)) own[c / TEAM] = peaks[c];
    }
    EACH_SLOT(slot) {
        f->exponents[slot] = exponent_of(own[slot]);
        flags |= flags_of(own[slot]);
    }
    return flags;
}

// Of a strict upper triangle, the column sums of its sizes or squares, with a weight for each row.
FUNCTION void sum_columns(Team *team, real *own, scalar (*triangle)[N], const real *weights,
                          const bool squared)
{
    real sums[N];
    EACH_COLUMN(c) {
        sums[c] = 0;
        EACH_SLOT_TO(slot, c)
        {
            const real square = plus_square(0, triangle[slot][c]);
            const real size = squared      ? square
                              : IS_COMPLEX ? sqrt(square)
                                           : rough_magnitude(triangle[slot][c]);
            sums[c] = fma(size, weights[slot], sums[c]);
        }
    }
    JOIN_ACROSS(team, sums, 1, SUM, lane_real, team_sum);
    EACH_SLOT(slot) own[slot] = weights[slot];
    EACH_BETWEEN(c, 1, N, N)
        if (OWNS(team, c)) own[c / TEAM] += sums[c];
}

// Returns rcond.
FUNCTION real factor(Team *team, Factors *f)
{
    scalar inverse[SLOTS][N];
    real squares[SLOTS];
    EACH_SLOT(slot) {
        squares[slot] = 1;
        EACH_COLUMN(c) f->upper[slot][c] = inverse[slot][c] = from_real(0);
    }
    EACH_COLUMN(j) {
        scalar dots[N];
        EACH_BETWEEN(c, j, N, N) {
            dots[c] = from_real(0);
            EACH_ROW(i) dots[c] = plus_inner(dots[c], f->vectors[i][j], f->vectors[i][c]);
        }
        JOIN_ACROSS(team, dots, j, add, lane_scalar, team_total);
        const real square = real_part(dots[j]);
        f->gains[j] = square >= NEGLIGIBLE ? real_part(fast_inverse(from_real(square), true)) : 0;
        if (OWNS(team, j)) squares[j / TEAM] = square;
        const scalar last = OWNS(team, j) ? from_real(1) : inverse[j / TEAM][j];
        EACH_BETWEEN(c, j + 1, N, N) {
            const scalar amount = scale(dots[c], f->gains[j]);
            EACH_ROW(i)
                f->vectors[i][c] = minus_product(f->vectors[i][c], f->vectors[i][j], amount);
            if (OWNS(team, j)) f->upper[j / TEAM][c] = amount;
            EACH_SLOT_TO(slot, j)
            inverse[slot][c] =
                minus_product(inverse[slot][c], slot == j / TEAM ? last : inverse[slot][j], amount);
        }
    }

    real diagonal[SLOTS], lengths[SLOTS], sums[SLOTS], inverse_sums[SLOTS], norm = 0,
                                                                            inverse_norm = 0;
    sum_columns(team, lengths, f->upper, squares, true);
    EACH_SLOT(slot) diagonal[slot] = sqrt(squares[slot]), lengths[slot] = sqrt(lengths[slot]);
    sum_columns(team, sums, f->upper, diagonal, false);
    sum_columns(team, inverse_sums, inverse, lengths, false);
    EACH_SLOT(slot) {
        norm = LARGER(norm, sums[slot] / lengths[slot]);
        inverse_norm = LARGER(inverse_norm, inverse_sums[slot] / diagonal[slot]);
    }
    norm = team_largest(team, norm);
    return 1 / (norm * team_largest(team, inverse_norm));
}

#if IS_WIDE
#define SIDE_SLOTS SLOTS
#define ANSWER_SLOTS ROWS
#else
#define SIDE_SLOTS ROWS
#define ANSWER_SLOTS SLOTS
#endif

FUNCTION void load_side(const Fits *fits, const Piece *piece, const Team *team, int column,
                        scalar *b)
{
    const GLOBAL scalar *top = top_of(fits, piece, column) + team->lane * fits->b_down;
    FOR_UNROLLED(int i = 0; i < SIDE_SLOTS; i++)
        b[i] = entry_number(team, i) < (IS_WIDE ? N : piece->rows) ? top[i * TEAM * fits->b_down]
                                                                   : from_real(0);
}

FUNCTION scalar lane_dot(const Factors *f, const int j, const scalar *column)
{
    scalar dot = from_real(0);
    EACH_ROW(i) dot = plus_inner(dot, f->vectors[i][j], column[i]);
    return dot;
}

// Each returns this lane's flags.
#if IS_WIDE

FUNCTION uint solve(Team *team, const Factors *f, scalar *b, scalar *x, real *residual)
{
    uint flags = 0, range = 0;
    EACH_SLOT(slot) {
        flags |= is_finite(b[slot]) ? 0 : BAD_INPUT;
        range |= range_of_side(b[slot]);
        b[slot] = scale(b[slot], power_of_two(-f->exponents[slot]));
    }
    EACH_BETWEEN(c, 1, N, N) {
        scalar known = from_real(0);
        EACH_SLOT_TO(slot, c) known = plus_inner(known, f->upper[slot][c], b[slot]);
        known = team_total(team, known);
        if (OWNS(team, c)) b[c / TEAM] = subtract(b[c / TEAM], known);
    }
    EACH_ROW(i) x[i] = from_real(0);
    FOR_UNROLLED(int j = N - 1; j >= 0; j--) {
        const scalar excess =
            subtract(lane_dot(f, j, x), OWNS(team, j) ? b[j / TEAM] : from_real(0));
        const scalar amount = scale(team_total(team, excess), f->gains[j]);
        EACH_ROW(i) x[i] = minus_product(x[i], f->vectors[i][j], amount);
    }
    EACH_ROW(i) {
        flags |= is_finite(x[i]) ? 0 : OUT_OF_RANGE;
        range |= range_of_answer(x[i]);
    }
    *residual = 0;
    return flags | underflow_in(team_union(team, range));
}

#else

FUNCTION uint solve(Team *team, const Factors *f, scalar *b, scalar *x, real *residual)
{
    uint peak = 0;
    EACH_ROW(i) peak = max(peak, peak_of(b[i]));
    peak = team_max(team, peak);
    const int exponent = exponent_of(peak);
    EACH_ROW(i) b[i] = scale(b[i], power_of_two(-exponent));
    EACH_SLOT(slot) x[slot] = from_real(0);
    EACH_COLUMN(j) {
        const scalar amount = scale(team_total(team, lane_dot(f, j, b)), f->gains[j]);
        EACH_ROW(i) b[i] = minus_product(b[i], f->vectors[i][j], amount);
        if (OWNS(team, j)) x[j / TEAM] = amount;
    }
    real left = 0;
    EACH_ROW(i) left = plus_square(left, b[i]);
    *residual = team_sum(team, left) * power_of_two(exponent) * power_of_two(exponent);
    FOR_UNROLLED(int j = N - 1; j > 0; j--) {
        scalar known[PACKET] = {x[j / TEAM]};
        team_broadcast(team, known, 1, j % TEAM);
        EACH_SLOT_TO(slot, j) x[slot] = minus_product(x[slot], f->upper[slot][j], known[0]);
    }
    uint flags = flags_of(peak);
    EACH_SLOT(slot) {
        const scalar scaled = x[slot];
        x[slot] = shifted(scaled, exponent - f->exponents[slot]);
        flags |= flags_of_answer(scaled, x[slot]);
    }
    return flags;
}

#endif

TEAM_KERNEL by_rows(FIT_PARAMETERS)
{
    SHARED scalar mailboxes[MAILBOXES] ALIGNED;
    const Fits fits = FIT_ARGUMENTS;
    Team team = join_team(mailboxes);
    const Piece piece = find_piece(&fits, group_id(0) * TEAMS + local_id(0) / TEAM);
    const int end = N + (SIDES > 1 && sides < SIDES ? (int)sides : SIDES),
              unknowns = IS_WIDE ? piece.rows : N;
    Factors factors;
    scalar side[SIDE_SLOTS], answer[ANSWER_SLOTS];
    load_matrix(&fits, &piece, &team, factors.vectors);
    load_side(&fits, &piece, &team, N, side);
    uint flags = scale_columns(&team, &factors);
    const real estimate = factor(&team, &factors);

    FOR_ROLLED(int column = N; column < end; column++) {
        real residual;
        if (column > N) load_side(&fits, &piece, &team, column, side);
        flags |= solve(&team, &factors, side, answer, &residual);
        if (stores(&fits, &piece, column)) {
            FOR_UNROLLED(int i = 0; i < ANSWER_SLOTS; i++)
                if (entry_number(&team, i) < unknowns)
                    *answer_of(&fits, &piece, entry_number(&team, i), column) = answer[i];
            if (team.lane == 0) *residual_of(&fits, &piece, column) = residual;
        }
    }
    flags = with_rank(team_union(&team, flags), estimate, tolerance);
    if (flags & NO_ANSWER)
        FOR_ROLLED(int column = N; column < end && stores(&fits, &piece, column); column++)
            FOR_ROLLED(int i = team.lane; i < unknowns; i += TEAM)
                *answer_of(&fits, &piece, i, column) = no_answer();
    if (piece.wanted && team.lane == 0) conclude(&fits, &piece, flags, estimate);
}
