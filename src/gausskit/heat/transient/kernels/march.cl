// Up to DEPTH steps of a 2-D or 3-D grid in one pass over memory ("3.5-D blocking").
//
// A work-group owns a tile of the (Y, X) plane, which in 2-D is a piece of one row, and marches
// along Z through `chunk` rows. A work-item holds a patch of CELLS_Y by CELLS_X cells of the tile
// at each of DEPTH time levels, in registers. The levels form a pipeline: when row z arrives from
// memory, level l finishes row z - 1 - l and hands it to level l + 1, and the last level stores row
// z - DEPTH. A level remembers only its current row and the flux through that row's low face.
//
// Neighbouring patches trade their rims through local memory, LEVELS_AT_ONCE levels to a barrier;
// along X by shuffles instead if USE_SHUFFLE. Nothing crosses a tile's edge, so tiles overlap by
// DEPTH cells, and chunks by DEPTH rows, except at a face where no ghost matters.
//
// Faces of X and Y cost nothing, being part of each patch's constants. Rows near a face of Z,
// passes of fewer than DEPTH steps and watching for movement take the slower `careful` form of the
// loop body. Unless `thorough`, one row in SAMPLE_PERIOD is watched.
//
// A tile is THREADS_X patches wide, and MIN_GROUPS groups share a compute unit. The loop is unrolled
// by ROWS_AT_ONCE, and prefetches ROWS_AHEAD. With RAGGED_WRAP, X is periodic and its images are not
// aligned. grid.cl describes HAS_SOURCE, PER_CELL_K, PER_CELL_C and PER_CELL_S.

#include "grid.cl"

#define THREADS GROUP_X
#define THREADS_Y (THREADS / THREADS_X)
#define NEVER 0x7fffffff
#define TILE_X (THREADS_X * CELLS_X)
#define TILE_Y (THREADS_Y * CELLS_Y)
#define HALO_X ((DEPTH + CELLS_X - 1) / CELLS_X * CELLS_X)
#define HALO_Y (HAS_Y ? DEPTH : 0)
#define SAMPLE_PERIOD (32 / ROWS_AT_ONCE * ROWS_AT_ONCE + 1)
// 1/k is traded like one more level, which comes first.
#define TRADED (DEPTH + PER_CELL_K)

#define FOR_ROWS FOR_UNROLLED(int j = 0; j < CELLS_Y; j++)
#define FOR_CELLS FOR_ROWS FOR_UNROLLED(int i = 0; i < CELLS_X; i++)

RUN_TYPE(Row, CELLS_X);

typedef struct {
    Row row[CELLS_Y];
} Patch;
#define AT(patch, j, i) (patch).row[j].cell[i]

// The cells around a patch.
typedef struct {
    real left[CELLS_Y], right[CELLS_Y];
    Row below, above;
} Rim;

// One level's edges in local memory: [0] is the low side of each patch, [1] the high side.
typedef struct {
#if HAS_Y
    Row rows[2][THREADS];
#endif
#if !USE_SHUFFLE
    real columns[2][CELLS_Y][THREADS];
#elif !HAS_Y
    real nothing;
#endif
} Edges;

// A patch's coefficients in one row. What is alike in all rows is read from level 0's alone.
typedef struct {
    real g_x[CELLS_Y][CELLS_X + 1], g_y[CELLS_Y + 1][CELLS_X];
    Patch g_z, gain, source;  // g_z is of the high face
} Material;

// Where a work-item's patch lies.
typedef struct {
    int x, y;
    index_t offset[CELLS_Y];  // within a row of the grid, of the cells that stand for the patch's
    bool owns[CELLS_Y];
    int first_row, end_row;
} Place;

// What has been requested from memory and not yet used.
typedef struct {
    Patch u, resistivity, inverse_capacity, heating;
    int stored_row;
} Arrival;

typedef struct {
    Patch u[DEPTH], flux[DEPTH];
    Patch resistivity;  // of level 0's row
    Material material[DEPTH];
    Arrival arrival;
    int half_in_use;
    uint moved;
} Pipeline;

// One row's loads cannot cover the latency of memory, and there are no registers for more. So
// NVIDIA's second-level cache is asked for a later row.
FUNCTION void prefetch_patch(const Grid *grid, const Place *place, GLOBAL const real *array,
                             const int row)
{
#if NVIDIA_ARCH && ROWS_AHEAD
    GLOBAL const real *plane =
        array + offset_of(grid, min(row + ROWS_AHEAD, (int)grid->size[Z] - 1), 0, 0);
    if (RAGGED_WRAP) plane += min(max(place->x, 0), (int)grid->pitch - 1);
    FOR_ROWS asm volatile("prefetch.global.L2 [%0];" : : "l"(plane + place->offset[j]));
#endif
}

