// Up to DEPTH steps of a 1-D grid in one pass over memory.
//
// A work-item keeps CELLS (up to 32) neighbouring cells and their material in registers, and a
// group so holds one tile of the rod. In each step neighbouring work-items trade their end cells
// through local memory. The tile's own ends have no neighbours, so the valid part shrinks by a cell
// a step: tiles overlap by DEPTH cells at each end, and compute those twice.
//
// A tile that holds an end of the rod or of the rows to be written takes the slower `careful` form
// of a step. The others watch two cells of each work-item for movement, or all if `thorough`.
// MIN_GROUPS share a compute unit. grid.cl has HAS_SOURCE, PER_CELL_K, PER_CELL_C, PER_CELL_S.

#include "grid.cl"

#define THREADS GROUP_X
#define TILE (THREADS * CELLS)
#define HALO ((DEPTH + CELLS - 1) / CELLS * CELLS)

RUN_TYPE(Run, CELLS);

typedef struct {
    Run u;
    real g[CELLS + 1], gain[CELLS], source[CELLS];
} Cells;

FUNCTION Run load_run(const Grid *grid, GLOBAL const real *array, const index_t start)
{
    if (start >= 0 && start + CELLS <= grid->size[Z]) return *(GLOBAL const Run *)(array + start);
    Run run;
    index_t i = stored(grid, Z, start);
    FOR_UNROLLED(int c = 0; c < CELLS; c++) {
        run.cell[c] = array[i];
        if (WRAPS(Z)) i = i + 1 == grid->size[Z] ? 0 : i + 1;
        else i = stored(grid, Z, start + c + 1);
    }
    return run;
}

// How many of the cells from `start` on that a work-item holds lie before `row`.
FUNCTION int cells_before(const index_t row, const index_t start)
{
    return (int)min(max(row - start, (index_t)0), (index_t)CELLS);
}

// One step. Returns the largest change among the cells whose bits are set in `watched`.
FUNCTION real take_step(const Grid *grid, Cells *cells, LOCAL real *ends, const uint watched,
                        const bool careful)
{
    const int item = local_id(0);
    real *u = cells->u.cell;
    ends[item] = u[0];
    ends[THREADS + item] = u[CELLS - 1];
    BARRIER();
    const real before = ends[THREADS + max(item - 1, 0)];
    const real after = ends[min(item + 1, THREADS - 1)];

    const real inner = inner_conductance(grid, Z);
    real largest = -1;
    real flux = (careful || PER_CELL_K ? cells->g[0] : inner) * (u[0] - before);
    FOR_UNROLLED(int c = 0; c < CELLS; c++) {
        const real g = careful || PER_CELL_K ? cells->g[c + 1] : inner;
        const real rise = (c + 1 < CELLS ? u[c + 1] : after) - u[c];
        real flow = FIRST_FLOW(g, rise, flux);
        if (HAS_SOURCE) flow += careful || PER_CELL_S ? cells->source[c] : grid->source;
        flux = g * rise;
        const real updated = fma(careful || PER_CELL_C ? cells->gain[c] : grid->gain, flow, u[c]);
        if (watched >> c & 1) largest = fmax(largest, fabs(updated - u[c]));
        u[c] = updated;
    }
    return largest;
}

// All the steps of a pass. Only the work-items for which `counts` holds leave marks.
FUNCTION void take_steps(const Grid *grid, Cells *cells, LOCAL real *ends, LOCAL uint *group_marks,
                         const int steps, const uint watched, const bool counts, const bool careful)
{
    FOR_ROLLED(int done = 0; done < steps; done += 32) {
        const int count = min(32, steps - done);
        uint moved = 0;
        FOR_ROLLED(int s = 0; s < count; s += 2) {
            if (take_step(grid, cells, ends, watched, careful) >= grid->threshold) moved |= 1u << s;
            if (s + 1 == count) break;
            if (take_step(grid, cells, ends + 2 * THREADS, watched, careful) >= grid->threshold)
                moved |= 2u << s;
        }
        if (counts && moved) atomic_or(&group_marks[done / 32], moved);
    }
}

