// The cells of a grid, packed in C order, and how work-items share them.
//
// Links are stored axis after axis and then to ground, each over the whole grid. The link at a cell
// leads to its neighbour below (see network.py).
//
// Defines:
//   NDIM
//   RUN    the consecutive cells of one work-item: one on a GPU, many on a CPU

typedef const GLOBAL real *Values;
typedef struct {
    index_t size[3], stride[3], count;
    index_t periodic;  // a bit for each axis
} Cells;

#define FOR_AXES(axis) FOR_UNROLLED(int axis = 0; axis < NDIM; axis++)
#define FOR_RUN(cell, count)                                                                     \
    for (index_t cell = global_id(0) * RUN, end = min(cell + RUN, (index_t)(count)); cell < end; \
         cell++)

// A run that no link leaves round an end gets a copy of the loop that a CPU can vectorise.
#define OVER_CELLS(cells, statement)                                        \
    if (RUN > 1 && !cells.periodic && global_id(0) * RUN >= cells.stride[0] \
        && (global_id(0) + 1) * RUN + cells.stride[0] <= cells.count) {     \
        const bool wraps = false;                                           \
        FOR_RUN(cell, cells.count) statement;                               \
    } else {                                                                \
        const bool wraps = true;                                            \
        FOR_RUN(cell, cells.count) statement;                               \
    }

FUNCTION index_t coordinate(const Cells cells, const index_t cell, const int axis)
{
    return cell / cells.stride[axis] % cells.size[axis];
}

// The cell `step` on. Past a face that is not periodic it is some cell of the opposite face, whose
// link is zero; that saves working out coordinates.
FUNCTION index_t neighbour(const Cells cells, const index_t cell, const int axis, const int step,
                           const bool wraps)
{
    const index_t other = cell + step * cells.stride[axis];
    if (!wraps) return other;
    if (cells.periodic >> axis & 1) {
        const bool at_end = coordinate(cells, cell, axis) == (step < 0 ? 0 : cells.size[axis] - 1);
        return at_end ? other - step * cells.size[axis] * cells.stride[axis] : other;
    }
    return (step < 0 ? other < 0 : other >= cells.count) ? other - step * cells.count : other;
}

FUNCTION real quotient(const real a, const real b) { return b > 0 ? a / b : 0; }

FUNCTION real total_link(const Cells cells, Values links, const index_t cell, const bool wraps)
{
    real total = links[NDIM * cells.count + cell];
    FOR_AXES(axis) {
        Values along = links + axis * cells.count;
        total += along[cell] + along[neighbour(cells, cell, axis, 1, wraps)];
    }
    return total;
}

// The net inflow at the temperatures `x`. Every product that feeds a sum is an explicit fma, so that
// both copies of a loop round alike.
FUNCTION real inflow(const Cells cells, Values links, const real source, Values x,
                     const index_t cell, const bool wraps)
{
    const real own = x[cell];
    real flow = fma(-links[NDIM * cells.count + cell], own, source);
    FOR_AXES(axis) {
        Values along = links + axis * cells.count;
        const index_t above = neighbour(cells, cell, axis, 1, wraps);
        // An axis's two flows nearly cancel, so they meet before anything is added to them.
        const real from_below = along[cell] * (x[neighbour(cells, cell, axis, -1, wraps)] - own);
        flow += fma(along[above], x[above] - own, from_below);
    }
    return flow;
}
