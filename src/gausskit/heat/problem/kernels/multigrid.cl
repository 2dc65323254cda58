// The operations of multigrid.py on a network of conductances, one pass over memory each.
//
// network.py has the same arithmetic in NumPy, and cells.cl the data layout. A coarse grid keeps
// the even cells along one axis; an odd cell follows its two neighbours along that axis in
// proportion to its links with them.

#include "cells.cl"

FUNCTION real link_at(Values links, Grid grid, Point p, int axis, int above)
{
    return links[link_offset(grid, moved(p, axis, coordinate(p, axis) + above), axis)];
}

FUNCTION real total_link(Values links, Grid grid, Point p)
{
    real total = 0;
    FOR_EACH_AXIS(axis, grid)
        total += link_at(links, grid, p, axis, 0) + link_at(links, grid, p, axis, 1);
    return total;
}

// The value `step` cells on; ground is at zero.
FUNCTION real value_beside(Values x, Grid grid, Point p, int axis, int step)
{
    const index_t at = neighbour(grid, p, axis, step);
    return at < 0 ? 0 : x[offset_in(grid.size, moved(p, axis, at))];
}

FUNCTION real outflow_at(Values links, Grid grid, Values x, Point p)
{
    const real own = x[offset_in(grid.size, p)];
    real flow = 0;
    FOR_EACH_AXIS(axis, grid)
        flow += link_at(links, grid, p, axis, 0) * (own - value_beside(x, grid, p, axis, -1))
                + link_at(links, grid, p, axis, 1) * (own - value_beside(x, grid, p, axis, 1));
    return flow;
}

// How much the odd cell `p` follows its neighbour below, or above.
FUNCTION real odd_weight(Values links, Grid grid, Point p, int axis, int above)
{
    const real low = link_at(links, grid, p, axis, 0), high = link_at(links, grid, p, axis, 1);
    return quotient(above ? high : low, low + high);
}

// The odd cell just below or above the even cell `p`, or -1.
FUNCTION index_t odd_beside(Grid grid, Point p, int axis, int above)
{
    const index_t at = neighbour(grid, p, axis, above ? 1 : -1);
    return at > 0 && (at & 1) ? at : -1;
}

FUNCTION Grid halved(Grid grid, int axis)
{
    grid.size = moved(grid.size, axis, (coordinate(grid.size, axis) + 1) / 2);
    return grid;
}

KERNEL outflow(GRID(grid), ARRAY(const real, links), ARRAY(real, out), ARRAY(const real, x))
{
    OPEN_GRID(grid);
    OPEN(links);
    OPEN(out);
    OPEN(x);
    FOR_EACH_CELL(p, grid.size) out[offset_in(grid.size, p)] = outflow_at(links, grid, x, p);
}

KERNEL residual(GRID(grid), ARRAY(const real, links), ARRAY(real, out), ARRAY(const real, b),
                ARRAY(const real, x))
{
    OPEN_GRID(grid);
    OPEN(links);
    OPEN(out);
    OPEN(b);
    OPEN(x);
    FOR_EACH_CELL(p, grid.size) {
        const index_t cell = offset_in(grid.size, p);
        out[cell] = b[cell] - outflow_at(links, grid, x, p);
    }
}

KERNEL relax_from_zero(GRID(grid), ARRAY(const real, links), ARRAY(real, out), ARRAY(const real, b),
                       real weight)
{
    OPEN_GRID(grid);
    OPEN(links);
    OPEN(out);
    OPEN(b);
    FOR_EACH_CELL(p, grid.size) {
        const index_t cell = offset_in(grid.size, p);
        out[cell] = weight * quotient(b[cell], total_link(links, grid, p));
    }
}

KERNEL relax(GRID(grid), ARRAY(const real, links), ARRAY(real, out), ARRAY(const real, b),
             ARRAY(const real, x), real weight)
{
    OPEN_GRID(grid);
    OPEN(links);
    OPEN(out);
    OPEN(b);
    OPEN(x);
    FOR_EACH_CELL(p, grid.size) {
        const index_t cell = offset_in(grid.size, p);
        const real surplus = b[cell] - outflow_at(links, grid, x, p);
        out[cell] = x[cell] + weight * quotient(surplus, total_link(links, grid, p));
    }
}

// Over the coarse cells.
KERNEL gather(GRID(grid), ARRAY(const real, links), ARRAY(real, out), ARRAY(const real, fine),
              index_t axis)
{
    OPEN_GRID(grid);
    OPEN(links);
    OPEN(out);
    OPEN(fine);
    const Grid coarse = halved(grid, axis);
    FOR_EACH_CELL(c, coarse.size) {
        const Point even = moved(c, axis, 2 * coordinate(c, axis));
        real heat = fine[offset_in(grid.size, even)];
        FOR_UNROLLED(int above = 0; above < 2; above++) {
            const index_t at = odd_beside(grid, even, axis, above);
            const Point odd = moved(even, axis, at);
            if (at >= 0)
                heat +=
                    odd_weight(links, grid, odd, axis, !above) * fine[offset_in(grid.size, odd)];
        }
        out[offset_in(coarse.size, c)] = heat;
    }
}