RESIDENT_KERNEL(MIN_GROUPS) step_rod(PASS_ARGUMENTS)
{
    SHARED real ends[4 * THREADS];  // its halves take turns, so one barrier a step is enough
    SHARED uint group_marks[MARK_WORDS];
    OPEN_PASS_ARGUMENTS;
    if (run_has_halted(marks, mark)) return;
    const int item = local_id(0);
    for (int word = item; word < MARK_WORDS; word += THREADS) group_marks[word] = 0;

    const index_t tile = first_row / CELLS * CELLS + group_id(0) * (TILE - 2 * HALO) - HALO;
    const index_t start = tile + item * CELLS;
    const bool in_halo = item * CELLS < HALO || item * CELLS >= TILE - HALO;
    const int first_owned = cells_before(first_row, start);
    const int end_owned = in_halo ? 0 : cells_before(end_row, start);
    const int owned_count = end_owned - first_owned;
    const uint owned = owned_count > 0 ? ~0u >> (32 - owned_count) << first_owned : 0;

    Cells cells;
    Run k = {{0}}, inverse_c = {{0}}, heat = {{0}};
    real k_before = 0, k_after = 0;
    cells.u = load_run(&grid, field, start);
    if (PER_CELL_K) {
        k = load_run(&grid, resistivity, start);
        k_before = resistivity[stored(&grid, Z, start - 1)];
        k_after = resistivity[stored(&grid, Z, start + CELLS)];
    }
    if (PER_CELL_C) inverse_c = load_run(&grid, inverse_capacity, start);
    if (PER_CELL_S) heat = load_run(&grid, heating, start);
    // A short rod whose ends look the same from here takes 32-bit comparisons.
    Grid near = grid;
    const int position = (int)min(start, (index_t)TILE);
    const int length = position + (int)min(grid.size[Z] - start, (index_t)TILE);
    near.size[Z] = length;
    near.first_free[Z] = (int)grid.first_free[Z];
    near.end_free[Z] = length - (int)(grid.size[Z] - grid.end_free[Z]);
    FOR_UNROLLED(int c = 0; c < CELLS; c++) {
        const int i = position + c;
        cells.u.cell[c] = or_ambient(&near, Z, i, cells.u.cell[c]);
        cells.g[c] = conductance(&near, Z, i, c ? k.cell[c - 1] : k_before, k.cell[c]);
        cells.gain[c] = gain_of(&near, is_free(&near, Z, i), inverse_c.cell[c]);
        cells.source[c] = with_z_faces(&near, i, plane_source(&near, 0, 0, heat.cell[c]));
    }
    cells.g[CELLS] = conductance(&near, Z, position + CELLS, k.cell[CELLS - 1], k_after);

    const bool holds_face = !WRAPS(Z) && (tile <= 0 || tile + TILE >= grid.size[Z]);
    if (holds_face || tile + HALO < first_row || tile + TILE - HALO > end_row) {
        FOR_UNROLLED(int c = 0; c < CELLS; c++) {
            PIN_REAL(cells.gain[c]);
            if (IS_OPEN(Z)) PIN_REAL(cells.g[c]);
            if (HAS_FLUX(Z)) PIN_REAL(cells.source[c]);
        }
        take_steps(&grid, &cells, ends, group_marks, steps, owned, true, true);
    } else if (thorough) {
        take_steps(&grid, &cells, ends, group_marks, steps, ~0u, !in_halo, false);
    } else {
        // Two neighbours, because at the stability limit cells move in turns.
        take_steps(&grid, &cells, ends, group_marks, steps, 3, !in_halo, false);
    }

    if (owned_count == CELLS) {
        *(GLOBAL Run *)(next + start) = cells.u;
    } else {
        FOR_UNROLLED(int c = 0; c < CELLS; c++)
            if (owned >> c & 1) next[start + c] = cells.u.cell[c];
    }
    BARRIER();
    for (int word = item; word < MARK_WORDS; word += THREADS)
        atomic_or(&marks[mark + word], group_marks[word]);
}
