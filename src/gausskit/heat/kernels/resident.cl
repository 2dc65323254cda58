// Up to DEPTH steps of a grid so small that one work-group holds all of it.
//
// The field lives twice in local memory, without padding; steps read one copy and write the other.
// After each copy come six ghosts, one per face. Work-item t takes cells t, t + THREADS, ... and
// keeps their temperatures, materials and neighbours' places in registers, so that faces of any
// kind cost nothing inside the time loop. CAPACITY is at least the number of cells.

#include "grid.cl"

#define THREADS GROUP_X
#define CELLS ((CAPACITY + THREADS - 1) / THREADS)
#define GHOST(axis, side) (CAPACITY + 2 * (axis) + (side))
#define COPY (CAPACITY + 6)

RESIDENT_KERNEL(1) step_resident(PASS_ARGUMENTS) {
    SHARED real copies[2][COPY];
    SHARED uint group_marks[MARK_WORDS];
    OPEN_PASS_ARGUMENTS;
    if (run_has_halted(marks, mark)) return;
    const int item = local_id(0);
    for (int word = item; word < MARK_WORDS; word += THREADS) group_marks[word] = 0;
    if (item == 0) {
        UNROLL for (int face = 0; face < 6; face++)
            copies[0][CAPACITY + face] = copies[1][CAPACITY + face] = grid.ambient[face / 2][face % 2];
    }

    const int stride[3] = {(int)(grid.size[Y] * grid.size[X]), (int)grid.size[X], 1};
    const int cell_count = (int)grid.size[Z] * stride[Z];
    real u[CELLS], gain[CELLS], source[CELLS], g[CELLS][3][2];
    int neighbour[CELLS][3][2];
    UNROLL for (int c = 0; c < CELLS; c++) {
        const int cell = min(item + c * THREADS, cell_count - 1);
        const coord at[3] = {cell / stride[Z], cell % stride[Z] / stride[Y], cell % stride[Y]};
        const index_t here = offset_of(&grid, at[Z], at[Y], at[X]);
        u[c] = field[here];
        if (item + c * THREADS < cell_count) copies[0][cell] = u[c];
        const bool may_change =
            is_free(&grid, Z, at[Z]) && is_free(&grid, Y, at[Y]) && is_free(&grid, X, at[X]);
        gain[c] = gain_of(&grid, may_change, PER_CELL_C ? lightness[here] : 0);
        const real given = PER_CELL_S ? heating[here] : 0;
        source[c] = with_z_faces(&grid, at[Z], plane_source(&grid, at[Y], at[X], given));
        UNROLL for (int axis = 0; axis < 3; axis++) {
            UNROLL for (int side = 0; side < 2; side++) {
                if (!HAS_AXIS(axis)) continue;
                const coord beyond = at[axis] + 2 * side - 1;
                const int shift = (int)(stored(&grid, axis, beyond) - at[axis]);
                const bool is_ghost = !WRAPS(axis) && shift == 0;
                neighbour[c][axis][side] = is_ghost ? GHOST(axis, side) : cell + shift * stride[axis];
                g[c][axis][side] = face_conductance(&grid, resistivity, at, axis, side);
            }
        }
    }

    const int first_owned = (int)first_row * stride[Z], end_owned = (int)end_row * stride[Z];
    for (int done = 0; done < steps; done += 32) {
        const int count = min(32, steps - done);
        uint moved = 0;
        for (int s = 0; s < count; s++) {
            BARRIER();
            LOCAL const real *old = copies[s & 1];
            real flow[CELLS];
            UNROLL for (int c = 0; c < CELLS; c++) {
                UNROLL for (int axis = 0; axis < 3; axis++) {
                    if (!HAS_AXIS(axis)) continue;
                    const real rise_low = u[c] - old[neighbour[c][axis][0]];
                    const real rise_high = old[neighbour[c][axis][1]] - u[c];
                    const real g_low = g[c][axis][0], g_high = g[c][axis][1];
                    if (axis == Z) {
                        flow[c] = FIRST_FLOW(g_high, rise_high, g_low * rise_low);
                        if (HAS_SOURCE) flow[c] += source[c];
                    } else {
                        flow[c] = ADD_FLOW(flow[c], g_low, rise_low, g_high, rise_high);
                    }
                }
            }
            bool any_moved = false;
            UNROLL for (int c = 0; c < CELLS; c++) {
                const int cell = item + c * THREADS;
                const real updated = fma(gain[c], flow[c], u[c]);
                any_moved |= (cell >= first_owned) & (cell < end_owned) & has_moved(&grid, u[c], updated);
                u[c] = updated;
                if (cell < cell_count) copies[~s & 1][cell] = updated;
            }
            moved |= (uint)any_moved << s;
        }
        if (moved) atomic_or(&group_marks[done / 32], moved);
    }

    UNROLL for (int c = 0; c < CELLS; c++) {
        const int cell = item + c * THREADS;
        if (cell >= first_owned && cell < end_owned)
            next[cell / stride[Y] * grid.pitch + cell % stride[Y]] = u[c];
    }
    BARRIER();
    for (int word = item; word < MARK_WORDS; word += THREADS)
        atomic_or(&marks[mark + word], group_marks[word]);
}
