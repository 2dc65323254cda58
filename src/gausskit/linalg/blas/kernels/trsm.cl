// Row swaps and a triangular solve on a band of `rows` <= HEIGHT rows, in one pass over it.
//
// Columns outside [keep_from, keep_to) get the swaps in `pivots`. Columns in [solve_from, solve_to)
// are then divided by the lower or the upper triangle of `triangle`. This is true
// substitution: multiplying by an inverted block would lose accuracy on ill-conditioned matrices.
//
// A group takes COLUMNS columns. Its work-items form teams that hold STRIP rows each, one column
// per work-item. In turn each team solves its own small triangle, and the later teams subtract the
// result. An upper triangle is read backwards, which makes it a lower one.
//
// The swaps are not made one after another. Every row of the band is traced through them, backwards
// to find which row arrives there and forwards to find where it leaves to, and all move at once.
//
// Groups: (share of the columns, 1, matrix), of 2 * HEIGHT work-items. `x` starts at row `top`.
//
// Defines: HEIGHT.

#define COLUMNS 32
#define STRIP 16
#define HALF (STRIP / 2)

// The tables in `rows_of`, by a work-item's row.
#define ARRIVING 0
#define LEAVING_TO 1
#define OWN 2

// Both factors fit 32 bits, so the 64-bit offset takes one instruction.
#define AT(row) x[(u64)(uint)(row) * (uint)pitch]

FUNCTION void load_half_strip(scalar *values, const GLOBAL scalar *triangle, index_t pitch,
                              int rows, bool is_upper, int row, int first)
{
    scalar stored[HALF];
    const index_t start =
        is_upper ? (rows - 1 - row) * pitch + (rows - HALF - first) : row * pitch + first;
    LOAD_PACKETS(stored, GLOBAL, triangle + start, HALF);
    FOR_UNROLLED(int j = 0; j < HALF; j++) values[j] = is_upper ? stored[HALF - 1 - j] : stored[j];
}

KERNEL substitute(ARRAY(scalar, x), index_t pitch, index_t stride, index_t band, index_t columns,
                  ARRAY(const int, pivots), index_t pivot_stride, index_t top, index_t keep_from,
                  index_t keep_to, ARRAY(const scalar, triangle), index_t triangle_pitch,
                  index_t triangle_stride, index_t is_upper, index_t is_unit, index_t solve_from,
                  index_t solve_to)
{
    SHARED scalar strip[HEIGHT][STRIP] ALIGNED;
    SHARED scalar solved[STRIP][COLUMNS];
    SHARED int partner[HEIGHT] ALIGNED, rows_of[3][HEIGHT] ALIGNED;
    const int item = local_id(0), lane = item % COLUMNS, team = item / COLUMNS, rows = band;
    const index_t first = group_id(0) * COLUMNS, column = first + lane;
    x += x_offset + group_id(2) * stride + column;
    pivots += pivots_offset + group_id(2) * pivot_stride;
    triangle += triangle_offset + group_id(2) * triangle_stride;

    const bool group_swaps = first < keep_from || min(first + COLUMNS, columns) > keep_to;
    const bool group_solves = first + COLUMNS > solve_from && first < solve_to;
    const bool has_rows = column < columns && team * STRIP < rows;
    const bool swaps = has_rows && (column < keep_from || column >= keep_to);
    const bool solves = has_rows && column >= solve_from && column < solve_to;

    // Each pair of work-items fetches one row of the triangle's next strip, a step ahead.
    const int staged_row = item / 2, staged_column = item % 2 * HALF;
    scalar staged[HALF];
    if (group_solves && staged_row < rows)
        load_half_strip(staged, triangle, triangle_pitch, rows, is_upper, staged_row,
                        staged_column);

    if (group_swaps && item < rows) partner[item] = pivots[item] - (int)top;
    if (item < rows) rows_of[OWN][item] = is_upper ? rows - 1 - item : item;
    BARRIER();
    if (group_swaps && item % HEIGHT < rows) {
        const int forwards = item / HEIGHT;
        int at = item % HEIGHT;
        FOR_ROLLED(int done = 0; done < rows; done += STRIP)
            FOR_UNROLLED(int step = 0; step < STRIP; step++) {
                const int row = forwards ? done + step : rows - 1 - done - step;
                const int other = partner[row];
                at = at == row ? other : at == other ? row : at;
            }
        rows_of[forwards ? LEAVING_TO : ARRIVING][item % HEIGHT] = at;
    }
    BARRIER();

    scalar values[STRIP], leaving[STRIP];
    FOR_UNROLLED(int i = 0; i < STRIP; i++) values[i] = leaving[i] = from_real(0);
    if (swaps || solves) {
        const LOCAL int *sources = rows_of[swaps ? ARRIVING : OWN] + team * STRIP;
        FOR_UNROLLED(int i = 0; i < STRIP; i++) values[i] = AT(sources[i]);
    }
    if (swaps) {
        FOR_UNROLLED(int i = 0; i < STRIP; i++) leaving[i] = AT(team * STRIP + i);
    }
    GLOBAL_BARRIER();
    if (swaps) {
        int targets[STRIP];
        FOR_UNROLLED(int i = 0; i < STRIP; i++) targets[i] = rows_of[LEAVING_TO][team * STRIP + i];
        FOR_UNROLLED(int i = 0; i < STRIP; i++)
            if (targets[i] >= rows) AT(targets[i]) = leaving[i];
    }

    FOR_ROLLED(int done = 0; done < (group_solves ? rows : 0); done += STRIP) {
        if (staged_row >= done && staged_row < rows) {
            STORE_PACKETS(LOCAL, &strip[staged_row][staged_column], staged, HALF);
            const int diagonal = staged_row - done;
            if (!is_unit && diagonal / HALF == item % 2)
                strip[staged_row][diagonal] = reciprocal(strip[staged_row][diagonal]);
            if (diagonal >= STRIP)
                load_half_strip(staged, triangle, triangle_pitch, rows, is_upper, staged_row,
                                done + STRIP + staged_column);
        }
        BARRIER();
        if (solves && team * STRIP == done) {
            FOR_UNROLLED(int i = 0; i < STRIP; i++) {
                scalar factors[STRIP];
                LOAD_PACKETS(factors, LOCAL, strip[done + i], STRIP);
                FOR_UNROLLED(int j = 0; j < STRIP; j++)
                    if (j < i) values[i] = minus_product(values[i], factors[j], values[j]);
                if (!is_unit) values[i] = multiply(values[i], factors[i]);
            }
            FOR_UNROLLED(int i = 0; i < STRIP; i++) solved[i][lane] = values[i];
        }
        BARRIER();
        if (solves && team * STRIP > done) {
            scalar above[STRIP];
            FOR_UNROLLED(int j = 0; j < STRIP; j++) above[j] = solved[j][lane];
            FOR_UNROLLED(int i = 0; i < STRIP; i++) {
                scalar factors[STRIP];
                LOAD_PACKETS(factors, LOCAL, strip[team * STRIP + i], STRIP);
                // Summing apart from the running value rounds it once per strip, not once per term.
                scalar sum = from_real(0);
                FOR_UNROLLED(int j = 0; j < STRIP; j++)
                    sum = minus_product(sum, factors[j], above[j]);
                values[i] = add(values[i], sum);
            }
        }
        BARRIER();
    }

    if (swaps || solves) {
        FOR_UNROLLED(int i = 0; i < STRIP; i++) AT(rows_of[OWN][team * STRIP + i]) = values[i];
    }
}
