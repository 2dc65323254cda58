// Copy whole matrices between a stack of any strides and a packed selection from it:
// `whole[chosen[i]]` to or from `part[i]`. One work-item takes one element of the selection.
//
// Defines: ELEMENT, any type of the elements' size.

KERNEL gather(ARRAY(ELEMENT, part), ARRAY(ELEMENT, whole), index_t whole_matrix, index_t whole_row,
              index_t whole_column, ARRAY(const index_t, chosen), index_t count, index_t rows,
              index_t columns, index_t scatters)
{
    const index_t element = global_id(0), line = element / columns, matrix = line / rows;
    if (matrix >= count) return;
    whole += whole_offset + chosen[chosen_offset + matrix] * whole_matrix
             + (line - matrix * rows) * whole_row + (element - line * columns) * whole_column;
    if (scatters) *whole = part[part_offset + element];
    else part[part_offset + element] = *whole;
}
