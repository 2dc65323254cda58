// Up to DEPTH steps of a 1-D grid in one pass over memory.
//
// A work-item keeps CELLS neighbouring cells and their material in registers, and a group so holds
// one tile of the rod. In each step neighbouring work-items trade their end cells through local
// memory. The tile's own ends have no neighbours, so the valid part shrinks by a cell a step: tiles
// overlap by DEPTH cells at each end, and compute those twice.

#include "grid.cl"

#define THREADS GROUP_X
#define TILE (THREADS * CELLS)
#define HALO ((DEPTH + CELLS - 1) / CELLS * CELLS)

RUN_TYPE(Run, CELLS);

typedef struct {
    Run u;
    real g[CELLS + 1], gain[CELLS], source[CELLS];
} Cells;

FUNCTION Run load_run(const Grid *grid, GLOBAL const real *array, const index_t start) {
    if (start >= 0 && start + CELLS <= grid->size[Z]) return *(GLOBAL const Run *)(array + start);
    Run run;
    index_t i = stored(grid, Z, start);
    UNROLL for (int c = 0; c < CELLS; c++) {
        run.cell[c] = array[i];
        if (WRAPS(Z)) i = i + 1 == grid->size[Z] ? 0 : i + 1;
        else i = stored(grid, Z, start + c + 1);
    }
    return run;
}

// One step. Returns whether a cell moved of those whose bits are set in `watched`.
FUNCTION bool take_step(const Grid *grid, Cells *cells, LOCAL real *ends, const u64 watched) {
    const int item = local_id(0);
    real *u = cells->u.cell;
    ends[item] = u[0];
    ends[THREADS + item] = u[CELLS - 1];
    BARRIER();
    const real before = ends[THREADS + max(item - 1, 0)];
    const real after = ends[min(item + 1, THREADS - 1)];

    bool moved = false;
    real flux = cells->g[0] * (u[0] - before);
    UNROLL for (int c = 0; c < CELLS; c++) {
        const real rise = (c + 1 < CELLS ? u[c + 1] : after) - u[c];
        real flow = FIRST_FLOW(cells->g[c + 1], rise, flux);
        if (HAS_SOURCE) flow += cells->source[c];
        flux = cells->g[c + 1] * rise;
        const real updated = fma(cells->gain[c], flow, u[c]);
        moved |= (watched >> c & 1) & has_moved(grid, u[c], updated);
        u[c] = updated;
    }
    return moved;
}

RESIDENT_KERNEL(MIN_GROUPS) step_rod(PASS_ARGUMENTS) {
    SHARED real ends[2][2 * THREADS];  // steps alternate, so one barrier a step is enough
    SHARED uint group_marks[MARK_WORDS];
    OPEN_PASS_ARGUMENTS;
    if (run_has_halted(marks, mark)) return;
    const int item = local_id(0);
    for (int word = item; word < MARK_WORDS; word += THREADS) group_marks[word] = 0;

    const index_t tile = first_row / CELLS * CELLS + group_id(0) * (TILE - 2 * HALO) - HALO;
    const index_t start = tile + item * CELLS;
    const bool in_halo = item * CELLS < HALO || item * CELLS >= TILE - HALO;
    const int first_owned = in_halo ? 0 : (int)min(max(first_row - start, (index_t)0), (index_t)CELLS);
    const int end_owned = in_halo ? 0 : (int)min(max(end_row - start, (index_t)0), (index_t)CELLS);
    const int owned_count = end_owned - first_owned;
    const u64 owned = owned_count > 0 ? ~(u64)0 >> (64 - owned_count) << first_owned : 0;

    Cells cells;
    Run k = {{0}}, light = {{0}}, heat = {{0}};
    real k_before = 0, k_after = 0;
    cells.u = load_run(&grid, field, start);
    if (PER_CELL_K) {
        k = load_run(&grid, resistivity, start);
        k_before = resistivity[stored(&grid, Z, start - 1)];
        k_after = resistivity[stored(&grid, Z, start + CELLS)];
    }
    if (PER_CELL_C) light = load_run(&grid, lightness, start);
    if (PER_CELL_S) heat = load_run(&grid, heating, start);
    // A short rod whose ends look the same from here takes 32-bit comparisons.
    Grid near = grid;
    const int position = (int)min(start, (index_t)TILE);
    const int length = position + (int)min(grid.size[Z] - start, (index_t)TILE);
    near.size[Z] = length;
    near.first_free[Z] = (int)grid.first_free[Z];
    near.end_free[Z] = length - (int)(grid.size[Z] - grid.end_free[Z]);
    UNROLL for (int c = 0; c < CELLS; c++) {
        const int i = position + c;
        cells.u.cell[c] = or_ambient(&near, Z, i, cells.u.cell[c]);
        cells.g[c] = conductance(&near, Z, i, c ? k.cell[c - 1] : k_before, k.cell[c]);
        cells.gain[c] = pinned(gain_of(&near, is_free(&near, Z, i), light.cell[c]));
        cells.source[c] = with_z_faces(&near, i, plane_source(&near, 0, 0, heat.cell[c]));
    }
    cells.g[CELLS] = conductance(&near, Z, position + CELLS, k.cell[CELLS - 1], k_after);

    for (int done = 0; done < steps; done += 32) {
        const int count = min(32, steps - done);
        uint moved = 0;
        if (thorough) {
            for (int s = 0; s < count; s++)
                moved |= (uint)take_step(&grid, &cells, ends[s & 1], owned) << s;
        } else {
            // The sample is two neighbours, because at the stability limit cells move in turns.
            _Pragma("unroll 4") for (int s = 0; s < count; s++)
                moved |= (uint)take_step(&grid, &cells, ends[s & 1], 3) << s;
            if ((owned & 3) != 3) moved = 0;
        }
        if (moved) atomic_or(&group_marks[done / 32], moved);
    }

    if (owned_count == CELLS) {
        *(GLOBAL Run *)(next + start) = cells.u;
    } else {
        UNROLL for (int c = 0; c < CELLS; c++)
            if (owned >> c & 1) next[start + c] = cells.u.cell[c];
    }
    BARRIER();
    for (int word = item; word < MARK_WORDS; word += THREADS)
        atomic_or(&marks[mark + word], group_marks[word]);
}
