// What the least-squares kernels share: their arguments, scaling and the verdict.
//
// Both take the rows of [A | b] ROWS at a time, and fold each block into a triangle [R | c] that
// starts as zero, by one Householder reflection for each column of A. What is left of b is its
// residual, whose norm stands in row N. Each column is scaled by a power of two, which follows its
// largest entry so far, so that no square overflows.
//
// A problem is one of a matrix's `parts` of `height` rows, with one of the `shares` of SIDES
// columns of b. If there are several parts, their triangles are stored one under another, in
// `triangles` and `x`: that is a shorter system with the same answer, and a level of a tree.
// Otherwise the problem is solved, and judged by the condition number of R with unit columns.
//
// Defines: N, the columns of A; SIDES; ROWS; and OPERATION, for job.cl.

#include "../../blas/batched/kernels/job.cl"

#define COLUMNS (N + SIDES)
#define EACH_ROW(i) FOR_UNROLLED(int i = 0; i < ROWS; i++)
#define WIDEST_EXPONENT (IS_DOUBLE ? 1022 : 126)
// A sum of squares of scaled entries that is too small to have all its digits, or to matter.
#define NEGLIGIBLE (REAL_TINY / REAL_EPSILON)

#define FIT_PARAMETERS                                                                             \
    ARRAY(const scalar, a), ARRAY(const scalar, b), ARRAY(scalar, triangles), ARRAY(scalar, x),    \
        ARRAY(real, residuals), ARRAY(int, rank), REPORT_PARAMETERS, index_t a_step,               \
        index_t a_down, index_t a_across, index_t b_step, index_t b_down, index_t b_across,        \
        index_t problems, index_t m, index_t sides, index_t parts, index_t height, index_t shares, \
        index_t tolerance

// clang-format off
#define FIT_ARGUMENTS                                                                          \
    {a + a_offset, b + b_offset, triangles + triangles_offset, x + x_offset,                   \
     residuals + residuals_offset, rank + rank_offset, REPORT_ARGUMENTS, a_step, a_down,       \
     a_across, b_step, b_down, b_across, problems, m, sides, parts, height, shares, tolerance}
// clang-format on

typedef struct {
    const GLOBAL scalar *a, *b;
    GLOBAL scalar *triangles, *x;
    GLOBAL real *residuals;
    GLOBAL int *rank;
    Report report;
    index_t a_step, a_down, a_across, b_step, b_down, b_across;
    index_t problems, m, sides, parts, height, shares;
    index_t tolerance;  // the rcond under which rank is lost, in epsilons
} Fits;

typedef struct {
    index_t number, matrix, part, first_side;
    int rows;
    bool wanted;  // Those beyond the last problem repeat it and store nothing.
} Piece;

FUNCTION Piece find_piece(const Fits *fits, index_t number)
{
    Piece piece;
    piece.wanted = number < fits->problems;
    piece.number = piece.matrix = piece.wanted ? number : fits->problems - 1;
    piece.part = piece.first_side = 0;
    if (fits->parts * fits->shares > 1) {
        const index_t whole = piece.number / fits->shares;
        piece.first_side = (piece.number - whole * fits->shares) * SIDES;
        piece.matrix = whole / fits->parts;
        piece.part = whole - piece.matrix * fits->parts;
    }
    const index_t left = fits->m - piece.part * fits->height;
    piece.rows = (int)(left < fits->height ? left : fits->height);
    return piece;
}

// A column beyond the last of b repeats it.
FUNCTION index_t side_of(const Fits *fits, const Piece *piece, int column)
{
    const index_t side = piece->first_side + column - N;
    return side < fits->sides ? side : fits->sides - 1;
}

FUNCTION bool stores(const Fits *fits, const Piece *piece, int column)
{
    const index_t side = piece->first_side + column - N;
    return piece->wanted && (column < N ? piece->first_side == 0 : side < fits->sides);
}

FUNCTION index_t down_of(const Fits *fits, int column)
{
    return column < N ? fits->a_down : fits->b_down;
}

FUNCTION const GLOBAL scalar *top_of(const Fits *fits, const Piece *piece, int column)
{
    const index_t skipped = piece->part * fits->height * down_of(fits, column);
    if (column < N)
        return fits->a + piece->matrix * fits->a_step + column * fits->a_across + skipped;
    const index_t side = side_of(fits, piece, column);
    return fits->b + piece->matrix * fits->b_step + side * fits->b_across + skipped;
}

FUNCTION void store_reduced(const Fits *fits, const Piece *piece, int i, int column, scalar value)
{
    const index_t row = (piece->matrix * fits->parts + piece->part) * (N + 1) + i;
    if (column < N) fits->triangles[row * N + column] = value;
    else fits->x[row * fits->sides + side_of(fits, piece, column)] = value;
}

FUNCTION GLOBAL scalar *answer_of(const Fits *fits, const Piece *piece, int i, int column)
{
    return fits->x + (piece->matrix * N + i) * fits->sides + side_of(fits, piece, column);
}

FUNCTION GLOBAL real *residual_of(const Fits *fits, const Piece *piece, int column)
{
    return fits->residuals + piece->matrix * fits->sides + side_of(fits, piece, column);
}

FUNCTION uint with_rank(const Fits *fits, uint flags, real estimate)
{
    return estimate >= fits->tolerance * REAL_EPSILON ? flags : flags | ZERO_PIVOT;
}

// With several shares the report has an entry for each, which `merge` joins.
FUNCTION void conclude(const Fits *fits, const Piece *piece, uint flags, real estimate)
{
    if (piece->first_side == 0) fits->rank[piece->matrix] = N;
    judge_matrix(&fits->report, piece->number, flags, estimate);
}

// A work-item for each matrix. The statuses that can occur are in the order of their gravity.
KERNEL merge(ARRAY(const signed char, statuses), ARRAY(const real, rconds), ARRAY(scalar, x),
             REPORT_PARAMETERS, index_t count, index_t shares, index_t sides)
{
    const Report report = REPORT_ARGUMENTS;
    const index_t matrix = global_id(0), first = matrix * shares;
    if (matrix >= count) return;
    OPEN(statuses);
    OPEN(rconds);
    OPEN(x);
    index_t worst = first;
    for (index_t share = first; share < first + shares; share++)
        if (statuses[share] > statuses[worst]) worst = share;
    deliver(&report, matrix, statuses[worst], rconds[worst]);
    if (statuses[worst] == NOT_FINITE)
        for (index_t i = 0; i < N * sides; i++) x[matrix * N * sides + i] = no_answer();
}