FUNCTION Patch load_patch(const Grid *grid, const Place *place, GLOBAL const real *array,
                          const int stored_row)
{
    GLOBAL const real *plane = array + offset_of(grid, stored_row, 0, 0);
    Patch patch;
    if (RAGGED_WRAP && (place->x < 0 || place->x + CELLS_X > (int)grid->size[X])) {
        FOR_CELLS AT(patch, j, i) = plane[place->offset[j] + stored(grid, X, place->x + i)];
    } else {
        GLOBAL const real *start = RAGGED_WRAP ? plane + place->x : plane;
        FOR_ROWS patch.row[j] = *(GLOBAL const Row *)(start + place->offset[j]);
    }
    prefetch_patch(grid, place, array, stored_row);
    return patch;
}

// Request row z of the field and of 1/k, and the row before it of the other arrays.
FUNCTION void request_row(const Grid *grid, const Place *place, Arrival *arrival, const int z,
                          GLOBAL const real *field, GLOBAL const real *resistivity,
                          GLOBAL const real *inverse_capacity, GLOBAL const real *heating)
{
    const int before = arrival->stored_row, last = (int)grid->size[Z] - 1;
    const int row = !WRAPS(Z) ? min(max(z, 0), last) : before == last ? 0 : before + 1;
    arrival->stored_row = row;
    arrival->u = load_patch(grid, place, field, row);
    if (PER_CELL_K) arrival->resistivity = load_patch(grid, place, resistivity, row);
    if (PER_CELL_C) arrival->inverse_capacity = load_patch(grid, place, inverse_capacity, before);
    if (PER_CELL_S) arrival->heating = load_patch(grid, place, heating, before);
}

FUNCTION void publish(LOCAL Edges *edges, const Patch *patch)
{
    const int item = local_id(0);
#if HAS_Y
    edges->rows[0][item] = patch->row[0];
    edges->rows[1][item] = patch->row[CELLS_Y - 1];
#endif
#if !USE_SHUFFLE
    FOR_ROWS {
        edges->columns[0][j][item] = AT(*patch, j, 0);
        edges->columns[1][j][item] = AT(*patch, j, CELLS_X - 1);
    }
#endif
}

// At a tile's edge this gives some other cells of the tile, which no stored result depends on.
FUNCTION Rim collect(LOCAL const Edges *edges, const Patch *patch)
{
    const int item = local_id(0);
    Rim rim = {{0}};
#if HAS_Y
    rim.below = edges->rows[1][item < THREADS_X ? item : item - THREADS_X];
    rim.above = edges->rows[0][item >= THREADS - THREADS_X ? item : item + THREADS_X];
#endif
    FOR_ROWS {
#if USE_SHUFFLE
        rim.left[j] = lane_real(AT(*patch, j, CELLS_X - 1), item - 1);
        rim.right[j] = lane_real(AT(*patch, j, 0), item + 1);
#else
        rim.left[j] = edges->columns[1][j][max(item - 1, 0)];
        rim.right[j] = edges->columns[0][j][min(item + 1, THREADS - 1)];
#endif
    }
    return rim;
}

// The patch with its rim: j and i may lie one beyond it, but not both.
FUNCTION real around(const Patch *patch, const Rim *rim, const int j, const int i)
{
    if (i < 0) return rim->left[j];
    if (i == CELLS_X) return rim->right[j];
    if (j < 0) return rim->below.cell[i];
    return j == CELLS_Y ? rim->above.cell[i] : AT(*patch, j, i);
}

// The conductances within a row, whose 1/k (unused in a uniform material) is `k` and `rim`.
FUNCTION void set_links(const Grid *grid, const Place *place, Material *material, const Patch *k,
                        const Rim *rim)
{
    FOR_ROWS
        FOR_UNROLLED(int i = 0; i <= CELLS_X; i++) {
            const real low = around(k, rim, j, i - 1), high = around(k, rim, j, i);
            material->g_x[j][i] = conductance(grid, X, place->x + i, low, high);
        }
    FOR_UNROLLED(int j = 0; j <= CELLS_Y; j++)
        FOR_UNROLLED(int i = 0; i < CELLS_X; i++) {
            const real low = around(k, rim, j - 1, i), high = around(k, rim, j, i);
            material->g_y[j][i] = conductance(grid, Y, place->y + j, low, high);
        }
}

FUNCTION void set_gains(const Grid *grid, const Place *place, Material *material,
                        const Patch *inverse_capacity)
{
    FOR_CELLS {
        const bool may_change = is_free(grid, Y, place->y + j) && is_free(grid, X, place->x + i);
        AT(material->gain, j, i) = gain_of(grid, may_change, AT(*inverse_capacity, j, i));
    }
}

