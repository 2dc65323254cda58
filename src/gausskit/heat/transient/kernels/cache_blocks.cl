// Up to DEPTH steps in one pass over memory, for CPUs: groups of one work-item, 64-byte vectors.
//
// A work-item copies a block of the grid, with a halo as deep as the pass, into its own scratch
// memory, which stays in cache. It takes the steps there, over a region that shrinks towards the
// block, and copies the block out. Steps are taken in place: what a cell needs of the neighbours
// that went before it is carried along, as a vector of differences along the last axis, a row of
// them along Y and a plane of fluxes along Z.
//
// A step's cells are watched until one has moved, so the marks are always exact.
// grid.cl describes NDIM, HAS_SOURCE, PER_CELL_K, PER_CELL_C and PER_CELL_S.

#include "cpu_vectors.cl"
#include "grid.cl"

// The axis that vectors lie along. Lines along it are numbered by the other two.
#define V (NDIM == 1 ? Z : X)
#define LINES_ALONG(axis) (HAS_AXIS(axis) && (axis) != V)
#define LINES_AHEAD 3

typedef struct {
    coord first[3], end[3];  // the block
    coord from[3], to[3];    // with its halo or ghosts
    int vectors;             // in a line; one more follows, for the last one to look at
    int plane;               // vectors from one row to the next
    // One line each: conductance of the high face, gain, source, threshold, zeros, rises along Y.
    GLOBAL vector *g_line, *gain_line, *source_line, *threshold_line, *zero_line, *rise_line;
    GLOBAL vector *flux_plane;
    // The whole block each; g[axis] is of the high face.
    GLOBAL vector *u, *g[3], *inverse_capacity, *heating;
} Block;

FUNCTION int line_at(const Block *block, const coord z, const coord y)
{
    if (NDIM == 1) return 0;
    return (z - block->from[Z]) * block->plane + (y - block->from[Y]) * (block->vectors + 1);
}

#define FOR_LINES(z, y, low, high)                                                 \
    for (coord z = NDIM == 1 ? 0 : (low)[Z]; z < (NDIM == 1 ? 1 : (high)[Z]); z++) \
        for (coord y = (low)[Y]; y < (high)[Y]; y++)

FUNCTION void copy_cells(GLOBAL real *target, GLOBAL const real *origin, const index_t count)
{
    index_t i = 0;
    FOR_ROLLED(; i + WIDTH <= count; i += WIDTH) store_vector(load_vector(origin + i), target + i);
    if (count >= WIDTH) store_vector(load_vector(origin + count - WIDTH), target + count - WIDTH);
    else
        FOR_ROLLED(; i < count; i++) target[i] = origin[i];
}

// Lines are too short for the processor to notice a stream in time, so ask for a later one.
// OpenCL's own prefetch does nothing on these runtimes.
FUNCTION void prefetch_line(const Grid *grid, const Block *block, GLOBAL const real *array,
                            const coord z, const coord y)
{
#if NDIM > 1 && (defined(cl_intel_vec_len_hint) || defined(__x86_64__) || defined(__aarch64__))
    const coord later_z = stored(grid, Z, HAS_Y ? z : z + LINES_AHEAD);
    const coord later_y = stored(grid, Y, HAS_Y ? y + LINES_AHEAD : y);
    GLOBAL const real *line = array + offset_of(grid, later_z, later_y, max(block->from[X], 0));
    FOR_ROLLED(int v = 0; v <= block->vectors; v++)
        __builtin_prefetch((const void *)(size_t)(line + v * WIDTH));
#endif
}

