// A problem's network, worked out cell by cell as discretisation.py does it in NumPy.
//
// faces.cl has the problem's arguments and the defines, such as NDIM. Radiating surfaces come as
// `tangents`: three rows, with a column for each of the rising `radiating_cells`.

#include "faces.cl"

typedef struct {
    index_t count;
    const GLOBAL index_t *cells;
    Values tangents;
} Radiating;

typedef struct {
    real link[3][2];  // below and above
    real ground, ambient, heating, capacity;
} Terms;

#define PROBLEM                                                                      \
    STATEMENT, const index_t radiating_count, ARRAY(const index_t, radiating_cells), \
        ARRAY(const real, tangents)
#define OPEN_PROBLEM                       \
    OPEN_STATEMENT;                        \
    OPEN(radiating_cells), OPEN(tangents); \
    const Radiating radiating = {radiating_count, radiating_cells, tangents}

// This running mean leaves one ambient temperature exact, however many faces have it.
FUNCTION void add_surface(Terms *terms, const real ground, const real ambient, const real inflow)
{
    terms->ground += ground;
    const real share = ground == terms->ground ? ground > 0 : ground / terms->ground;
    terms->ambient = fma(share, ambient - terms->ambient, terms->ambient);
    terms->heating += inflow;
}

OUTLINED Terms terms_at(const Constants *p, const Arrays arrays, const Radiating radiating,
                        const index_t cell)
{
    Terms terms = {{{0}}};
    index_t at[3];
    real width[3], volume = label_of(p, arrays, cell) ? 0 : p->per_volume;
    FOR_AXES(axis) {
        at[axis] = coordinate(p->cells, cell, axis);
        volume *= width[axis] = width_at(p, arrays, axis, at[axis]);
    }
    FOR_AXES(axis) {
        real area = 2;
        FOR_AXES(other) area *= other == axis ? 1 : width[other];
        const real own = resistance(p, arrays, cell, axis, at[axis]);
        FOR_UNROLLED(int above = 0; above < 2; above++) {
            const index_t size = p->cells.size[axis], next = at[axis] + 2 * above - 1;
            const index_t i = next < 0 ? size - 1 : next == size ? 0 : next;
            const index_t other = cell + (i - at[axis]) * p->cells.stride[axis];
            if (i == next || p->cells.periodic >> axis & 1)
                terms.link[axis][above] = area / (own + resistance(p, arrays, other, axis, i));
        }
    }
    terms.capacity = volume * value_of(p, arrays, CAPACITY, cell);
    terms.heating = volume * value_of(p, arrays, SOURCE, cell);
    if (!may_have_surface(p, arrays, cell)) return terms;
    FOR_ROLLED(int number = 0; number < 2 * NDIM; number++) {
        const Face face = face_at(p, arrays, cell, number);
        if (face.kind == LINEAR || face.kind == FIXED_LAYER)
            add_surface(&terms, face.area / (face.depth + face.film), face.ambient,
                        face.area * face.inflow);
    }
    index_t low = 0;
    for (index_t high = radiating.count; low < high;) {
        const index_t middle = (low + high) / 2;
        if (radiating.cells[middle] < cell) low = middle + 1;
        else high = middle;
    }
    if (low < radiating.count && radiating.cells[low] == cell) {
        Values tangent = radiating.tangents + low;
        add_surface(&terms, tangent[0], tangent[radiating.count], tangent[2 * radiating.count]);
    }
    return terms;
}

// `capacities` may be `sources`, which are written last.
KERNEL assemble(PROBLEM, ARRAY(real, links), ARRAY(real, sources), ARRAY(real, capacities))
{
    OPEN_PROBLEM;
    OPEN(links), OPEN(sources), OPEN(capacities);
    FOR_RUN(cell, p.cells.count) {
        const Terms terms = terms_at(&p, arrays, radiating, cell);
        FOR_AXES(axis) links[axis * p.cells.count + cell] = terms.link[axis][0];
        links[NDIM * p.cells.count + cell] = terms.ground;
        capacities[cell] = terms.capacity;
        sources[cell] = fma(terms.ground, terms.ambient, terms.heating);
    }
}

