// One step of a volume straight from memory, for CPUs: groups of one work-item, 64-byte vectors.
//
// A work-item takes a band of LINES lines along X through `chunk` rows along Z. It works out the
// conductance of each cell's high faces, and carries it on to the neighbours whose low faces those
// are: in a vector along X, in a line along Y, and as a band of fluxes along Z.
//
// Lines are padded to whole vectors, and have MOST_CELLS at most. grid.cl describes HAS_SOURCE,
// PER_CELL_C and PER_CELL_S; here the conductivity is given per cell, and no axis is periodic.

#include "cpu_vectors.cl"
#include "grid.cl"

#define MOST_VECTORS (MOST_CELLS / WIDTH)

typedef struct {
    vector u, resistivity;
} Cells;

FUNCTION Cells ghosts(const Grid *grid, const int face)
{
    const Cells found = {(vector)grid->ambient[face], (vector)grid->contact[face]};
    return found;
}

// Those at that offset, or if they lie `beyond` the grid the ghosts of that face.
#define CELLS(at, beyond, face)     \
    ((beyond) ? ghosts(&grid, face) \
              : (Cells){load_vector(field + (at)), load_vector(resistivity + (at))})
#define CONDUCTANCE(axis, low, high) (grid.weight[axis] / ((low).resistivity + (high).resistivity))

KERNEL step_lines(PASS_ARGUMENTS, const index_t chunk)
{
    OPEN_PASS_ARGUMENTS;
    if (run_has_halted(marks, mark)) return;
    const coord bands = (grid.size[Y] + LINES - 1) / LINES, band = group_id(0) % bands;
    const coord first_y = band * grid.size[Y] / bands, end_y = (band + 1) * grid.size[Y] / bands;
    const coord first_z = first_row + group_id(0) / bands * chunk;
    const coord end_z = min(first_z + chunk, end_row);
    const index_t vectors = grid.pitch / WIDTH, plane = grid.size[Y] * grid.pitch;

    vector gains[MOST_VECTORS], sources[MOST_VECTORS], g_below[MOST_VECTORS], rises[MOST_VECTORS];
    vector fluxes[LINES][MOST_VECTORS];
    mask exists[MOST_VECTORS], moved = (mask)0;
    FOR_ROLLED(int v = 0; v < vectors; v++) {
        real gain[WIDTH], source[WIDTH], left[WIDTH];
        FOR_ROLLED(int lane = 0, x = v * WIDTH; lane < WIDTH; lane++, x++) {
            gain[lane] = is_free(&grid, X, x) ? grid.gain : 0;
            source[lane] = (PER_CELL_S ? 0 : grid.source) + face_inflow(&grid, X, x);
            left[lane] = grid.size[X] - x;
        }
        gains[v] = load_vector(gain), sources[v] = load_vector(source);
        exists[v] = load_vector(left) > 0;
        FOR_ROLLED(coord y = first_y; y < end_y; y++) {
            const index_t at = offset_of(&grid, first_z, y, v * WIDTH);
            const Cells own = CELLS(at, false, 0), below = CELLS(at - plane, first_z == 0, 2 * Z);
            fluxes[y - first_y][v] = CONDUCTANCE(Z, below, own) * (own.u - below.u);
        }
    }

    const Cells low_end = ghosts(&grid, 2 * X), high_end = ghosts(&grid, 2 * X + 1);
    for (coord z = first_z; z < end_z; z++) {
        FOR_ROLLED(int v = 0; v < vectors; v++) {
            const index_t at = offset_of(&grid, z, first_y, v * WIDTH);
            const Cells own = CELLS(at, false, 0),
                        below = CELLS(at - grid.pitch, first_y == 0, 2 * Y);
            g_below[v] = CONDUCTANCE(Y, below, own), rises[v] = own.u - below.u;
        }
        for (coord y = first_y; y < end_y; y++) {
            const bool changes = is_free(&grid, Z, z) && is_free(&grid, Y, y);
            index_t at = offset_of(&grid, z, y, 0);
            Cells own = CELLS(at, false, 0);
            vector last_g =
                (vector)(grid.weight[X] / (low_end.resistivity.s0 + own.resistivity.s0));
            vector last_rise = (vector)(own.u.s0 - low_end.u.s0);
            FOR_ROLLED(int v = 0; v < vectors; v++, at += WIDTH) {
                Cells following = high_end;
                if (v + 1 < vectors) {
                    const Cells read = CELLS(at + WIDTH, false, 0);
                    following.u = exists[v + 1] ? read.u : high_end.u;
                    following.resistivity = exists[v + 1] ? read.resistivity : high_end.resistivity;
                }
                const Cells along = {SHIFTED_DOWN(own.u, following.u),
                                     SHIFTED_DOWN(own.resistivity, following.resistivity)};
                const Cells beside = CELLS(at + grid.pitch, y + 1 == grid.size[Y], 2 * Y + 1);
                const Cells above = CELLS(at + plane, z + 1 == grid.size[Z], 2 * Z + 1);

                const vector g_z = CONDUCTANCE(Z, own, above), rise_z = above.u - own.u;
                vector flow = FIRST_FLOW(g_z, rise_z, fluxes[y - first_y][v]);
                fluxes[y - first_y][v] = g_z * rise_z;
                if (HAS_SOURCE) {
                    vector source = sources[v];
                    if (PER_CELL_S)
                        source = fma((vector)grid.source, load_vector(heating + at), source);
                    if (HAS_FLUX(Y)) source += face_inflow(&grid, Y, y);
                    if (HAS_FLUX(Z)) source += face_inflow(&grid, Z, z);
                    flow += source;
                }
                const vector g_y = CONDUCTANCE(Y, own, beside), rise_y = beside.u - own.u;
                flow = ADD_FLOW(flow, g_below[v], rises[v], g_y, rise_y);
                g_below[v] = g_y, rises[v] = rise_y;
                const vector g = CONDUCTANCE(X, own, along), rise = along.u - own.u;
                flow = ADD_FLOW(flow, SHIFTED_UP(last_g, g), SHIFTED_UP(last_rise, rise), g, rise);

                vector gain = changes ? gains[v] : (vector)0;
                if (PER_CELL_C) gain *= load_vector(inverse_capacity + at);
                const vector updated = fma(gain, flow, own.u);
                moved |= exists[v] & ~(fabs(updated - own.u) < grid.threshold);
                store_vector(exists[v] ? updated : (vector)0, next + at);
                own = following, last_g = g, last_rise = rise;
            }
        }
    }
    if (any(moved)) atomic_or(&marks[mark], 1u);
}