// Copy the block and its halo from `array`. Ghosts get ghosts[2 * axis + side].
FUNCTION void stage(const Grid *grid, const Block *block, GLOBAL vector *staged,
                    GLOBAL const real *array, const real *ghosts)
{
    const coord size = grid->size[V], from = block->from[V], to = block->to[V];
    FOR_LINES(z, y, block->from, block->to) {
        GLOBAL vector *line = staged + line_at(block, z, y);
        const bool z_ghost = LINES_ALONG(Z) && !WRAPS(Z) && stored(grid, Z, z) != z;
        if (z_ghost || (!WRAPS(Y) && stored(grid, Y, y) != y)) {
            const real ghost = z_ghost ? ghosts[2 * Z + (z > 0)] : ghosts[2 * Y + (y > 0)];
            FOR_ROLLED(int v = 0; v <= block->vectors; v++) line[v] = (vector)ghost;
            continue;
        }
        prefetch_line(grid, block, array, z, y);
        line[block->vectors - 1] = line[block->vectors] = (vector)ghosts[2 * V + 1];
        GLOBAL real *cells = (GLOBAL real *)line;
        GLOBAL const real *origin =
            array + (NDIM == 1 ? 0 : offset_of(grid, stored(grid, Z, z), stored(grid, Y, y), 0));
        if (WRAPS(V)) {
            for (coord i = from; i < to;) {
                const coord start = stored(grid, V, i), count = min(to - i, size - start);
                copy_cells(cells + (i - from), origin + start, count);
                i += count;
            }
        } else {
            const coord start = max(from, (coord)0);
            cells[0] = ghosts[2 * V];
            copy_cells(cells + (start - from), origin + start, min(to, size) - start);
        }
    }
}

// 1/k has been staged where the conductances along V replace it, last.
FUNCTION void set_conductances(const Grid *grid, const Block *block)
{
    GLOBAL vector *k = block->g[V];
    FOR_LINES(z, y, block->from, block->to) {
        const int line = line_at(block, z, y);
        const int above = z + 1 < block->to[Z] ? line + block->plane : line;
        const int beside = y + 1 < block->to[Y] ? line + block->vectors + 1 : line;
        FOR_ROLLED(int v = 0; v < block->vectors; v++) {
            const vector here = k[line + v];
            if (LINES_ALONG(Z)) block->g[Z][line + v] = grid->weight[Z] / (here + k[above + v]);
            if (LINES_ALONG(Y)) block->g[Y][line + v] = grid->weight[Y] / (here + k[beside + v]);
            k[line + v] = grid->weight[V] / (here + SHIFTED_DOWN(here, k[line + v + 1]));
        }
    }
}

FUNCTION void fill_lines(const Grid *grid, const Block *block)
{
    FOR_ROLLED(int cell = 0; cell < block->vectors * WIDTH; cell++) {
        const coord i = block->from[V] + cell;
        const bool owned = i >= block->first[V] && i < block->end[V];
        ((GLOBAL real *)block->g_line)[cell] = PER_CELL_K ? 0 : conductance(grid, V, i + 1, 1, 1);
        ((GLOBAL real *)block->gain_line)[cell] = is_free(grid, V, i) ? grid->gain : 0;
        ((GLOBAL real *)block->source_line)[cell] =
            (PER_CELL_S ? 0 : grid->source) + face_inflow(grid, V, i);
        ((GLOBAL real *)block->threshold_line)[cell] = owned ? grid->threshold : INFINITY;
        ((GLOBAL real *)block->zero_line)[cell] = 0;
    }
}