FUNCTION void set_sources(const Grid *grid, const Place *place, Material *material,
                          const Patch *heating)
{
    FOR_CELLS
        AT(material->source, j, i) =
            plane_source(grid, place->y + j, place->x + i, AT(*heating, j, i));
}

// Level `level` takes `*passing` as its row `row + 1`, and leaves there its row `row`, a step on.
FUNCTION void step_level(const Grid *grid, const Place *place, Pipeline *state, const int level,
                         const Rim *rim, Patch *passing, const int row, const int steps,
                         const bool careful)
{
    const Material *own = &state->material[level], *common = &state->material[0];
    const Material *links = PER_CELL_K ? own : common;
    const Patch *u = &state->u[level];
    const real uniform_g_z =
        careful ? conductance(grid, Z, row + 1, 1, 1) : inner_conductance(grid, Z);
    const bool changes = !careful || (level < steps && is_free(grid, Z, row));
    real largest[CELLS_Y] = {0};
    Patch result;
    FOR_CELLS {
        const real centre = AT(*u, j, i), rise = AT(*passing, j, i) - centre;
        const real g_z = PER_CELL_K ? AT(own->g_z, j, i) : uniform_g_z;
        real flow = FIRST_FLOW(g_z, rise, AT(state->flux[level], j, i));
        AT(state->flux[level], j, i) = g_z * rise;
        if (HAS_SOURCE) {
            const real source = AT((PER_CELL_S ? own : common)->source, j, i);
            flow += careful ? with_z_faces(grid, row, source) : source;
        }
        if (HAS_Y)
            flow = ADD_FLOW(flow, links->g_y[j][i], centre - around(u, rim, j - 1, i),
                            links->g_y[j + 1][i], around(u, rim, j + 1, i) - centre);
        flow = ADD_FLOW(flow, links->g_x[j][i], centre - around(u, rim, j, i - 1),
                        links->g_x[j][i + 1], around(u, rim, j, i + 1) - centre);
        const real gain = AT((PER_CELL_C ? own : common)->gain, j, i);
        AT(result, j, i) = changes ? fma(gain, flow, centre) : centre;
        largest[j] = fmax(largest[j], fabs(AT(result, j, i) - centre));
    }
    if (careful && row >= place->first_row && row < place->end_row) {
        FOR_ROWS
            if (place->owns[j] && largest[j] >= grid->threshold) state->moved |= 1u << level;
    }
    state->u[level] = *passing;
    *passing = result;
}

// Row z enters the pipeline, and row z - DEPTH leaves it.
FUNCTION void march_row(const Grid *grid, const Place *place, Pipeline *state, LOCAL Edges *edges,
                        const int z, const int steps, const bool careful, GLOBAL const real *field,
                        GLOBAL real *next, GLOBAL const real *resistivity,
                        GLOBAL const real *inverse_capacity, GLOBAL const real *heating)
{
    const Arrival arrived = state->arrival;
    request_row(grid, place, &state->arrival, z + 1, field, resistivity, inverse_capacity, heating);
    Patch passing;
    FOR_CELLS {
        real u = or_ambient(grid, X, place->x + i, AT(arrived.u, j, i));
        if (careful) u = or_ambient(grid, Z, z, u);
        AT(passing, j, i) = or_ambient(grid, Y, place->y + j, u);
    }
    FOR_UNROLLED(int level = DEPTH - 1; level > 0; level--)
        state->material[level] = state->material[level - 1];
    Material *newest = &state->material[0];
    if (PER_CELL_C) set_gains(grid, place, newest, &arrived.inverse_capacity);
    if (PER_CELL_S) set_sources(grid, place, newest, &arrived.heating);

    FOR_UNROLLED(int first = 0; first < TRADED; first += LEVELS_AT_ONCE) {
        // The two halves of `edges` take turns, so a slow reader's half is not written meanwhile.
        state->half_in_use ^= LEVELS_AT_ONCE;
        LOCAL Edges *slots = edges + state->half_in_use;
        FOR_UNROLLED(int slot = 0; slot < LEVELS_AT_ONCE; slot++) {
            const int level = first + slot - PER_CELL_K;
            if (level < 0) publish(slots + slot, &state->resistivity);
            else if (level < DEPTH) publish(slots + slot, &state->u[level]);
        }
        if (HAS_Y || !USE_SHUFFLE) BARRIER();
        FOR_UNROLLED(int slot = 0; slot < LEVELS_AT_ONCE; slot++) {
            const int level = first + slot - PER_CELL_K;
            if (level < 0) {
                const Rim rim = collect(slots + slot, &state->resistivity);
                set_links(grid, place, newest, &state->resistivity, &rim);
                FOR_CELLS
                    AT(newest->g_z, j, i) = conductance(grid, Z, z, AT(state->resistivity, j, i),
                                                        AT(arrived.resistivity, j, i));
                state->resistivity = arrived.resistivity;
            } else if (level < DEPTH) {
                const Rim rim = collect(slots + slot, &state->u[level]);
                const int row = z - 1 - level;
                step_level(grid, place, state, level, &rim, &passing, row, steps, careful);
            }
        }
    }

    if (z - DEPTH >= place->first_row && z - DEPTH < place->end_row) {
        GLOBAL real *plane = next + offset_of(grid, z - DEPTH, 0, 0) + (RAGGED_WRAP ? place->x : 0);
        FOR_ROWS
            if (place->owns[j]) *(GLOBAL Row *)(plane + place->offset[j]) = passing.row[j];
    }
}

