// The operations of multigrid.py on a network of conductances, one pass over memory each.
//
// network.py has the same arithmetic in NumPy, and cells.cl the data layout and the defines NDIM
// and RUN. A coarse grid keeps the `even` cells along one axis. An odd cell follows its two neighbours
// along that axis by two weights, which are stored at the coarse cell below it.
//
// On a GPU a work-item sweeps a column of `rows` cells along the first axis: one, or on a large grid
// COLUMN, which is a define too. Most columns lie within one material and are marked as `alike`.
// Only their first cell's links are read, which saves over half of the traffic.

#include "cells.cl"

#define NETWORK \
    const Cells cells, ARRAY(const real, links), const index_t rows, ARRAY(unsigned char, alike)

typedef struct {
    index_t first, reach;
    bool plain;  // and of full length
} Column;

FUNCTION Column own_column(const Cells cells, const index_t rows)
{
    const index_t item = global_id(0), reach = NDIM > 1 ? cells.stride[0] : GROUP_X;
    if (rows < COLUMN) {
        const Column single = {item, reach, false};
        return single;
    }
    const index_t first = item + item / reach * (COLUMN - 1) * reach;
    bool plain =
        first >= cells.stride[0] && first + (COLUMN - 1) * reach + cells.stride[0] < cells.count;
    FOR_AXES(axis)
        if (axis && cells.periodic >> axis & 1) {
            const index_t i = coordinate(cells, first, axis);
            plain = plain && i > 0 && i < cells.size[axis] - 1;
        }
    const Column column = {first, reach, plain};
    return column;
}
#define IN_COLUMN(row, plain) {column.first + (row) * column.reach, cells.count, plain}

enum { RESIDUAL, LOSSES, RELAX, RELAX_FROM_ZERO };
typedef struct {
    Lanes own, surplus, total;
} Balance;

FUNCTION Balance balance(const int kind, const Cells cells, const Conductances g, Values b,
                         Values x, const Place at)
{
    Balance found = {(Lanes)0, kind == LOSSES ? (Lanes)0 : HERE(b), sum_of(g)};
    if (kind != RELAX_FROM_ZERO) {
        found.own = HERE(x);
        found.surplus = inflow_through(cells, g, found.surplus, x, at);
    }
    return found;
}

// A cell that is joined to nothing loses whatever the interpolation gave it.
FUNCTION Lanes outcome(const int kind, const real weight, const Balance cell)
{
    if (kind < RELAX) return cell.surplus;
    return cell.total > 0 ? cell.own + weight * (cell.surplus / cell.total) : (Lanes)0;
}

FUNCTION void sweep(const int kind, const Cells cells, Values links, const index_t rows,
                    const GLOBAL unsigned char *alike, GLOBAL real *out, Values b, Values x,
                    const real weight)
{
#define BALANCE(g) balance(kind, cells, g, b, x, at)
#define ONE_PLACE put(out, at, outcome(kind, weight, BALANCE(conductances(cells, links, at))))
#if RUN > 1
    OVER_CELLS(at, cells, ONE_PLACE)
#else
    const Column column = own_column(cells, rows);
    if (!column.plain) {
        FOR_ROLLED(int row = 0; row < rows; row++) {
            const Place at = IN_COLUMN(row, false);
            if (at.cell < cells.count) ONE_PLACE;
        }
        return;
    }
    // Every load comes before the first division or store, so that all are in flight together.
    Balance found[COLUMN];
    if (alike[global_id(0)]) {
        const Place top = IN_COLUMN(0, true);
        const Conductances g = conductances(cells, links, top);
        FOR_UNROLLED(int row = 0; row < COLUMN; row++) {
            const Place at = IN_COLUMN(row, true);
            found[row] = BALANCE(g);
        }
    } else {
        FOR_UNROLLED(int row = 0; row < COLUMN; row++) {
            const Place at = IN_COLUMN(row, true);
            found[row] = BALANCE(conductances(cells, links, at));
        }
    }
    FOR_UNROLLED(int row = 0; row < COLUMN; row++)
        out[column.first + row * column.reach] = outcome(kind, weight, found[row]);
#endif
}

#define SWEEP(name, kind)                                                                    \
    RESIDENT_KERNEL(4 - 2 * IS_DOUBLE)                                                       \
    name(NETWORK, ARRAY(real, out), ARRAY(const real, b), ARRAY(const real, x), real weight) \
    {                                                                                        \
        OPEN(links), OPEN(alike), OPEN(out), OPEN(b), OPEN(x);                               \
        sweep(kind, cells, links, rows, alike, out, b, x, weight);                           \
    }
SWEEP(residual, RESIDUAL)
SWEEP(losses, LOSSES)
SWEEP(relax, RELAX)
SWEEP(relax_from_zero, RELAX_FROM_ZERO)

#if RUN == 1
KERNEL mark_alike(NETWORK)
{
    OPEN(links), OPEN(alike);
    const Column column = own_column(cells, rows);
    if (!column.plain) return;
    const Place top = IN_COLUMN(0, true);
    const Conductances first = conductances(cells, links, top);
    int differs = 0;
    FOR_UNROLLED(int row = 1; row < COLUMN; row++) {
        const Place at = IN_COLUMN(row, true);
        const Conductances g = conductances(cells, links, at);
        differs |= g.ground != first.ground;
        FOR_AXES(a) differs |= (g.below[a] != first.below[a]) | (g.above[a] != first.above[a]);
    }
    alike[global_id(0)] = !differs;
}
#endif

