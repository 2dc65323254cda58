// The heat balance of each cell, as problem.py defines it and scheme.py scales it.
//
// balance.py has the same arithmetic in NumPy, and cells.cl the data layout. `grid` is the whole
// grid. `box` is its free part, which begins one cell in along the axes set in `fixed_low`.

#include "cells.cl"

// `constants` holds these for each axis, the faces' values low then high; and after them the rest.
enum { WEIGHT = 0, CONTACT = 1, AMBIENT = 3, INFLOW = 5, PER_AXIS = 7 };
enum { SOURCE = 3 * PER_AXIS, CAPACITY };
// The bits of `per_cell`.
enum { HAS_CONDUCTIVITY = 1, HAS_CAPACITY = 2, HAS_SOURCE = 4 };

typedef struct {
    Grid grid;
    int per_cell;
    const GLOBAL real *constants, *conductivity, *capacity, *source;
} Problem;

#define PROBLEM                                                                                  \
    GRID(grid), index_t per_cell, ARRAY(const real, constants), ARRAY(const real, conductivity), \
        ARRAY(const real, capacity), ARRAY(const real, source)
#define OPEN_PROBLEM    \
    OPEN_GRID(grid);    \
    OPEN(constants);    \
    OPEN(conductivity); \
    OPEN(capacity);     \
    OPEN(source);       \
    const Problem problem = {grid, (int)per_cell, constants, conductivity, capacity, source}

FUNCTION real resistivity(Problem problem, Point p)
{
    return 1 / fabs(problem.conductivity[offset_in(problem.grid.size, p)]);
}

FUNCTION real conductance(Problem problem, Point p, int axis, int above)
{
    const real weight = problem.constants[axis * PER_AXIS + WEIGHT];
    const real contact = problem.constants[axis * PER_AXIS + CONTACT + above];
    const index_t at = neighbour(problem.grid, p, axis, 2 * above - 1);
    if (!(problem.per_cell & HAS_CONDUCTIVITY)) return at < 0 ? contact : weight;
    const real beyond = at < 0 ? contact : resistivity(problem, moved(p, axis, at));
    return weight / (resistivity(problem, p) + beyond);
}

FUNCTION real source_at(Problem problem, Point p)
{
    real heat = problem.constants[SOURCE];
    if (problem.per_cell & HAS_SOURCE) heat *= problem.source[offset_in(problem.grid.size, p)];
    FOR_EACH_AXIS(axis, problem.grid) {
        if (p.along[axis] == 0) heat += problem.constants[axis * PER_AXIS + INFLOW];
        if (p.along[axis] == problem.grid.size.along[axis] - 1)
            heat += problem.constants[axis * PER_AXIS + INFLOW + 1];
    }
    return heat;
}

FUNCTION real inflow_at(Problem problem, Values u, Point p)
{
    const Grid grid = problem.grid;
    const real own = u[offset_in(grid.size, p)];
    real heat = source_at(problem, p);
    FOR_EACH_AXIS(axis, grid) {
        // An axis's two flows nearly cancel, so they meet before anything is added to them.
        real both = 0;
        FOR_UNROLLED(int above = 0; above < 2; above++) {
            const index_t at = neighbour(grid, p, axis, 2 * above - 1);
            const real other = at < 0 ? problem.constants[axis * PER_AXIS + AMBIENT + above]
                                      : u[offset_in(grid.size, moved(p, axis, at))];
            both += conductance(problem, p, axis, above) * (other - own);
        }
        heat += both;
    }
    return heat;
}

FUNCTION Point in_grid(Point p, index_t fixed_low)
{
    FOR_UNROLLED(int axis = 0; axis < 3; axis++) p.along[axis] += fixed_low >> axis & 1;
    return p;
}

