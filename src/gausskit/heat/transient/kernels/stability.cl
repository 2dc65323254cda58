// The largest sum of a free cell's conductances over its capacity, which limits the step.
// Work-items share out the cells as reduction.cl does, and keep their coordinates by addition.
// grid.cl describes the defines, PER_CELL_C among them.

#include "grid.cl"
#include "../../problem/kernels/reduction.cl"

FUNCTION void coordinates(const Grid *grid, const index_t cell, coord *at)
{
    at[X] = cell % grid->size[X];
    at[Y] = cell / grid->size[X] % grid->size[Y];
    at[Z] = cell / grid->size[X] / grid->size[Y];
}

KERNEL fastest_rate(const index_t count, const Grid grid, ARRAY(const real, resistivity),
                    ARRAY(const real, inverse_capacity), ARRAY(key, found))
{
    SHARED key keys[GROUP_X];
    OPEN(resistivity), OPEN(inverse_capacity), OPEN(found);
    const Share share = share_of(count);
    coord at[3], stride[3];
    coordinates(&grid, share.first, at);
    coordinates(&grid, share.stride, stride);
    key fastest = 0;
    for (index_t cell = share.first; cell < share.end; cell += share.stride) {
        real rate = 0;
        FOR_UNROLLED(int face = 0; face < 6; face++)
            if (HAS_AXIS(face / 2))
                rate += face_conductance(&grid, resistivity, at, face / 2, face % 2);
        if (PER_CELL_C) rate *= inverse_capacity[offset_of(&grid, at[Z], at[Y], at[X])];
        if (is_free(&grid, Z, at[Z]) && is_free(&grid, Y, at[Y]) && is_free(&grid, X, at[X]))
            fastest = max(fastest, bits_of(fabs(rate)));

        FOR_UNROLLED(int axis = X; axis >= Z; axis--) {
            at[axis] += stride[axis];
            if (axis > Z && at[axis] >= grid.size[axis]) {
                at[axis] -= grid.size[axis];
                at[axis - 1]++;
            }
        }
    }
    REDUCE_GROUP(keys, fastest, max, found[group_id(0)]);
}
