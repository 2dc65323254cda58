// Fill a matrix with row - column, one work-item per element.
//
// Rows lie `pitch` elements apart, so that each starts on an aligned address. The grid is rounded
// up to whole groups and has a limited height, so a tall matrix takes several launches.

KERNEL fill_differences(ARRAY(int, matrix), index_t first_row, index_t rows, index_t columns,
                        index_t pitch)
{
    OPEN(matrix);
    const index_t column = global_id(0), row = first_row + global_id(1);
    if (row < rows && column < columns) matrix[row * pitch + column] = (int)(row - column);
}