// Over the widened box.
KERNEL make_links(PROBLEM, GRID(box), index_t fixed_low, ARRAY(real, links))
{
    OPEN_PROBLEM;
    OPEN_GRID(box);
    OPEN(links);
    const Point places = widened(box);
    FOR_EACH_CELL(p, places) {
        FOR_EACH_AXIS(axis, box) {
            const int last = p.along[axis] == box.size.along[axis];
            const Point cell = in_grid(moved(p, axis, p.along[axis] - last), fixed_low);
            links[link_offset(box, p, axis)] =
                is_link(box, p, axis) ? conductance(problem, cell, axis, last) : 0;
        }
    }
}

KERNEL imbalance(PROBLEM, GRID(box), index_t fixed_low, ARRAY(real, out), ARRAY(const real, u))
{
    OPEN_PROBLEM;
    OPEN_GRID(box);
    OPEN(out);
    OPEN(u);
    FOR_EACH_CELL(p, box.size)
        out[offset_in(box.size, p)] = inflow_at(problem, u, in_grid(p, fixed_low));
}

KERNEL correct(PROBLEM, GRID(box), index_t fixed_low, ARRAY(real, u), real factor,
               ARRAY(const real, x))
{
    OPEN_GRID(grid);
    OPEN_GRID(box);
    OPEN(u);
    OPEN(x);
    FOR_EACH_CELL(p, box.size)
        u[offset_in(grid.size, in_grid(p, fixed_low))] += factor * x[offset_in(box.size, p)];
}

// The nine values of balance.Blocks, for each of `lanes` work-items that share a block's lines of
// cells between them. `corners` holds each block's first cell and then its size.
KERNEL sum_blocks(PROBLEM, index_t blocks, index_t lanes, ARRAY(const index_t, corners),
                  ARRAY(real, out), ARRAY(const real, u))
{
    OPEN_PROBLEM;
    OPEN(corners);
    OPEN(out);
    OPEN(u);
    const index_t block = global_id(0) / lanes, lane = global_id(0) % lanes;
    if (block >= blocks) return;
    corners += 6 * block;
    out += 9 * global_id(0);
    const Point size = {{corners[3], corners[4], corners[5]}};
    real heat = 0, gross = 0, stored = 0, local_error = 0, lowest = INFINITY, highest = -INFINITY;
    FOR_ROLLED(int axis = grid.first_axis; axis < 3; axis++) {
        const Point ends = moved(size, axis, 1);
        const index_t length = coordinate(size, axis);
        const bool uniform = !(per_cell & HAS_CONDUCTIVITY);
        real through = 0;
        for (index_t line = lane; line < ends.along[0] * ends.along[1] * ends.along[2];
             line += lanes) {
            const Point start = {{corners[0] + line / ends.along[2] / ends.along[1],
                                  corners[1] + line / ends.along[2] % ends.along[1],
                                  corners[2] + line % ends.along[2]}};
            real resistance = uniform ? length : 0;
            for (index_t step = 0; step < length && (axis == 2 || !uniform); step++) {
                const Point p = moved(start, axis, coordinate(start, axis) + step);
                const index_t cell = offset_in(grid.size, p);
                if (!uniform) resistance += quotient(2, conductivity[cell]);
                if (axis == 2) {
                    const real inflow = inflow_at(problem, u, p);
                    real total = 0;
                    FOR_EACH_AXIS(a, grid)
                        total += conductance(problem, p, a, 0) + conductance(problem, p, a, 1);
                    heat += inflow;
                    lowest = fmin(lowest, u[cell]);
                    highest = fmax(highest, u[cell]);
                    local_error = fmax(local_error, quotient(fabs(inflow), total));
                    gross += fabs(source_at(problem, p));
                    stored += per_cell & HAS_CAPACITY ? capacity[cell] : constants[CAPACITY];
                }
            }
            through += quotient(constants[axis * PER_AXIS + WEIGHT], resistance);
        }
        out[6 + axis] = through;
    }
    out[0] = heat;
    out[1] = gross;
    out[2] = stored;
    out[3] = lowest;
    out[4] = highest;
    out[5] = local_error;
}
