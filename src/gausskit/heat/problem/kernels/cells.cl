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
#define FOR_RUN(cell, count)                                                             \
    for (index_t cell = global_id(0) * RUN, run_end = min(cell + RUN, (index_t)(count)); \
         cell < run_end; cell++)

FUNCTION index_t coordinate(const Cells cells, const index_t cell, const int axis)
{
    return cell / cells.stride[axis] % cells.size[axis];
}

// The cell `step` on. Past a face that is not periodic it is some cell of the opposite face, whose
// link is zero; that saves working out coordinates.
FUNCTION index_t neighbour(const Cells cells, const index_t cell, const int axis, const int step)
{
    const index_t other = cell + step * cells.stride[axis];
    if (cells.periodic >> axis & 1) {
        const bool at_end = coordinate(cells, cell, axis) == (step < 0 ? 0 : cells.size[axis] - 1);
        return at_end ? other - step * cells.size[axis] * cells.stride[axis] : other;
    }
    return (step < 0 ? other < 0 : other >= cells.count) ? other - step * cells.count : other;
}

FUNCTION real quotient(const real a, const real b) { return b > 0 ? a / b : 0; }

// The stencils take LANE_COUNT cells at once, from `cell` on but short of `end`. Where no lane is
// missing and no link reaches round an end, they are `plain`, and are read by whole vectors.
typedef struct {
    index_t cell, end;
    bool plain;
} Place;

#if RUN > 1 && IS_DOUBLE
typedef double8 Lanes;
#elif RUN > 1
typedef float8 Lanes;
#else
typedef real Lanes;
#endif
#define LANE_COUNT (RUN > 1 ? 8 : 1)

// Two copies of `statement`, so that the plain one is free of tests.
#define FOR_PLACES(at, cells, from, to, apart, statement)                                \
    for (index_t cell = from; cell < (to); cell += (apart) * LANE_COUNT) {               \
        if (!cells.periodic && cell >= cells.stride[0]                                   \
            && cell + LANE_COUNT <= min((index_t)(to), cells.count - cells.stride[0])) { \
            const Place at = {cell, to, true};                                           \
            statement;                                                                   \
        } else {                                                                         \
            const Place at = {cell, to, false};                                          \
            statement;                                                                   \
        }                                                                                \
    }
#define OVER_CELLS(at, cells, statement)                                \
    const index_t run_end = min((global_id(0) + 1) * RUN, cells.count); \
    FOR_PLACES(at, cells, global_id(0) * RUN, run_end, 1, statement)

#if RUN > 1
// A copy for each use would take seconds to compile.
static __attribute__((noinline)) void gather_lanes(real *lanes, const Cells *cells, Values x,
                                                   const index_t first, const index_t end,
                                                   const int axis, const int step)
{
    const index_t start = step ? neighbour(*cells, first, axis, step) : first;
    if (!(step && cells->periodic >> axis & 1) && first + LANE_COUNT <= end
        && start + LANE_COUNT <= cells->count) {
        vstore8(vload8(0, x + start), 0, lanes);
        return;
    }
    FOR_ROLLED(int lane = 0; lane < LANE_COUNT; lane++) {
        const index_t cell = min(first + lane, end - 1);
        lanes[lane] = x[step ? neighbour(*cells, cell, axis, step) : cell];
    }
}
#endif

// The values `step` cells on along the axis, which may be none.
FUNCTION Lanes beside(const Cells cells, Values x, const Place at, const int axis, const int step)
{
#if RUN > 1
    if (at.plain) return vload8(0, x + at.cell + step * cells.stride[axis]);
    real lanes[LANE_COUNT];
    gather_lanes(lanes, &cells, x, at.cell, at.end, axis, step);
    return vload8(0, lanes);
#else
    if (at.plain || !step) return x[at.cell + step * cells.stride[axis]];
    return x[neighbour(cells, at.cell, axis, step)];
#endif
}
#define HERE(x) beside(cells, x, at, 0, 0)

FUNCTION void put(GLOBAL real *out, const Place at, const Lanes values)
{
#if RUN > 1
    real lanes[LANE_COUNT];
    if (at.plain) vstore8(values, 0, out + at.cell);
    else vstore8(values, 0, lanes);
    FOR_ROLLED(int lane = 0; !at.plain && lane < LANE_COUNT && at.cell + lane < at.end; lane++)
        out[at.cell + lane] = lanes[lane];
#else
    out[at.cell] = values;
#endif
}

typedef struct {
    Lanes ground, below[NDIM], above[NDIM];
} Conductances;

FUNCTION Conductances conductances(const Cells cells, Values links, const Place at)
{
    Conductances g;
    g.ground = HERE(links + NDIM * cells.count);
    FOR_AXES(axis) {
        g.below[axis] = HERE(links + axis * cells.count);
        g.above[axis] = beside(cells, links + axis * cells.count, at, axis, 1);
    }
    return g;
}

FUNCTION Lanes sum_of(const Conductances g)
{
    Lanes total = g.ground;
    FOR_AXES(axis) total += g.below[axis] + g.above[axis];
    return total;
}

// The net inflow at the temperatures `x`. Every product that feeds a sum is an explicit fma, so that
// both copies of a loop round alike.
FUNCTION Lanes inflow_through(const Cells cells, const Conductances g, const Lanes source, Values x,
                              const Place at)
{
    const Lanes own = HERE(x);
    Lanes flow = fma(g.ground, 0 - own, source);
    FOR_AXES(axis) {
        // An axis's two flows nearly cancel, so they meet before anything is added to them.
        const Lanes from_below = g.below[axis] * (beside(cells, x, at, axis, -1) - own);
        flow += fma(g.above[axis], beside(cells, x, at, axis, 1) - own, from_below);
    }
    return flow;
}

#define total_link(cells, links, at) sum_of(conductances(cells, links, at))
#define inflow(cells, links, source, x, at) \
    inflow_through(cells, conductances(cells, links, at), source, x, at)