// For islands.cl: the temperature that each cell meets, and its negative, or else minus infinity.
// Both are infinite in a heated cell. The capacities have no unit that could overflow.
KERNEL surroundings(PROBLEM, ARRAY(real, hottest), ARRAY(real, minus_coldest),
                    ARRAY(real, capacities))
{
    OPEN_PROBLEM;
    OPEN(hottest), OPEN(minus_coldest), OPEN(capacities);
    FOR_RUN(cell, p.cells.count) {
        const Terms terms = terms_at(&p, arrays, radiating, cell);
        const bool is_heated = terms.heating != 0, is_met = terms.ground > 0;
        hottest[cell] = is_heated ? INFINITY : is_met ? terms.ambient : -INFINITY;
        minus_coldest[cell] = is_heated ? INFINITY : is_met ? -terms.ambient : -INFINITY;
        capacities[cell] = terms.capacity / p.per_volume;
    }
}

// Add one cell to the first seven `sums`, as blocks.py does.
FUNCTION void add_cell(real *sums, const Cells cells, const Terms terms, Values u,
                       const index_t cell, const real start, const real dt, const real steps)
{
    const real own = u[cell], change = own - start;
    real flow = fma(terms.ground, terms.ambient - own, terms.heating), total = terms.ground;
    FOR_AXES(axis) {
        const real below = terms.link[axis][0], above = terms.link[axis][1];
        flow += below * (u[neighbour(cells, cell, axis, -1)] - own)
                + above * (u[neighbour(cells, cell, axis, 1)] - own);
        total += below + above;
    }
    const real wanted = dt * quotient(flow, terms.capacity), applied = (own + wanted) - own;
    const real gap = nextafter(fabs(own), (real)INFINITY) - fabs(own);
    const real variation = applied == 0 ? 0 : 2 * fabs(wanted - change / steps) / gap;
    sums[0] = fmax(sums[0], quotient(fabs(flow), total));
    sums[1] += flow;
    sums[2] += fabs(terms.heating);
    sums[3] += terms.ground;
    sums[4] += terms.capacity;
    sums[5] += terms.capacity * (applied - wanted) / fmax(variation, (real)1) / dt;
    sums[6] += terms.capacity * fabs(change);
}

// The 13 values of blocks.BlockSums, for each of `lanes` work-items that share a block's lines of cells
// between them. `corners` holds each block's first cell and then its size.
RESIDENT_KERNEL(1)
sum_blocks(PROBLEM, index_t blocks, index_t lanes, ARRAY(const index_t, corners), ARRAY(real, out),
           ARRAY(const real, u), ARRAY(const real, start), real dt, real steps)
{
    OPEN_PROBLEM;
    OPEN(corners), OPEN(out), OPEN(u), OPEN(start);
    if (global_id(0) / lanes >= blocks) return;
    corners += 2 * NDIM * (global_id(0) / lanes);
    real sums[13] = {0};
    FOR_AXES(axis) {
        index_t lines = 1;
        FOR_AXES(other) lines *= other == axis ? 1 : corners[NDIM + other];
        for (index_t line = global_id(0) % lanes; line < lines; line += lanes) {
            index_t cell = 0, rest = line;
            FOR_UNROLLED(int other = NDIM - 1; other >= 0; other--) {
                const index_t size = other == axis ? 1 : corners[NDIM + other];
                cell += (corners[other] + rest % size) * p.cells.stride[other];
                rest /= size;
            }
            real series = 0;
            FOR_ROLLED(index_t i = 0; i < corners[NDIM + axis]; i++, cell += p.cells.stride[axis]) {
                const Terms terms = terms_at(&p, arrays, radiating, cell);
                if (i) series += quotient(1, terms.link[axis][0]);
                else sums[7 + 2 * axis] += terms.link[axis][0];
                if (axis == NDIM - 1)
                    add_cell(sums, p.cells, terms, u, cell, start[cell], dt, steps);
            }
            sums[8 + 2 * axis] += quotient(1, series);
        }
    }
    FOR_UNROLLED(int i = 0; i < 13; i++) out[13 * global_id(0) + i] = sums[i];
}
