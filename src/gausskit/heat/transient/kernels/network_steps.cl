// Steps of any network, whose links, sources and capacities are stored cell by cell: explicit ones,
// or with WAVE the sweeps of chebyshev.py, which keep a velocity and a sum as well.
//
// cells.cl has the layout and the defines NDIM and RUN. A large grid takes one step to a launch, at
// the speed of memory: on a GPU a work-item takes ROWS cells that lie `reach` apart, so that it
// finds their common neighbours in its cache, and reads ROWS_AT_ONCE of them together. MIN_GROUPS
// should fit a compute unit. A small grid takes many steps in one work-group, and has marks for
// DEPTH of them.
//
// Before each step, the cells that have varying inputs or radiate get their sources. inputs.py has
// the tables, and the same arithmetic in NumPy. An explicit step has a row of `signals` to itself.
// For sweeps the rows are the `powers` coefficients of polynomials in time, and each sweep has a
// row of `plan`: its dt, its weight in the sum, and what stands for each power.
//
// PATTERNS is the number of inputs that heat much of the grid, and so have a whole array each, after
// the sources. A pass of explicit steps takes the `tally` of each radiating face to `next_tally`.

#include "../../problem/kernels/cells.cl"
#include "../../problem/kernels/radiation.cl"
#include "marks.cl"

#define PLAN_WIDTH 8

#define NETWORK \
    const Cells cells, ARRAY(const real, links), ARRAY(real, source), ARRAY(const real, capacity)
#define OPEN_NETWORK OPEN(links), OPEN(source), OPEN(capacity)
// A pass writes the cells from `first` to `end` of `next`.
#define PASS                                                                        \
    ARRAY(real, field), ARRAY(real, next), ARRAY(real, velocity), ARRAY(real, sum), \
        ARRAY(uint, marks), const int mark, const real dt, const real threshold,    \
        const index_t first, const index_t end
#define OPEN_PASS OPEN(field), OPEN(next), OPEN(velocity), OPEN(sum), OPEN(marks)
#define SIGNALS const index_t width, const index_t powers, ARRAY(const real, signals)
// `constant_part` is what the sources are without the inputs.
#define INPUTS                                                                                    \
    const index_t driven, ARRAY(const index_t, places), ARRAY(const index_t, starts),             \
        ARRAY(const real, coefficients), ARRAY(const index_t, columns), ARRAY(const real, faces), \
        ARRAY(const index_t, face_columns), ARRAY(const real, constant_part), SIGNALS,            \
        ARRAY(const real, tally), ARRAY(real, next_tally)
#define OPEN_INPUTS                                                             \
    OPEN(places), OPEN(starts), OPEN(coefficients), OPEN(columns), OPEN(faces), \
        OPEN(face_columns), OPEN(constant_part), OPEN(signals), OPEN(tally), OPEN(next_tally)

typedef const GLOBAL index_t *Numbers;

FUNCTION real signal_now(Values column, const index_t width, const index_t powers, Values plan)
{
    real value = column[0];
    for (index_t power = 1; WAVE && power < powers; power++)
        value = fma(column[power * width], plan[2 + power], value);
    return value;
}

FUNCTION real with_entries(real total, Numbers starts, Values coefficients, Numbers columns,
                           Values signals, const index_t width, const index_t powers, Values plan)
{
    for (index_t entry = starts[0]; entry < starts[1]; entry++)
        total = fma(coefficients[entry], signal_now(signals + columns[entry], width, powers, plan),
                    total);
    return total;
}

FUNCTION real with_radiation(real total, Numbers starts, const index_t pitch, Values faces,
                             Numbers columns, Values signals, const real inner, Values tally,
                             GLOBAL real *next_tally)
{
    for (index_t face = starts[0]; !WAVE && face < starts[1]; face++) {
        Values f = faces + face;
        const real biot = f[pitch], beta = f[2 * pitch], offset = f[3 * pitch];
        const real ambient = fma(f[6 * pitch], signals[columns[face]], f[4 * pitch]);
        const real fluid = fma(f[7 * pitch], signals[columns[pitch + face]], f[5 * pitch]);
        const real surface = radiating_temperature(inner, ambient, fluid, biot, beta, offset);
        total = fma(f[0], surface, total);
        // Kahan's sum, whose second row is what the first still lacks.
        const real before = tally[face], added = surface - inner + tally[pitch + face];
        next_tally[face] = before + added;
        next_tally[pitch + face] = added - ((before + added) - before);
    }
    return total;
}

#define DRIVE(i)                                                                                \
    source[places[i]] = with_radiation(with_entries(constant_part[i], starts + i, coefficients, \
                                                    columns, signals, width, powers, plan),     \
                                       starts + driven + 1 + i, starts[2 * driven + 1], faces,  \
                                       face_columns, signals, field[places[i]], tally, next_tally)

// All that a step reads for one place.
typedef struct {
    Lanes own, flow, capacity, velocity, sum;
} Balance;

FUNCTION Balance balance_at(const Cells cells, Values links, Values source, Values capacity,
                            Values u, Values velocity, Values sum, const real *factors,
                            const Place at)
{
    Lanes heating = HERE(source);
    FOR_UNROLLED(int i = 0; i < PATTERNS; i++)
        heating = fma(HERE(source + (i + 1) * cells.count), (Lanes)factors[i], heating);
    const Balance found = {HERE(u), inflow(cells, links, heating, u, at), HERE(capacity),
                           WAVE ? HERE(velocity) : (Lanes)0, WAVE ? HERE(sum) : (Lanes)0};
    return found;
}

