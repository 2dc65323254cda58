// A problem's network, worked out cell by cell as discretisation.py does it in NumPy.
//
// cells.cl has the data layout and the defines NDIM and RUN. An array is read at its `step`
// times the cell's number, so that one value can stand for all. `surface` has three rows, with a
// column for each of the rising `surface_cells`.

#include "cells.cl"

// The arrays of reals. There is a conductivity and a width for each axis.
enum { CONDUCTIVITY = 0, CAPACITY = 3, SOURCE, WIDTH, ARRAYS = WIDTH + 3 };

typedef struct {
    Cells cells;
    index_t first_free[3], end_free[3], step[ARRAYS], solid_step, surfaces;
    real conductivity_unit, per_volume;
} Constants;

typedef struct {
    Values of[ARRAYS];
    const GLOBAL unsigned char *solid;
    const GLOBAL index_t *surface_cells;
    Values surface;
} Arrays;

typedef struct {
    real link[3][2];  // below and above
    real ground, ambient, heating, capacity;
} Terms;

#define PROBLEM                                                                                   \
    const Constants p, ARRAY(const real, k0), ARRAY(const real, k1), ARRAY(const real, k2),       \
        ARRAY(const real, c), ARRAY(const real, q), ARRAY(const real, w0), ARRAY(const real, w1), \
        ARRAY(const real, w2), ARRAY(const unsigned char, solid),                                 \
        ARRAY(const index_t, surface_cells), ARRAY(const real, surface)
#define OPEN_PROBLEM                                                              \
    OPEN(k0), OPEN(k1), OPEN(k2), OPEN(c), OPEN(q), OPEN(w0), OPEN(w1), OPEN(w2); \
    OPEN(solid), OPEN(surface_cells), OPEN(surface);                              \
    const Arrays arrays = {{k0, k1, k2, c, q, w0, w1, w2}, solid, surface_cells, surface}

FUNCTION real value_of(const Constants *p, const Arrays arrays, const int which, const index_t i)
{
    return arrays.of[which][i * p->step[which]];
}

FUNCTION real width_at(const Constants *p, const Arrays arrays, const int axis, const index_t i)
{
    const bool is_free = i >= p->first_free[axis] && i < p->end_free[axis];
    return is_free ? value_of(p, arrays, WIDTH + axis, i) : 0;
}

// Twice the resistance of a unit area of half the cell, which is the i-th along the axis.
FUNCTION real resistance(const Constants *p, const Arrays arrays, const index_t cell,
                         const int axis, const index_t i)
{
    const real k = fabs(value_of(p, arrays, CONDUCTIVITY + axis, cell)) / p->conductivity_unit;
    const real width = width_at(p, arrays, axis, i);
    return width > 0 && arrays.solid[cell * p->solid_step] ? width / k : INFINITY;
}

FUNCTION Terms terms_at(const Constants *p, const Arrays arrays, const index_t cell)
{
    Terms terms = {{{0}}};
    index_t at[3];
    real width[3], volume = arrays.solid[cell * p->solid_step] ? p->per_volume : 0;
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
    index_t low = 0;
    for (index_t high = p->surfaces; low < high;) {
        const index_t middle = (low + high) / 2;
        if (arrays.surface_cells[middle] < cell) low = middle + 1;
        else high = middle;
    }
    if (low < p->surfaces && arrays.surface_cells[low] == cell) {
        terms.ground = arrays.surface[low];
        terms.ambient = arrays.surface[p->surfaces + low];
        terms.heating += arrays.surface[2 * p->surfaces + low];
    }
    return terms;
}

// `capacities` may be `sources`, which are written last.
KERNEL assemble(PROBLEM, ARRAY(real, links), ARRAY(real, sources), ARRAY(real, capacities))
{
    OPEN_PROBLEM;
    OPEN(links), OPEN(sources), OPEN(capacities);
    FOR_RUN(cell, p.cells.count) {
        const Terms terms = terms_at(&p, arrays, cell);
        FOR_AXES(axis) links[axis * p.cells.count + cell] = terms.link[axis][0];
        links[NDIM * p.cells.count + cell] = terms.ground;
        capacities[cell] = terms.capacity;
        sources[cell] = fma(terms.ground, terms.ambient, terms.heating);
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
KERNEL sum_blocks(PROBLEM, index_t blocks, index_t lanes, ARRAY(const index_t, corners),
                  ARRAY(real, out), ARRAY(const real, u), ARRAY(const real, start), real dt,
                  real steps)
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
                const Terms terms = terms_at(&p, arrays, cell);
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
