// Up to DEPTH steps of a grid so small that one work-group holds all of it.
//
// The field lives twice in local memory, without padding; steps read one copy and write the other.
// After each copy come six ghosts, one per face. Work-item t takes cells t, t + THREADS, ... and
// keeps their temperatures, materials and neighbours' places in registers, so that faces of any
// kind cost nothing inside the time loop. CAPACITY, a multiple of THREADS, is at least the number
// of cells; the surplus repeats the last cell.
// grid.cl describes NDIM, FLUX_AXES, HAS_SOURCE, PER_CELL_C and PER_CELL_S.

#include "grid.cl"

#define THREADS GROUP_X
#define CELLS (CAPACITY / THREADS)
#define COPY (CAPACITY + 6)
// A step of few cells is so short that the loop's own branch counts.
#if NVIDIA_ARCH && CELLS * NDIM <= 8
#define FOR_PAIRS _Pragma("unroll 4") for
#else
#define FOR_PAIRS FOR_ROLLED
#endif

typedef struct {
    real u, gain, source, g[3][2];
    real threshold;       // infinite if the cell is not in the rows that are watched
    int neighbour[3][2];  // in bytes from the start of a copy
} Cell;

// One step. Returns whether one of the work-item's cells moved.
FUNCTION bool take_step(Cell *cells, LOCAL const real *old, LOCAL real *updated)
{
    BARRIER();
    real flow[CELLS];
    FOR_UNROLLED(int c = 0; c < CELLS; c++) {
        const Cell *cell = cells + c;
        FOR_UNROLLED(int axis = 0; axis < 3; axis++) {
            if (HAS_AXIS(axis)) {
                LOCAL const char *bytes = (LOCAL const char *)old;
                const real low = cell->u - *(LOCAL const real *)(bytes + cell->neighbour[axis][0]);
                const real high = *(LOCAL const real *)(bytes + cell->neighbour[axis][1]) - cell->u;
                const real *g = cell->g[axis], flux_low = g[0] * low;
                flow[c] = axis == Z ? FIRST_FLOW(g[1], high, flux_low)
                                    : ADD_FLOW(flow[c], g[0], low, g[1], high);
                if (axis == Z && HAS_SOURCE) flow[c] += cell->source;
            }
        }
    }
    bool moved = false;
    FOR_UNROLLED(int c = 0; c < CELLS; c++) {
        const real u = fma(cells[c].gain, flow[c], cells[c].u);
        moved |= fabs(u - cells[c].u) >= cells[c].threshold;
        updated[local_id(0) + c * THREADS] = cells[c].u = u;
    }
    return moved;
}

RESIDENT_KERNEL(1) step_resident(PASS_ARGUMENTS)
{
    SHARED real copies[2][COPY];
    SHARED uint group_marks[MARK_WORDS];
    OPEN_PASS_ARGUMENTS;
    if (run_has_halted(marks, mark)) return;
    const int item = local_id(0);
    for (int word = item; word < MARK_WORDS; word += THREADS) group_marks[word] = 0;
    if (item == 0) {
        FOR_UNROLLED(int face = 0; face < 6; face++) {
            const real ambient = grid.ambient[face];
            copies[0][CAPACITY + face] = copies[1][CAPACITY + face] = ambient;
        }
    }

    const int stride[3] = {(int)(grid.size[Y] * grid.size[X]), (int)grid.size[X], 1};
    const int cell_count = (int)grid.size[Z] * stride[Z];
    const int first_owned = (int)first_row * stride[Z], end_owned = (int)end_row * stride[Z];
    Cell cells[CELLS];
    FOR_UNROLLED(int c = 0; c < CELLS; c++) {
        Cell *cell = cells + c;
        const int slot = item + c * THREADS, number = min(slot, cell_count - 1);
        const int in_row = number % stride[Z];
        const coord at[3] = {number / stride[Z], in_row / stride[Y], in_row % stride[Y]};
        const index_t here = offset_of(&grid, at[Z], at[Y], at[X]);
        copies[0][slot] = cell->u = field[here];
        const bool may_change =
            is_free(&grid, Z, at[Z]) && is_free(&grid, Y, at[Y]) && is_free(&grid, X, at[X]);
        cell->gain = gain_of(&grid, may_change, PER_CELL_C ? inverse_capacity[here] : 0);
        const real given = PER_CELL_S ? heating[here] : 0;
        cell->source = with_z_faces(&grid, at[Z], plane_source(&grid, at[Y], at[X], given));
        cell->threshold = slot >= first_owned && slot < end_owned ? grid.threshold : INFINITY;
        PIN_REAL(cell->gain);
        PIN_REAL(cell->threshold);
        if (FLUX_AXES) PIN_REAL(cell->source);
        // Two loops, because one over the faces crashes Mesa 22's llvmpipe.
        FOR_UNROLLED(int axis = 0; axis < 3; axis++) {
            if (!HAS_AXIS(axis)) continue;
            FOR_UNROLLED(int side = 0; side < 2; side++) {
                const int face = 2 * axis + side;
                const int shift = (int)(stored(&grid, axis, at[axis] + 2 * side - 1) - at[axis]);
                const bool is_ghost = !WRAPS(axis) && shift == 0;
                const int neighbour = is_ghost ? CAPACITY + face : number + shift * stride[axis];
                cell->neighbour[axis][side] = neighbour * (int)sizeof(real);
                cell->g[axis][side] = face_conductance(&grid, resistivity, at, axis, side);
                PIN_INT(cell->neighbour[axis][side]);
                if (IS_OPEN(axis)) PIN_REAL(cell->g[axis][side]);
            }
        }
    }

    for (int done = 0; done < steps; done += 32) {
        const int count = min(32, steps - done);
        uint moved = 0;
        FOR_PAIRS(int s = 0; s + 1 < count; s += 2) {
            moved |= (uint)take_step(cells, copies[0], copies[1]) << s;
            moved |= (uint)take_step(cells, copies[1], copies[0]) << (s + 1);
        }
        if (count % 2) moved |= (uint)take_step(cells, copies[0], copies[1]) << (count - 1);
        if (moved) atomic_or(&group_marks[done / 32], moved);
    }

    FOR_UNROLLED(int c = 0; c < CELLS; c++) {
        const int cell = item + c * THREADS;
        if (cell >= first_owned && cell < end_owned)
            next[cell / stride[Y] * grid.pitch + cell % stride[Y]] = cells[c].u;
    }
    BARRIER();
    for (int word = item; word < MARK_WORDS; word += THREADS)
        atomic_or(&marks[mark + word], group_marks[word]);
}