// The position of a work-item's patch along an axis, and the part of the axis that its tile owns.
typedef struct {
    int start, first_owned, end_owned;
} Span;

FUNCTION Span span_of(const int axis, const int tile, const int tiles, const int width,
                      const int halo, const int within, const int size)
{
    const int origin = tile * (width - 2 * halo) - (WRAPS(axis) || IS_COOLED(axis) ? halo : 0);
    const Span span = {origin + within, tile == 0 ? 0 : origin + halo,
                       tile == tiles - 1 ? size : min(size, origin + width - halo)};
    return span;
}

RESIDENT_KERNEL(MIN_GROUPS)
step_march(PASS_ARGUMENTS, const int tiles_x, const int tiles_y, const int chunk)
{
    SHARED Edges edges[2 * LEVELS_AT_ONCE];
    SHARED uint group_marks;
    OPEN_PASS_ARGUMENTS;
    if (run_has_halted(marks, mark)) return;
    const int item = local_id(0), group = (int)group_id(0), pitch = (int)grid.pitch;
    if (item == 0) group_marks = 0;
    BARRIER();

    const Span across =
        span_of(X, group % tiles_x, tiles_x, TILE_X, HALO_X, item % THREADS_X * CELLS_X, pitch);
    const Span down = span_of(Y, group / tiles_x % tiles_y, tiles_y, TILE_Y, HALO_Y,
                              item / THREADS_X * CELLS_Y, (int)grid.size[Y]);
    Place place;
    place.x = across.start;
    place.y = HAS_Y ? down.start : 0;
    place.first_row = (int)first_row + group / (tiles_x * tiles_y) * chunk;
    place.end_row = (int)min((index_t)place.first_row + chunk, end_row);
    // With RAGGED_WRAP, columns are found at each use.
    const int column = WRAPS(X) ? stored(&grid, X, place.x) : min(max(place.x, 0), pitch - CELLS_X);
    FOR_ROWS {
        const int y = place.y + j;
        place.offset[j] = offset_of(&grid, 0, stored(&grid, Y, y), RAGGED_WRAP ? 0 : column);
        place.owns[j] = place.x >= across.first_owned && place.x < across.end_owned
                        && y >= down.first_owned && y < down.end_owned;
    }

    Pipeline state = {{{{{{0}}}}}};
    const Rim no_rim = {{0}};
    if (!PER_CELL_K) set_links(&grid, &place, state.material, &state.resistivity, &no_rim);
    if (!PER_CELL_C) set_gains(&grid, &place, state.material, &state.arrival.inverse_capacity);
    if (!PER_CELL_S) set_sources(&grid, &place, state.material, &state.arrival.heating);
    int z = place.first_row - DEPTH;
    state.arrival.stored_row = stored(&grid, Z, z - 1);
    request_row(&grid, &place, &state.arrival, z, field, resistivity, inverse_capacity, heating);

    // From here to there, no level is at or next to a face of Z.
    const int first_plain = thorough || steps < DEPTH ? NEVER : WRAPS(Z) ? z : DEPTH + 2;
    const int end_plain = WRAPS(Z) ? NEVER : (int)grid.size[Z] - 1;
    int sample = place.first_row + DEPTH;
    const int end = place.end_row + DEPTH;
    while (z < end) {
        const int stop = min(min(end_plain, sample) - (ROWS_AT_ONCE - 1), end);
        if (z >= first_plain) {
            FOR_ROLLED(; z < stop;) {
                FOR_UNROLLED(int row = 0; row < ROWS_AT_ONCE; row++, z++)
                    march_row(&grid, &place, &state, edges, z, steps, false, field, next,
                              resistivity, inverse_capacity, heating);
            }
        }
        // At the end this may be one row more than is needed; it is not stored.
        march_row(&grid, &place, &state, edges, z, steps, true, field, next, resistivity,
                  inverse_capacity, heating);
        if (z++ == sample) sample += SAMPLE_PERIOD;
    }

    if (state.moved) atomic_or(&group_marks, state.moved);
    BARRIER();
    if (item == 0) atomic_or(&marks[mark], group_marks);
}
