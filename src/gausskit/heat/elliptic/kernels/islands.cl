// The steps of device_islands.py that take each cell by itself.
//
// Most arguments hold, in every cell of a connected piece, a sum or a maximum over that piece.
// cells.cl has the layout and the defines NDIM and RUN.

#include "../../problem/kernels/cells.cl"

enum { OPEN_PIECE, SEALED, PINNED };

// A piece with no heating, and with surroundings at one temperature or none, is isothermal. It gets
// a temperature and leaves the network. `hottest` and `minus_coldest` are infinite if it is heated,
// and minus infinity if it is sealed.
KERNEL settle(const Cells cells, ARRAY(real, links), ARRAY(real, source),
              ARRAY(const real, hottest), ARRAY(const real, minus_coldest),
              ARRAY(const real, start), ARRAY(real, u), ARRAY(unsigned char, kinds))
{
    OPEN(links), OPEN(source), OPEN(hottest), OPEN(minus_coldest), OPEN(start), OPEN(u),
        OPEN(kinds);
    FOR_RUN(cell, cells.count) {
        const bool is_sealed = hottest[cell] == -INFINITY;
        const bool is_held = hottest[cell] == -minus_coldest[cell];
        kinds[cell] = is_sealed ? SEALED : OPEN_PIECE;
        if (!is_sealed) u[cell] = is_held ? hottest[cell] : start[cell];
        if (is_sealed || is_held) {
            source[cell] = 0;
            FOR_UNROLLED(int axis = 0; axis <= NDIM; axis++) links[axis * cells.count + cell] = 0;
        }
    }
}

KERNEL magnitudes(const Cells cells, ARRAY(const real, values), ARRAY(real, out))
{
    OPEN(values), OPEN(out);
    FOR_RUN(cell, cells.count) out[cell] = fabs(values[cell]);
}

// Takes the net source out of each heated island. That stays in `net` if it is more than rounding,
// and `gross` becomes 1 in such islands and 0 elsewhere.
RESIDENT_KERNEL(2)
cancel_sources(const Cells cells, ARRAY(real, source), ARRAY(const real, ground), ARRAY(real, net),
               ARRAY(real, gross), real rounding, ARRAY(unsigned char, kinds))
{
    OPEN(source), OPEN(ground), OPEN(net), OPEN(gross), OPEN(kinds);
    FOR_RUN(cell, cells.count) {
        // Read outside the branches: PoCL cannot compile the magnitude of a masked load.
        const real own = source[cell], size = fabs(own), sum = net[cell], sizes = gross[cell];
        const bool is_island = (ground[cell] == 0) & (sizes > 0);
        if (is_island) kinds[cell] = PINNED;
        source[cell] = is_island ? own - sum / sizes * size : own;
        net[cell] = !is_island || fabs(sum) <= rounding * sizes ? 0 : sum;
        gross[cell] = is_island;
    }
}

KERNEL totals(const Cells cells, ARRAY(const real, links), ARRAY(real, out))
{
    OPEN(links), OPEN(out);
    OVER_CELLS(at, cells, put(out, at, total_link(cells, links, at)))
}

// A real that no other cell has. In float32 it is made of the cell's bits, past the subnormals.
FUNCTION real ticket(const index_t cell)
{
    return IS_DOUBLE ? (real)(cell + 1) : (real)as_float((uint)cell + (1u << 23));
}

// Each cell that is as well connected as its piece's `best` draws a ticket, in place of its total.
KERNEL draw_tickets(const Cells cells, ARRAY(const real, best), ARRAY(real, total))
{
    OPEN(best), OPEN(total);
    FOR_RUN(cell, cells.count) total[cell] = total[cell] == best[cell] ? ticket(cell) : 0;
}

KERNEL pin(const Cells cells, ARRAY(real, links), ARRAY(real, source), ARRAY(const real, best),
           ARRAY(const real, winner), real share, ARRAY(const real, u),
           ARRAY(const unsigned char, kinds))
{
    OPEN(links), OPEN(source), OPEN(best), OPEN(winner), OPEN(u), OPEN(kinds);
    FOR_RUN(cell, cells.count)
        if (kinds[cell] == PINNED && winner[cell] == ticket(cell)) {
            links[NDIM * cells.count + cell] = share * best[cell];
            source[cell] += share * best[cell] * u[cell];
        }
}

KERNEL gains(const Cells cells, ARRAY(const real, capacity), ARRAY(const real, u),
             ARRAY(const real, start), ARRAY(real, out))
{
    OPEN(capacity), OPEN(u), OPEN(start), OPEN(out);
    FOR_RUN(cell, cells.count) out[cell] = capacity[cell] * (u[cell] - start[cell]);
}

// `gained` becomes the field in which the islands of that `kind` have their first heat again.
KERNEL give_back(const Cells cells, ARRAY(const real, capacity), ARRAY(const real, u),
                 ARRAY(real, gained), ARRAY(const unsigned char, kinds), index_t kind)
{
    OPEN(capacity), OPEN(u), OPEN(gained), OPEN(kinds);
    FOR_RUN(cell, cells.count)
        gained[cell] = u[cell] - (kinds[cell] == kind ? quotient(gained[cell], capacity[cell]) : 0);
}
