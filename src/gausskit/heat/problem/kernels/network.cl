// The operations of multigrid.py on a network of conductances, one pass over memory each.
//
// network.py has the same arithmetic in NumPy, and cells.cl the data layout and the defines NDIM
// and RUN. A coarse grid keeps the even cells along one axis. An odd cell follows its two neighbours
// along that axis by two weights, which are stored at the coarse cell below it.

#include "cells.cl"

#define NETWORK const Cells cells, ARRAY(const real, links), ARRAY(real, out)

KERNEL residual(NETWORK, ARRAY(const real, b), real scale, ARRAY(const real, x))
{
    OPEN(links), OPEN(out), OPEN(b), OPEN(x);
    OVER_CELLS(cells, out[cell] = inflow(cells, links, scale * b[cell], x, cell, wraps))
}

KERNEL relax_from_zero(NETWORK, ARRAY(const real, b), real weight)
{
    OPEN(links), OPEN(out), OPEN(b);
    OVER_CELLS(cells, out[cell] = weight * quotient(b[cell], total_link(cells, links, cell, wraps)))
}

// A cell that is joined to nothing loses whatever the interpolation gave it.
FUNCTION real jacobi(const Cells cells, Values links, Values b, Values x, const real weight,
                     const index_t cell, const bool wraps)
{
    const real surplus = inflow(cells, links, b[cell], x, cell, wraps);
    const real total = total_link(cells, links, cell, wraps), own = x[cell];
    return total > 0 ? own + weight * (surplus / total) : 0;
}

KERNEL relax(NETWORK, ARRAY(const real, b), ARRAY(const real, x), real weight)
{
    OPEN(links), OPEN(out), OPEN(b), OPEN(x);
    OVER_CELLS(cells, out[cell] = jacobi(cells, links, b, x, weight, cell, wraps))
}

// The rest run over the `count` coarse cells. `size` and `stride` are the fine grid's along the axis.
#define HALVING index_t count, index_t size, index_t stride, ARRAY(real, weights)

// The fine cells round a coarse one, and its coarse neighbours. A missing cell's weights are zero.
typedef struct {
    index_t odd_below, even, odd, next_even, below, above;
} Stencil;

FUNCTION Stencil stencil(const index_t c, const index_t size, const index_t stride)
{
    const index_t halved = (size + 1) / 2, line = c / stride / halved;
    const index_t i = c / stride - line * halved, even = c + (line * (size - halved) + i) * stride;
    const Stencil s = {
        even + (i ? -1 : size - 1) * stride,     even,
        2 * i + 1 < size ? even + stride : even, even + (i + 1 < halved ? 2 : -2 * i) * stride,
        c + (i ? -1 : halved - 1) * stride,      c + (i + 1 < halved ? 1 : -i) * stride};
    return s;
}

KERNEL set_weights(HALVING, const Cells cells, ARRAY(const real, links), index_t axis)
{
    OPEN(weights), OPEN(links);
    FOR_RUN(c, count) {
        const Stencil s = stencil(c, size, stride);
        Values along = links + axis * cells.count;
        const real low = s.odd == s.even ? 0 : along[s.odd];
        const real high = s.odd == s.even ? 0 : along[s.next_even];
        const real ground = low == 0 || high == 0 ? links[NDIM * cells.count + s.odd] : 0;
        const bool adopted = low + high == 0 && total_link(cells, links, s.even, true) == 0;
        weights[c] = adopted ? 1 : quotient(low, low + high + ground);
        weights[count + c] = quotient(high, low + high + ground);
    }
}

FUNCTION real shared_out(Values fine, const Stencil s, const real of_odd, const real of_odd_below)
{
    return fine[s.even] + (s.odd == s.even ? 0 : of_odd * fine[s.odd])
           + of_odd_below * fine[s.odd_below];
}

KERNEL gather(HALVING, ARRAY(const real, fine), ARRAY(real, coarse))
{
    OPEN(weights), OPEN(fine), OPEN(coarse);
    FOR_RUN(c, count) {
        const Stencil s = stencil(c, size, stride);
        coarse[c] = shared_out(fine, s, weights[c], weights[count + s.below]);
    }
}

KERNEL add_interpolated(HALVING, ARRAY(real, fine), ARRAY(const real, coarse))
{
    OPEN(weights), OPEN(fine), OPEN(coarse);
    FOR_RUN(c, count) {
        const Stencil s = stencil(c, size, stride);
        fine[s.even] += coarse[c];
        if (s.odd != s.even)
            fine[s.odd] += weights[c] * coarse[c] + weights[count + c] * coarse[s.above];
    }
}

KERNEL coarsen(HALVING, const Cells cells, ARRAY(const real, links), const Cells coarse,
               ARRAY(real, out), index_t halved_axis)
{
    OPEN(weights), OPEN(links), OPEN(out);
    FOR_RUN(c, count) {
        const Stencil s = stencil(c, size, stride);
        const real of_odd = weights[c], of_odd_below = weights[count + s.below];
        out[NDIM * count + c] = shared_out(links + NDIM * cells.count, s, of_odd, of_odd_below);
        FOR_AXES(axis) {
            Values along = links + axis * cells.count;
            // Across, a link takes the mean of the weights at its two ends.
            const real beside = weights[neighbour(coarse, c, axis, -1, true)];
            const real beside_below = weights[count + neighbour(coarse, s.below, axis, -1, true)];
            real link =
                shared_out(along, s, (of_odd + beside) / 2, (of_odd_below + beside_below) / 2);
            // Along, an odd cell's two links in series become one.
            if (axis == halved_axis && size % 2 && s.below > c) link = along[s.even];
            else if (axis == halved_axis) link = size > 2 ? along[s.odd_below] * of_odd_below : 0;
            out[axis * count + c] = link;
        }
    }
}
