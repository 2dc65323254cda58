// The operations of multigrid.py on a network of conductances, one pass over memory each.
//
// network.py has the same arithmetic in NumPy, and cells.cl the data layout and the defines NDIM
// and RUN. A coarse grid keeps the `even` cells along one axis. An odd cell follows its two neighbours
// along that axis by two weights, which are stored at the coarse cell below it.

#include "cells.cl"

#define NETWORK const Cells cells, ARRAY(const real, links), ARRAY(real, out)

KERNEL residual(NETWORK, ARRAY(const real, b), real scale, ARRAY(const real, x))
{
    OPEN(links), OPEN(out), OPEN(b), OPEN(x);
    OVER_CELLS(at, cells, put(out, at, inflow(cells, links, scale * HERE(b), x, at)))
}

// A cell that is joined to nothing loses whatever the interpolation gave it.
FUNCTION Lanes jacobi(const Lanes own, const real weight, const Lanes surplus, const Lanes total)
{
    return total > 0 ? own + weight * (surplus / total) : (Lanes)0;
}

KERNEL relax_from_zero(NETWORK, ARRAY(const real, b), real weight)
{
    OPEN(links), OPEN(out), OPEN(b);
    OVER_CELLS(at, cells,
               put(out, at, jacobi((Lanes)0, weight, HERE(b), total_link(cells, links, at))))
}

KERNEL relax(NETWORK, ARRAY(const real, b), ARRAY(const real, x), real weight)
{
    OPEN(links), OPEN(out), OPEN(b), OPEN(x);
    OVER_CELLS(at, cells,
               put(out, at,
                   jacobi(HERE(x), weight, inflow(cells, links, HERE(b), x, at),
                          total_link(cells, links, at))))
}

// The rest run over the `count` coarse cells. Along the axis the fine grid has `size` cells, which
// lie `stride` apart. `kept` has the places of the `halved` even ones, and then `size`.
#define HALVING                                                                              \
    index_t count, index_t size, index_t halved, index_t stride, ARRAY(const index_t, kept), \
        ARRAY(real, weights)

// The fine cells round a coarse one, and its coarse neighbours. A missing cell's weights are zero.
typedef struct {
    index_t odd_below, even, odd, next_even, below, above;
    bool has_odd_below;
} Stencil;

FUNCTION Stencil stencil(const index_t c, const index_t size, const index_t halved,
                         const index_t stride, const GLOBAL index_t *kept)
{
    const index_t line = c / stride / halved, i = c / stride - line * halved;
    const index_t at = kept[i], next = kept[i + 1];
    const index_t even = c + (line * (size - halved) + at - i) * stride;
    const Stencil s = {even + (i ? -1 : size - 1) * stride,
                       even,
                       even + (next - at - 1) * stride,
                       even + (next < size ? next - at : -at) * stride,
                       c + (i ? -1 : halved - 1) * stride,
                       c + (i + 1 < halved ? 1 : -i) * stride,
                       (i ? at - kept[i - 1] : size - kept[halved - 1]) == 2};
    return s;
}

KERNEL set_weights(HALVING, const Cells cells, ARRAY(const real, links), index_t axis)
{
    OPEN(kept), OPEN(weights), OPEN(links);
    FOR_RUN(c, count) {
        const Stencil s = stencil(c, size, halved, stride, kept);
        Values along = links + axis * cells.count;
        const real low = s.odd == s.even ? 0 : along[s.odd];
        const real high = s.odd == s.even ? 0 : along[s.next_even];
        const real ground = low == 0 || high == 0 ? links[NDIM * cells.count + s.odd] : 0;
        bool adopted =
            s.odd != s.even && low + high == 0 && links[NDIM * cells.count + s.even] == 0;
        FOR_AXES(a) {
            Values across = links + a * cells.count;
            adopted = adopted && across[s.even] + across[neighbour(cells, s.even, a, 1)] == 0;
        }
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
    OPEN(kept), OPEN(weights), OPEN(fine), OPEN(coarse);
    FOR_RUN(c, count) {
        const Stencil s = stencil(c, size, halved, stride, kept);
        coarse[c] = shared_out(fine, s, weights[c], weights[count + s.below]);
    }
}

KERNEL add_interpolated(HALVING, ARRAY(real, fine), ARRAY(const real, coarse))
{
    OPEN(kept), OPEN(weights), OPEN(fine), OPEN(coarse);
    FOR_RUN(c, count) {
        const Stencil s = stencil(c, size, halved, stride, kept);
        fine[s.even] += coarse[c];
        if (s.odd != s.even)
            fine[s.odd] += weights[c] * coarse[c] + weights[count + c] * coarse[s.above];
    }
}

KERNEL coarsen(HALVING, const Cells cells, ARRAY(const real, links), const Cells coarse,
               ARRAY(real, out), index_t halved_axis)
{
    OPEN(kept), OPEN(weights), OPEN(links), OPEN(out);
    FOR_RUN(c, count) {
        const Stencil s = stencil(c, size, halved, stride, kept);
        const real of_odd = weights[c], of_odd_below = weights[count + s.below];
        out[NDIM * count + c] = shared_out(links + NDIM * cells.count, s, of_odd, of_odd_below);
        // The path for odd neighbours that follow opposite sides, as in network.py.
        real twist = 0;
        FOR_AXES(axis)
            FOR_UNROLLED(int step = -1; step < 2; step += 2) {
                const index_t other = neighbour(coarse, s.below, axis, step);
                const index_t link =
                    step < 0 ? s.odd_below : neighbour(cells, s.odd_below, axis, 1);
                const real both =
                    (weights[s.below] - weights[other]) * (of_odd_below - weights[count + other]);
                if (axis != halved_axis) twist += links[axis * cells.count + link] * fabs(both) / 3;
            }
        FOR_AXES(axis) {
            Values along = links + axis * cells.count;
            // Across, a link takes the mean of the weights at its two ends.
            const real next_to = weights[neighbour(coarse, c, axis, -1)];
            const real next_to_below = weights[count + neighbour(coarse, s.below, axis, -1)];
            real link =
                shared_out(along, s, (of_odd + next_to) / 2, (of_odd_below + next_to_below) / 2);
            // Along, an odd cell's two links in series become one.
            const real series =
                s.has_odd_below ? fma(along[s.odd_below], of_odd_below, twist) : along[s.even];
            if (axis == halved_axis) link = halved > 1 ? series : 0;
            out[axis * count + c] = link;
        }
    }
}
