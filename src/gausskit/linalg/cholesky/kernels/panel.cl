// One band of a large Cholesky factor: its diagonal block, and the rows of U to the right of it.
//
// The rows of U are the adjoint of a panel below the block, which elimination.cl divides as it
// factors. So a band takes one launch: every group factors the block again, with its own EXTRA *
// SIDE columns, and stores them both as U and, mirrored, as L. The block's U goes to `diagonal`,
// since other groups may not have read it yet. Columns from `square` on are right-hand sides.
//
// Groups: (share of the columns, 1, matrix). `band` starts on the diagonal, and has `rows` <= N.
//
// Defines: N, SIDE and EXTRA.

#define TRANSPOSED 1

#include "../../kernels/status.cl"
#include "elimination.cl"

KERNEL factor_band(ARRAY(scalar, band), index_t pitch, index_t stride, index_t rows, index_t square,
                   index_t columns, ARRAY(scalar, diagonal), index_t diagonal_pitch,
                   index_t diagonal_stride, ARRAY(uint, flags))
{
    SHARED Board board;
    band += band_offset + group_id(2) * stride;
    diagonal += diagonal_offset + group_id(2) * diagonal_stride;
    Tile tile;
    take_place(&tile);
    // The tiles hold the transpose of U, and so factor the conjugate of the matrix.
    const index_t skipped = rows + group_id(0) * (EXTRA * SIDE) - N;
    EACH_ENTRY(r, c)
    {
        const int i = column_number(&tile, c), j = row_number(&tile, r);
        const index_t column = r < STAGES ? j : j + skipped;
        const bool exists = i < rows && (r < STAGES ? i <= j && j < rows : column < columns);
        tile.entries[r][c] = exists ? band[i * pitch + column] : from_real(i == j);
    }

    eliminate_all(&tile, &board);

    EACH_ENTRY(r, c)
    {
        const int i = column_number(&tile, c), j = row_number(&tile, r);
        const scalar entry = tile.entries[r][c];
        if (r < STAGES && group_id(0) == 0 && i <= j && j < rows)
            diagonal[i * diagonal_pitch + j] = entry;
        if (r >= STAGES && i < rows) {
            if (j + skipped < columns) band[i * pitch + j + skipped] = entry;
            if (j + skipped < square) band[(j + skipped) * pitch + i] = conjugate(entry);
        }
    }
    if (global_id(0) == 0 && isnan(board.roots[N - 1].value))
        flags[flags_offset + group_id(2)] |= NOT_POSITIVE;
}