// One group solves the coarsest grid, as Eᵀ D E b. `factors` has E, its transpose, and then D.
KERNEL solve_factored(index_t count, ARRAY(const real, factors), ARRAY(const real, b),
                      ARRAY(real, between), ARRAY(real, out))
{
    OPEN(factors), OPEN(b), OPEN(between), OPEN(out);
    for (index_t i = local_id(0); i < count; i += GROUP_X) {
        real sum = 0;
        for (index_t j = 0; j < count; j++) sum += factors[(count + j) * count + i] * b[j];
        between[i] = factors[2 * count * count + i] * sum;
    }
    GLOBAL_BARRIER();
    for (index_t i = local_id(0); i < count; i += GROUP_X) {
        real sum = 0;
        for (index_t j = 0; j < count; j++) sum += factors[j * count + i] * between[j];
        out[i] = sum;
    }
}

// The rest run over the `count` coarse cells. Along the axis the fine grid has `size` cells, which
// lie `stride` apart. Unless every other one is kept, `kept` has the places of the `halved` even ones,
// and then `size`.
#define HALVING                                                                              \
    index_t count, index_t size, index_t halved, index_t stride, ARRAY(const index_t, kept), \
        ARRAY(real, weights)

// The fine cells round a coarse one, and its coarse neighbours. A missing cell's weights are zero.
typedef struct {
    index_t odd_below, even, odd, next_even, below, above;
    bool has_odd_below;
    index_t repeats, apart;  // for how many coarse cells it only shifts, and how far each time
} Stencil;

FUNCTION index_t divided(const index_t a, const index_t b)
{
    return (a | b) >> 32 ? a / b : (index_t)((uint)a / (uint)b);
}

FUNCTION Stencil stencil(const index_t c, const index_t size, const index_t halved,
                         const index_t stride, const GLOBAL index_t *kept)
{
    const index_t layer = divided(c, stride), line = divided(layer, halved);
    const index_t i = layer - line * halved;
    const bool is_regular = halved == (size + 1) / 2;
    index_t at = 2 * i, next = min(at + 2, size), gap = i ? 2 : 2 - (size & 1);
    if (!is_regular) {
        at = kept[i], next = kept[i + 1];
        gap = i ? at - kept[i - 1] : size - kept[halved - 1];
    }
    const index_t even = c + (line * (size - halved) + at - i) * stride;
    const bool along_line = stride == 1 && is_regular && i && i + 1 < halved;
    const Stencil s = {even + (i ? -1 : size - 1) * stride,
                       even,
                       even + (next - at - 1) * stride,
                       even + (next < size ? next - at : -at) * stride,
                       c + (i ? -1 : halved - 1) * stride,
                       c + (i + 1 < halved ? 1 : -i) * stride,
                       gap == 2,
                       along_line ? halved - 1 - i : (layer + 1) * stride - c,
                       along_line ? 2 : 1};
    return s;
}

FUNCTION Stencil shifted(Stencil s, const index_t by)
{
    const index_t fine = by * s.apart;
    s.odd_below += fine, s.even += fine, s.odd += fine, s.next_even += fine;
    s.below += by, s.above += by;
    return s;
}

// A CPU divides only once for each stretch of cells.
#define FOR_STENCILS(s, c)                                                \
    Stencil s, lead;                                                      \
    const index_t run_end = min((global_id(0) + 1) * RUN, count);         \
    for (index_t from = global_id(0) * RUN, to;                           \
         from < run_end                                                   \
         && (lead = stencil(from, size, halved, stride, kept),            \
            to = RUN > 1 ? min(from + lead.repeats, run_end) : from + 1); \
         from = RUN > 1 ? to : run_end)                                   \
        for (index_t c = from; s = shifted(lead, c - from), c < to; c++)

KERNEL set_weights(HALVING, const Cells cells, ARRAY(const real, links), index_t axis)
{
    OPEN(kept), OPEN(weights), OPEN(links);
    FOR_STENCILS(s, c)
    {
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
    FOR_STENCILS(s, c) { coarse[c] = shared_out(fine, s, weights[c], weights[count + s.below]); }
}

KERNEL interpolate(HALVING, ARRAY(real, fine), ARRAY(const real, coarse), index_t adds)
{
    OPEN(kept), OPEN(weights), OPEN(fine), OPEN(coarse);
    FOR_STENCILS(s, c)
    {
        const real even = coarse[c] + (adds ? fine[s.even] : 0);
        const real odd = weights[c] * coarse[c] + weights[count + c] * coarse[s.above]
                         + (adds ? fine[s.odd] : 0);
        // Where there is no odd cell, the even one is written over it.
        fine[s.odd] = odd;
        fine[s.even] = even;
    }
}

KERNEL coarsen(HALVING, const Cells cells, ARRAY(const real, links), const Cells coarse,
               ARRAY(real, out), index_t halved_axis)
{
    OPEN(kept), OPEN(weights), OPEN(links), OPEN(out);
    FOR_STENCILS(s, c)
    {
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
