// What the kernels for least squares on chip share: their method, arguments and verdict.
//
// They take the rows of [A | b] a block at a time, and fold each block into a triangle [R | c] that
// starts as zero, by one Householder reflection for each column of A. What is left of b is its
// residual, whose norm stands in row N.
//
// A problem is one of a matrix's `parts` of `height` rows, with one of the `shares` of SIDES
// columns of b. If there are several parts, their triangles are stored one under another, in
// `triangles` and `x`: that is a shorter system with the same answer, and a level of a tree.
// Otherwise the problem is solved, and judged by the condition number of R with unit columns.
//
// A wide matrix arrives transposed, so that it too is m x N, and is one block. The answer of least
// norm is inv(R') b, with the reflections applied to it from the last to the first.
//
// Defines: N; SIDES; ROWS, of a block in one work-item; IS_WIDE; and OPERATION, for job.cl.

#include "../../blas/batched/kernels/job.cl"
#include "scaling.cl"

#define COLUMNS (IS_WIDE ? N : N + SIDES)
#define EACH_ROW(i) FOR_UNROLLED(int i = 0; i < ROWS; i++)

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
    index_t problems, m, sides, parts, height, shares, tolerance;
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
    const index_t row = piece->matrix * (IS_WIDE ? fits->m : N) + i;
    return fits->x + row * fits->sides + side_of(fits, piece, column);
}

FUNCTION GLOBAL real *residual_of(const Fits *fits, const Piece *piece, int column)
{
    return fits->residuals + piece->matrix * fits->sides + side_of(fits, piece, column);
}

// With several shares the report has an entry for each, which merge.cl joins.
FUNCTION void conclude(const Fits *fits, const Piece *piece, uint flags, real estimate)
{
    if (piece->first_side == 0) fits->rank[piece->matrix] = N;
    judge_matrix(&fits->report, piece->number, flags, estimate);
}