// Returns whether a cell moved.
FUNCTION bool advance(const Balance now, GLOBAL real *next, GLOBAL real *velocity, GLOBAL real *sum,
                      const real dt, const real weight, const real threshold, const Place at)
{
    const Lanes gain = now.capacity > 0 ? dt / now.capacity : (Lanes)0;
    if (WAVE) {
        const Lanes change = fma(gain, now.flow, now.velocity);
        put(velocity, at, change);
        put(sum, at, fma((Lanes)weight, change, now.sum));
        put(next, at, now.own + change);
        return false;
    }
    const Lanes updated = fma(gain, now.flow, now.own);
    put(next, at, updated);
#if RUN > 1
    return any(fabs(updated - now.own) >= threshold);
#else
    return fabs(updated - now.own) >= threshold;
#endif
}

#define BALANCE(at) balance_at(cells, links, source, capacity, field, velocity, sum, factors, at)
#define ADVANCE(balance, target, at) \
    moved |= advance(balance, target, velocity, sum, duration, weight, threshold, at)

KERNEL drive(NETWORK, INPUTS, ARRAY(const real, plan), ARRAY(const real, field),
             ARRAY(const uint, marks), const int mark)
{
    OPEN_NETWORK, OPEN_INPUTS, OPEN(plan), OPEN(field), OPEN(marks);
    if (mark && !marks[mark - 1]) return;
    FOR_RUN(i, driven) DRIVE(i);
}

#define AT_ONCE (RUN > 1 ? 1 : ROWS_AT_ONCE)

// Whether AT_ONCE places, `pitch` apart, lie short of `end` and have no link round an axis's end.
FUNCTION bool are_plain(const Cells cells, const index_t first, const index_t end,
                        const index_t pitch)
{
    const index_t beyond = first + (AT_ONCE - 1) * pitch + LANE_COUNT;
    bool plain = first >= cells.stride[0] && beyond <= min(end, cells.count - cells.stride[0]);
    FOR_UNROLLED(int axis = 1; axis < NDIM; axis++) {
        const index_t stride = cells.stride[axis], period = cells.stride[axis - 1];
        FOR_ROLLED(int row = 0; cells.periodic >> axis & 1 && row < AT_ONCE; row++) {
            const index_t within = (first + row * pitch) % period;
            plain &= within >= stride && within + LANE_COUNT <= period - stride;
        }
    }
    return plain;
}

RESIDENT_KERNEL(MIN_GROUPS)
step_once(NETWORK, PASS, ARRAY(const real, plan), const index_t reach, SIGNALS,
          ARRAY(const index_t, pattern_columns))
{
    SHARED uint group_moved;
    OPEN_NETWORK, OPEN_PASS, OPEN(plan), OPEN(signals), OPEN(pattern_columns);
    // A pass has one word of marks here. As in marks.cl, it halts if the last one saw no move.
    if (mark && !marks[mark - 1]) return;
    if (local_id(0) == 0) group_moved = 0;
    BARRIER();
    const index_t apart = RUN > 1 ? 1 : reach, each = RUN > 1 ? RUN : ROWS;
    index_t from = first + global_id(0) / apart * (each - 1) * apart + global_id(0);
    const index_t to = min(from + (each - 1) * apart + 1, end);
    const real duration = WAVE ? plan[0] : dt, weight = WAVE ? plan[1] : 0;
    real factors[PATTERNS + 1];
    FOR_UNROLLED(int i = 0; i < PATTERNS; i++)
        factors[i] = signal_now(signals + pattern_columns[i], width, powers, plan);
    bool moved = false;
    const index_t pitch = apart * LANE_COUNT;
    FOR_ROLLED(; from < to; from += pitch) {
        // No load can be moved ahead of a store, so several rows are read before any is written.
        FOR_ROLLED(; are_plain(cells, from, to, pitch); from += AT_ONCE * pitch) {
            Balance balances[AT_ONCE];
            FOR_UNROLLED(int row = 0; row < AT_ONCE; row++) {
                const Place at = {from + row * pitch, to, true};
                balances[row] = BALANCE(at);
            }
            FOR_UNROLLED(int row = 0; row < AT_ONCE; row++) {
                const Place at = {from + row * pitch, to, true};
                ADVANCE(balances[row], next, at);
            }
        }
        const Place at = {from, to, false};
        if (from < to) ADVANCE(BALANCE(at), next, at);
    }
    if (moved) atomic_or(&group_moved, 1u);
    BARRIER();
    if (local_id(0) == 0 && group_moved) atomic_or(&marks[mark], 1u);
}

// Steps take turns to write `scratch` and `next`, so that the last one writes `next`.
KERNEL step_small(NETWORK, PASS, ARRAY(const real, plan), INPUTS, ARRAY(real, scratch),
                  const int steps)
{
    OPEN_NETWORK, OPEN_PASS, OPEN(plan), OPEN_INPUTS, OPEN(scratch);
    if (run_has_halted(marks, mark)) return;
    const index_t item = local_id(0);
    const real factors[PATTERNS + 1] = {0};  // a small grid has no patterns
    uint moves = 0;
    for (int step = 0; step < steps; step++) {
        GLOBAL real *target = (steps - step) % 2 ? next : scratch;
        for (index_t i = item; i < driven; i += GROUP_X) DRIVE(i);
        GLOBAL_BARRIER();
        bool moved = false;
        const real duration = WAVE ? plan[0] : dt, weight = WAVE ? plan[1] : 0;
        FOR_PLACES(at, cells, first + item, end, GROUP_X, ADVANCE(BALANCE(at), target, at));
        moves |= (uint)moved << step % 32;
        if (moves && (step % 32 == 31 || step == steps - 1)) {
            atomic_or(&marks[mark + step / 32], moves);
            moves = 0;
        }
        field = target, tally = next_tally;
        if (WAVE) plan += PLAN_WIDTH;
        else signals += width;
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
