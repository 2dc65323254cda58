// Cells and links of a grid, for the steady-state kernels.
//
// A grid always has three axes here: those before `first_axis` are padding of length 1. Cells are
// packed in C order. Links are stored axis after axis, each over the grid widened by one along
// every real axis; the link at a cell leads to its lower neighbour (see network.py).
//
// One work-item takes RUN consecutive cells of a row: one on a GPU, many on a CPU.

typedef const GLOBAL real *Values;
typedef struct {
    index_t along[3];
} Point;
typedef struct {
    Point size;
    int first_axis, periodic;
} Grid;

#define GRID(name) index_t name##0, index_t name##1, index_t name##2, index_t name##_kind
#define OPEN_GRID(name) \
    const Grid name = { \
        {{name##0, name##1, name##2}}, (int)(name##_kind >> 3), (int)(name##_kind & 7)}

#define FOR_EACH_AXIS(axis, grid)                \
    FOR_UNROLLED(int axis = 0; axis < 3; axis++) \
        if (axis == 2 || axis >= grid.first_axis)

#define FOR_EACH_CELL(p, extent)                                                     \
    Point p = first_cell(extent);                                                    \
    const index_t row_end = p.along[0] < extent.along[0] ? extent.along[2] : 0;      \
    const index_t run_end = p.along[2] + RUN < row_end ? p.along[2] + RUN : row_end; \
    for (; p.along[2] < run_end; p.along[2]++)

FUNCTION Point first_cell(Point size)
{
    const index_t runs = (size.along[2] + RUN - 1) / RUN;
    const index_t row = global_id(0) / runs, plane = row / size.along[1];
    const Point p = {{plane, row - plane * size.along[1], (global_id(0) - row * runs) * RUN}};
    return p;
}

// These two select rather than index, so that a point stays in registers whatever the axis.
FUNCTION index_t coordinate(Point p, int axis)
{
    return axis == 0 ? p.along[0] : axis == 1 ? p.along[1] : p.along[2];
}

FUNCTION Point moved(Point p, int axis, index_t to)
{
    FOR_UNROLLED(int a = 0; a < 3; a++) p.along[a] = a == axis ? to : p.along[a];
    return p;
}

FUNCTION bool is_periodic(Grid grid, int axis) { return grid.periodic >> axis & 1; }

// The coordinate `step` cells on from `p`, wrapped round if periodic; -1 outside the grid.
FUNCTION index_t neighbour(Grid grid, Point p, int axis, int step)
{
    const index_t at = coordinate(p, axis) + step, count = coordinate(grid.size, axis);
    if (at >= 0 && at < count) return at;
    return !is_periodic(grid, axis) ? -1 : at < 0 ? count - 1 : 0;
}

FUNCTION index_t offset_in(Point size, Point p)
{
    return (p.along[0] * size.along[1] + p.along[1]) * size.along[2] + p.along[2];
}

FUNCTION Point widened(Grid grid)
{
    FOR_EACH_AXIS(axis, grid) grid.size.along[axis]++;
    return grid.size;
}

FUNCTION index_t link_offset(Grid grid, Point p, int axis)
{
    const Point size = widened(grid);
    p.along[0] += (axis - grid.first_axis) * size.along[0];
    return offset_in(size, p);
}

// Whether a place in the widened grid holds a link along `axis` that can carry heat.
FUNCTION bool is_link(Grid grid, Point p, int axis)
{
    bool inside = !(is_periodic(grid, axis) && coordinate(grid.size, axis) == 1);
    FOR_UNROLLED(int a = 0; a < 3; a++)
        inside = inside && (a == axis || p.along[a] < grid.size.along[a]);
    return inside;
}

FUNCTION real quotient(real a, real b) { return b > 0 ? a / b : 0; }
