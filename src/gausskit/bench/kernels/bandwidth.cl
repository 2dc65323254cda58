// Fill, copy and check a matrix of 32-bit words whose rows lie `pitch` words apart.
//
// Axis 1 of the grid is the row. On a GPU a work-item moves 16 bytes of it; on a CPU one word, which
// lets the compiler turn neighbouring work-items into vectors. Word (row, column) holds
// seed + row * columns + column, so that one in the wrong place, or from an earlier seed, shows.
//
// Defines: WORDS, how many a work-item moves (4 or 1).

#if WORDS == 4
typedef uint4 words;
#define COLUMN (4 * global_id(0))
FUNCTION words count_from(uint first)
{
    words w;
    w.x = first;
    w.y = first + 1;
    w.z = first + 2;
    w.w = first + 3;
    return w;
}
#else
typedef uint words;
#define COLUMN ((index_t)get_global_id(0))
FUNCTION words count_from(uint first) { return first; }
#endif

KERNEL fill(ARRAY(uint, target), index_t columns, index_t pitch, uint seed)
{
    OPEN(target);
    const index_t row = group_id(1), column = COLUMN;
    // Indexed by vectors: from the address of a word, NVIDIA's compiler makes four stores.
    if (column < columns)
        ((GLOBAL words *)target)[(row * pitch + column) / WORDS] =
            count_from(seed + (uint)(row * columns + column));
}

KERNEL copy(ARRAY(uint, target), ARRAY(const uint, origin), index_t columns, index_t pitch)
{
    OPEN(target);
    OPEN(origin);
    const index_t column = COLUMN, at = group_id(1) * pitch + column;
    if (column < columns) *(GLOBAL words *)(target + at) = *(GLOBAL const words *)(origin + at);
}

KERNEL find_wrong(ARRAY(uint, wrong), ARRAY(const uint, matrix), index_t columns, index_t pitch,
                  uint seed)
{
    OPEN(wrong);
    OPEN(matrix);
    const index_t row = group_id(1), first = COLUMN;
    for (index_t column = first; column < first + WORDS && column < columns; column++)
        if (matrix[row * pitch + column] != seed + (uint)(row * columns + column))
            atomic_or(wrong, 1u);
}