// Step one line. With `watch`, returns whether one of the block's own cells moved.
FUNCTION bool step_line(const Grid *grid, const Block *block, const coord z, const coord y,
                        const bool watch)
{
    const int line = line_at(block, z, y), beside = block->vectors + 1;
    GLOBAL vector *u = block->u + line;
    GLOBAL vector *fluxes = block->flux_plane + line_at(block, block->from[Z], y);
    const bool changes = (NDIM == 1 || is_free(grid, Z, z)) && is_free(grid, Y, y);
    GLOBAL const vector *gains = changes ? block->gain_line : block->zero_line;
    const vector uniform_g_z = (vector)conductance(grid, Z, z + 1, 1, 1);
    const vector uniform_g_y_low = (vector)conductance(grid, Y, y, 1, 1);
    const vector uniform_g_y = (vector)conductance(grid, Y, y + 1, 1, 1);
    const vector inflow_y = (vector)face_inflow(grid, Y, y);
    const vector inflow_z = (vector)face_inflow(grid, Z, z);

    vector centre = u[0], last_rise = (vector)0, last_g = (vector)0;
    mask still = (mask)-1;
    for (index_t v = 0; v < block->vectors; v++) {
        const vector following = u[v + 1], rise = SHIFTED_DOWN(centre, following) - centre;
        const vector rise_low = SHIFTED_UP(last_rise, rise);
        const bool g_varies = PER_CELL_K || IS_OPEN(V);
        const vector g = PER_CELL_K ? block->g[V][line + v]
                         : g_varies ? block->g_line[v]
                                    : (vector)inner_conductance(grid, V);
        const vector g_low = g_varies ? SHIFTED_UP(last_g, g) : g;
        vector flow;
        if (NDIM == 1) {
            flow = FIRST_FLOW(g, rise, g_low * rise_low);
        } else {
            const vector g_z = PER_CELL_K ? block->g[Z][line + v] : uniform_g_z;
            const vector rise_z = u[v + block->plane] - centre;
            flow = FIRST_FLOW(g_z, rise_z, fluxes[v]);
            fluxes[v] = g_z * rise_z;
        }
        if (HAS_SOURCE) {
            vector source = block->source_line[v];
            if (PER_CELL_S) source = fma((vector)grid->source, block->heating[line + v], source);
            if (HAS_FLUX(Y)) source += inflow_y;
            if (HAS_FLUX(Z) && NDIM > 1) source += inflow_z;
            flow += source;
        }
        if (HAS_Y) {
            const vector g_y_low = PER_CELL_K ? block->g[Y][line + v - beside] : uniform_g_y_low;
            const vector g_y = PER_CELL_K ? block->g[Y][line + v] : uniform_g_y;
            const vector rise_y = u[v + beside] - centre;
            flow = ADD_FLOW(flow, g_y_low, block->rise_line[v], g_y, rise_y);
            block->rise_line[v] = rise_y;
        }
        if (HAS_X) flow = ADD_FLOW(flow, g_low, rise_low, g, rise);
        const vector gain = PER_CELL_C ? gains[v] * block->inverse_capacity[line + v] : gains[v];
        const vector updated = fma(gain, flow, centre);
        if (watch) still &= fabs(updated - centre) < block->threshold_line[v];
        u[v] = updated;
        centre = following, last_rise = rise, last_g = g;
    }
    return watch && !all(still);
}

// Step the block and `reach` cells around it. Returns `moved`, or whether a cell has now.
FUNCTION bool step_block(const Grid *grid, const Block *block, const int reach, bool moved)
{
    coord low[3] = {0, 0, 0}, high[3] = {1, 1, 1};
    FOR_UNROLLED(int axis = Z; axis <= Y; axis++) {
        if (!LINES_ALONG(axis)) continue;
        low[axis] = max(block->first[axis] - reach, block->from[axis] + 1);
        high[axis] = min(block->end[axis] + reach, block->to[axis] - 1);
    }
    const int beside = block->vectors + 1;
    FOR_LINES(z, y, low, high) {
        const int line = line_at(block, z, y);
        GLOBAL const vector *u = block->u + line;
        if (LINES_ALONG(Z) && z == low[Z]) {
            GLOBAL vector *fluxes = block->flux_plane + line_at(block, block->from[Z], y);
            const vector uniform_g = (vector)conductance(grid, Z, z, 1, 1);
            FOR_ROLLED(int v = 0; v < block->vectors; v++) {
                const vector g = PER_CELL_K ? block->g[Z][line + v - block->plane] : uniform_g;
                fluxes[v] = g * (u[v] - u[v - block->plane]);
            }
        }
        if (LINES_ALONG(Y) && y == low[Y])
            FOR_ROLLED(int v = 0; v < block->vectors; v++)
                block->rise_line[v] = u[v] - u[v - beside];
        const bool owned = NDIM == 1
                           || (z >= block->first[Z] && z < block->end[Z] && y >= block->first[Y]
                               && y < block->end[Y]);
        if (owned && !moved) moved = step_line(grid, block, z, y, true);
        else step_line(grid, block, z, y, false);
    }
    return moved;
}

