// Explicit steps of any network, whose links, sources and capacities are stored cell by cell.
//
// cells.cl has the layout and the defines NDIM and RUN. A large grid takes one step to a launch, at
// the speed of memory: on a GPU a work-item takes ROWS cells that lie `reach` apart, so that it finds
// their common neighbours in its cache. A small grid takes up to DEPTH steps in one work-group.
//
// Before each step the cells of radiating faces get their sources: discretisation.Radiation has the
// table, and the same arithmetic in NumPy.

#include "../../problem/kernels/cells.cl"
#include "marks.cl"

#define NETWORK \
    const Cells cells, ARRAY(const real, links), ARRAY(real, source), ARRAY(const real, capacity)
#define OPEN_NETWORK OPEN(links), OPEN(source), OPEN(capacity)
// A pass writes the cells from `first` to `end` of `next`.
#define PASS                                                                                  \
    ARRAY(real, field), ARRAY(real, next), ARRAY(uint, marks), const int mark, const real dt, \
        const real threshold, const index_t first, const index_t end
#define OPEN_PASS OPEN(field), OPEN(next), OPEN(marks)
// `constant_part` is what the cells' sources are without radiation.
#define RADIATION                                                                        \
    const index_t radiating, ARRAY(const index_t, places), ARRAY(const index_t, starts), \
        ARRAY(const real, table), ARRAY(const real, constant_part)
#define OPEN_RADIATION OPEN(places), OPEN(starts), OPEN(table), OPEN(constant_part)

FUNCTION real radiating_temperature(const real inner, Values column, const index_t pitch)
{
    const real ambient = column[pitch], fluid = column[2 * pitch], biot = column[3 * pitch];
    const real beta = column[4 * pitch], offset = column[5 * pitch];
    const real square = (ambient + offset) * (ambient + offset), received = square * square;
    real surface = fmax(inner, fmax(ambient, fluid));
    while (true) {
        const real kelvin = fmax(surface + offset, (real)0), cube = kelvin * kelvin * kelvin;
        const real convected = fma(biot, surface - fluid, surface - inner);
        const real excess = fma(beta, fma(cube, kelvin, -received), convected);
        const real better = surface - excess / fma(4 * beta, cube, 1 + biot);
        if (!(better < surface)) return surface;
        surface = better;
    }
}

FUNCTION real radiating_source(const index_t i, const index_t radiating, const real inner,
                               const GLOBAL index_t *starts, Values table, real sum)
{
    for (index_t face = starts[i]; face < starts[i + 1]; face++)
        sum = fma(table[face], radiating_temperature(inner, table + face, starts[radiating]), sum);
    return sum;
}
#define RADIATE(i, u)   \
    source[places[i]] = \
        radiating_source(i, radiating, u[places[i]], starts, table, constant_part[i])

// Returns whether a cell moved.
FUNCTION bool step_at(const Cells cells, Values links, Values source, Values capacity, Values u,
                      GLOBAL real *next, const real dt, const real threshold, const Place at)
{
    const Lanes flow = inflow(cells, links, HERE(source), u, at), heat = HERE(capacity);
    const Lanes own = HERE(u), updated = fma(heat > 0 ? dt / heat : (Lanes)0, flow, own);
    put(next, at, updated);
#if RUN > 1
    return any(fabs(updated - own) >= threshold);
#else
    return fabs(updated - own) >= threshold;
#endif
}
#define STEP(target, from, to, apart)      \
    FOR_PLACES(at, cells, from, to, apart, \
               moved |= step_at(cells, links, source, capacity, field, target, dt, threshold, at))

KERNEL radiate(NETWORK, RADIATION, ARRAY(const real, field))
{
    OPEN_NETWORK, OPEN_RADIATION, OPEN(field);
    FOR_RUN(i, radiating) RADIATE(i, field);
}

KERNEL step_once(NETWORK, PASS, const index_t reach)
{
    SHARED uint group_moved;
    OPEN_NETWORK, OPEN_PASS;
    if (run_has_halted(marks, mark)) return;
    if (local_id(0) == 0) group_moved = 0;
    BARRIER();
    const index_t apart = RUN > 1 ? 1 : reach, length = RUN > 1 ? RUN : ROWS;
    const index_t from = first + global_id(0) / apart * (length - 1) * apart + global_id(0);
    const index_t to = min(from + (length - 1) * apart + 1, end);
    bool moved = false;
    STEP(next, from, to, apart)
    if (moved) atomic_or(&group_moved, 1u);
    BARRIER();
    if (local_id(0) == 0 && group_moved) atomic_or(&marks[mark], 1u);
}

// Steps take turns to write `scratch` and `next`, so that the last one writes `next`.
KERNEL step_small(NETWORK, PASS, RADIATION, ARRAY(real, scratch), const int steps)
{
    OPEN_NETWORK, OPEN_PASS, OPEN_RADIATION, OPEN(scratch);
    if (run_has_halted(marks, mark)) return;
    const index_t item = local_id(0);
    uint moves = 0;
    for (int step = 0; step < steps; step++) {
        GLOBAL real *target = (steps - step) % 2 ? next : scratch;
        for (index_t i = item; i < radiating; i += GROUP_X) RADIATE(i, field);
        if (radiating) GLOBAL_BARRIER();
        bool moved = false;
        STEP(target, first + item, end, GROUP_X)
        moves |= (uint)moved << step % 32;
        if (moves && (step % 32 == 31 || step == steps - 1)) {
            atomic_or(&marks[mark + step / 32], moves);
            moves = 0;
        }
        field = target;
        GLOBAL_BARRIER();
    }
}

// The sum of each cell's conductances over its capacity, which limits the step.
KERNEL rates(NETWORK, ARRAY(real, out))
{
    OPEN_NETWORK, OPEN(out);
    OVER_CELLS(
        at, cells,
        put(out, at, HERE(capacity) > 0 ? total_link(cells, links, at) / HERE(capacity) : (Lanes)0))
}