// Over the coarse cells, each of which adds to its even cell and to the odd one above.
KERNEL add_interpolated(GRID(grid), ARRAY(const real, links), ARRAY(real, fine),
                        ARRAY(const real, x), index_t axis)
{
    OPEN_GRID(grid);
    OPEN(links);
    OPEN(fine);
    OPEN(x);
    const Grid coarse = halved(grid, axis);
    FOR_EACH_CELL(c, coarse.size) {
        const index_t at = 2 * coordinate(c, axis);
        const real own = x[offset_in(coarse.size, c)];
        fine[offset_in(grid.size, moved(c, axis, at))] += own;
        if (at + 1 < coordinate(grid.size, axis)) {
            const Point odd = moved(c, axis, at + 1);
            fine[offset_in(grid.size, odd)] +=
                odd_weight(links, grid, odd, axis, 0) * own
                + odd_weight(links, grid, odd, axis, 1) * value_beside(x, coarse, c, axis, 1);
        }
    }
}

// The coarse link below `even` along the halved axis: an odd cell's two links in series.
FUNCTION real link_along(Values links, Grid grid, Point even, int axis)
{
    const index_t count = coordinate(grid.size, axis), at = coordinate(even, axis);
    if (at > count) return link_at(links, grid, moved(even, axis, count), axis, 0);
    const index_t below = odd_beside(grid, even, axis, 0);
    if (below < 0) return link_at(links, grid, even, axis, 0);
    const Point odd = moved(even, axis, below);
    return link_at(links, grid, odd, axis, 0) * odd_weight(links, grid, odd, axis, 1);
}

// The coarse link along another axis: its own, and a share of the odd links on either side.
FUNCTION real link_across(Values links, Grid grid, Point even, int axis, int other)
{
    real total = link_at(links, grid, even, other, 0);
    for (int above = 0; above < 2; above++) {
        const index_t at = odd_beside(grid, even, axis, above);
        if (at < 0) continue;
        const Point odd = moved(even, axis, at);
        const index_t low = neighbour(grid, odd, other, -1), high = neighbour(grid, odd, other, 0);
        const real share =
            odd_weight(links, grid, moved(odd, other, low < 0 ? high : low), axis, !above)
            + odd_weight(links, grid, moved(odd, other, high < 0 ? low : high), axis, !above);
        total += share / 2 * link_at(links, grid, odd, other, 0);
    }
    return total;
}

// Over the widened coarse grid.
KERNEL coarsen(GRID(grid), ARRAY(const real, links), ARRAY(real, out), index_t axis)
{
    OPEN_GRID(grid);
    OPEN(links);
    OPEN(out);
    const Grid coarse = halved(grid, axis);
    const Point places = widened(coarse);
    FOR_EACH_CELL(c, places) {
        const Point even = moved(c, axis, 2 * coordinate(c, axis));
        FOR_ROLLED(int other = grid.first_axis; other < 3; other++)
            out[link_offset(coarse, c, other)] = !is_link(coarse, c, other) ? 0
                                                 : other == axis
                                                     ? link_along(links, grid, even, axis)
                                                     : link_across(links, grid, even, axis, other);
    }
}

// The rest work on plain vectors.

KERNEL combine(ARRAY(real, out), index_t count, real a, ARRAY(const real, x), real b,
               ARRAY(const real, y))
{
    OPEN(out);
    OPEN(x);
    OPEN(y);
    const index_t start = global_id(0) * RUN, stop = start + RUN < count ? start + RUN : count;
    for (index_t i = start; i < stop; i++) out[i] = a * x[i] + b * y[i];
}

// One work-item for each row of a small symmetric matrix.
KERNEL dense_product(ARRAY(real, out), index_t count, ARRAY(const real, matrix),
                     ARRAY(const real, b))
{
    OPEN(out);
    OPEN(matrix);
    OPEN(b);
    const index_t row = global_id(0);
    if (row >= count) return;
    real sum = 0;
    for (index_t i = 0; i < count; i++) sum += matrix[i * count + row] * b[i];
    out[row] = sum;
}

// For each group's stretch of `length` values: x . y, and the least and the greatest of y, which
// are NaN if any value is not finite.
KERNEL reduce(ARRAY(real, out), index_t count, index_t length, ARRAY(const real, x),
              ARRAY(const real, y))
{
    SHARED real sums[GROUP_X], lows[GROUP_X], highs[GROUP_X], poisons[GROUP_X];
    OPEN(out);
    OPEN(x);
    OPEN(y);
    const int item = local_id(0);
    const index_t start = group_id(0) * length,
                  stop = start + length < count ? start + length : count;
    real sum = 0, low = INFINITY, high = -INFINITY, poison = 0;
    for (index_t i = start + item; i < stop; i += GROUP_X) {
        sum += x[i] * y[i];
        low = y[i] < low ? y[i] : low;
        high = y[i] > high ? y[i] : high;
        poison += 0 * y[i];
    }
    for (int width = GROUP_X / 2; width > 0; width /= 2) {
        if (item >= width && item < 2 * width) {
            sums[item] = sum;
            lows[item] = low;
            highs[item] = high;
            poisons[item] = poison;
        }
        BARRIER();
        if (item < width) {
            sum += sums[item + width];
            low = fmin(low, lows[item + width]);
            high = fmax(high, highs[item + width]);
            poison += poisons[item + width];
        }
    }
    if (item == 0) {
        out[3 * group_id(0)] = sum;
        out[3 * group_id(0) + 1] = low + poison;
        out[3 * group_id(0) + 2] = high + poison;
    }
}