// Each work-item has `scratch_cells` of `scratch`: tilings.py counts them as this lays them out.
FUNCTION void lay_out(Block *block, GLOBAL vector *free)
{
    block->vectors = (block->to[V] - block->from[V] + WIDTH - 1) / WIDTH;
    const int line = block->vectors + 1;
    block->plane = (block->to[Y] - block->from[Y]) * line;
    const int volume = NDIM == 1 ? line : (block->to[Z] - block->from[Z]) * block->plane;
    block->g_line = free, free += line;
    block->gain_line = free, free += line;
    block->source_line = free, free += line;
    block->threshold_line = free, free += line;
    block->zero_line = free, free += line;
    block->rise_line = free, free += line;
    block->flux_plane = free, free += block->plane;
    block->u = free, free += volume;
    FOR_UNROLLED(int axis = 0; axis < 3; axis++)
        block->g[axis] = free, free += PER_CELL_K && HAS_AXIS(axis) ? volume : 0;
    block->inverse_capacity = free, free += PER_CELL_C ? volume : 0;
    block->heating = free;
}

KERNEL step_blocks(PASS_ARGUMENTS, ARRAY(real, scratch), const index_t scratch_cells,
                   const index_t block_z, const index_t block_y, const index_t block_x)
{
    OPEN_PASS_ARGUMENTS;
    OPEN(scratch);
    if (run_has_halted(marks, mark)) return;
    const index_t extent[3] = {block_z, block_y, block_x};
    const index_t start[3] = {first_row, 0, 0}, stop[3] = {end_row, grid.size[Y], grid.size[X]};
    index_t count[3];
    FOR_UNROLLED(int axis = 0; axis < 3; axis++)
        count[axis] = (stop[axis] - start[axis] + extent[axis] - 1) / extent[axis];
    GLOBAL const real *arrays[4] = {field, resistivity, inverse_capacity, heating};
    const bool given[4] = {true, PER_CELL_K, PER_CELL_C, PER_CELL_S};
    real ghosts[4][6] = {{0}};
    FOR_UNROLLED(int face = 0; face < 6; face++) {
        ghosts[0][face] = grid.ambient[face];
        ghosts[1][face] = grid.contact[face];
    }
    uint moved[MARK_WORDS] = {0};

    for (index_t number = group_id(0); number < count[Z] * count[Y] * count[X];
         number += group_count(0)) {
        const index_t at[3] = {number / count[X] / count[Y], number / count[X] % count[Y],
                               number % count[X]};
        Block block;
        FOR_UNROLLED(int axis = 0; axis < 3; axis++) {
            const coord first = block.first[axis] = start[axis] + at[axis] * extent[axis];
            const coord end = block.end[axis] = min(first + extent[axis], stop[axis]);
            const int halo = HAS_AXIS(axis) ? steps : 0;
            block.from[axis] = WRAPS(axis) ? first - halo : max(first - halo, (coord)-1);
            block.to[axis] = WRAPS(axis) ? end + halo : min(end + halo, (coord)grid.size[axis] + 1);
        }
        lay_out(&block, (GLOBAL vector *)(scratch + group_id(0) * scratch_cells));
        fill_lines(&grid, &block);
        GLOBAL vector *targets[4] = {block.u, block.g[V], block.inverse_capacity, block.heating};
        // Rolled, because compiling `stage` four times takes seconds.
        FOR_ROLLED(int array = 0; array < 4; array++)
            if (given[array]) stage(&grid, &block, targets[array], arrays[array], ghosts[array]);
        if (PER_CELL_K) set_conductances(&grid, &block);

        for (int step = 0; step < steps; step++) {
            const uint bit = 1u << step % 32;
            if (step_block(&grid, &block, steps - 1 - step, moved[step / 32] & bit))
                moved[step / 32] |= bit;
        }

        FOR_LINES(z, y, block.first, block.end) {
            GLOBAL const real *cells = (GLOBAL const real *)(block.u + line_at(&block, z, y));
            prefetch_line(&grid, &block, next, z, y);
            copy_cells(next + (NDIM == 1 ? 0 : offset_of(&grid, z, y, 0)) + block.first[V],
                       cells + (block.first[V] - block.from[V]), block.end[V] - block.first[V]);
        }
    }
    FOR_ROLLED(int word = 0; word < MARK_WORDS; word++) atomic_or(&marks[mark + word], moved[word]);
}
