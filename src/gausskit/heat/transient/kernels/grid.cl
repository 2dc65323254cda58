// The grid and its faces, as every stepping kernel sees them. scheme.py gives the formula.
//
// Axis Z is the array's first, X the last of two or three, and Y the middle one of three; a missing
// axis has size 1. Cell (z, y, x) lies at (z * size[Y] + y) * pitch + x. Cells beyond a face that
// is not periodic are ghosts: they never change, and hold the ambient temperature.
//
// Defines (scheme.py); the last four have one bit per axis:
//   NDIM, DEPTH    the dimensions, and the most steps in a pass
//   PER_CELL_K, PER_CELL_C, PER_CELL_S   arrays hold 1/conductivity, 1/capacity, the source
//   HAS_SOURCE     any source, or flux through a face
//   UNIT_WEIGHT    the conductance between cells along Z is 1
//   WRAPPED_AXES   periodic
//   OPEN_AXES      with an insulated, flux or convective face
//   FLUX_AXES      with a flux face
//   COOLED_AXES    with a convective face: only there does a ghost's temperature matter
//
// Results must not depend on which kernel or which path through one computes a cell. So every
// product that feeds a sum is an explicit fma, and the compiler is left nothing to contract.

#include "marks.cl"

#define Z 0
#define Y 1
#define X 2
#define HAS_Y (NDIM == 3)
#define HAS_X (NDIM >= 2)
#define HAS_AXIS(axis) ((axis) == Z || ((axis) == Y ? HAS_Y : HAS_X))
#define WRAPS(axis) (WRAPPED_AXES >> (axis) & 1)
#define IS_OPEN(axis) (OPEN_AXES >> (axis) & 1)
#define HAS_FLUX(axis) (FLUX_AXES >> (axis) & 1)
#define IS_COOLED(axis) (COOLED_AXES >> (axis) & 1)

// A position along one axis. Only a rod can be longer than 2^31 cells.
#if NDIM == 1
typedef index_t coord;
#else
typedef int coord;
#endif

typedef struct {
    index_t size[3];
    index_t first_free[3], end_free[3];  // the cells between these may change
    index_t pitch;
    real weight[3];
    real ambient[6], contact[6], inflow[6];  // the low and the high face of each axis
    real gain, source;
    real threshold;  // a cell that changes by this much has moved
} Grid;

// The arguments that all stepping kernels start with. A pass takes `steps` steps and writes rows
// [first_row, end_row) of `next`. It sets bit s of the MARK_WORDS words from marks[mark] on if it
// sees one of those cells move in step s.
#define PASS_ARGUMENTS                                                                            \
    const Grid grid, ARRAY(const real, field), ARRAY(real, next), ARRAY(const real, resistivity), \
        ARRAY(const real, inverse_capacity), ARRAY(const real, heating), ARRAY(uint, marks),      \
        const int mark, const int steps, const int thorough, const index_t first_row,             \
        const index_t end_row
#define OPEN_PASS_ARGUMENTS \
    OPEN(field), OPEN(next), OPEN(resistivity), OPEN(inverse_capacity), OPEN(heating), OPEN(marks)

// Marks a constant of the time loop, which NVIDIA's compiler would otherwise work out again in each
// step to save its register.
#if NVIDIA_ARCH
#define PIN(constraint, value) asm volatile("" : constraint(value))
#else
#define PIN(constraint, value)
#endif
#define PIN_INT(value) PIN("+r", value)
#if IS_DOUBLE
#define PIN_REAL(value) PIN("+d", value)
#else
#define PIN_REAL(value) PIN("+f", value)
#endif

// a / b within two units in the last place, for b > 0; exactly 0 if b is infinite. NVIDIA's full
// division branches, which keeps a patch's many divisions from overlapping.
FUNCTION real quotient(const real a, const real b)
{
#if NVIDIA_ARCH && IS_DOUBLE
    real guess;
    asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(guess) : "d"(b));
    const real error = fma(-b, guess, 1.0), better = fma(guess, fma(error, error, error), guess);
    return guess == 0 ? 0 : a * fma(better, fma(-b, better, 1.0), better);
#elif NVIDIA_ARCH
    real inverse;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(b));
    return a * inverse;
#else
    return a / b;
#endif
}

// The stored cell that stands for position i: its periodic image, or for a ghost the nearest cell.
FUNCTION coord stored(const Grid *grid, const int axis, const coord i)
{
    const coord size = grid->size[axis];
    if (i >= 0 && i < size) return i;
    if (WRAPS(axis)) return (i % size + size) % size;
    return i < 0 ? 0 : size - 1;
}

FUNCTION index_t offset_of(const Grid *grid, const coord z, const coord y, const coord x)
{
    return NDIM == 1 ? z : (NDIM == 2 ? z : z * grid->size[Y] + y) * grid->pitch + x;
}

// The temperature at position i, given that of the cell that stands for it.
FUNCTION real or_ambient(const Grid *grid, const int axis, const coord i, const real u)
{
    if (!IS_COOLED(axis)) return u;
    const real low = grid->ambient[2 * axis], high = grid->ambient[2 * axis + 1];
    const real unless_low = i >= (coord)grid->size[axis] ? high : u;
    return i < 0 ? low : unless_low;
}

FUNCTION bool is_free(const Grid *grid, const int axis, const coord i)
{
    if (!HAS_AXIS(axis) || WRAPS(axis)) return true;
    return i >= (coord)grid->first_free[axis] && i < (coord)grid->end_free[axis];
}

FUNCTION real inner_conductance(const Grid *grid, const int axis)
{
    return UNIT_WEIGHT && axis == Z ? 1 : grid->weight[axis];
}

// Between positions i - 1 and i, whose 1/k (unused in a uniform material) are `low` and `high`.
FUNCTION real conductance(const Grid *grid, const int axis, const coord i, const real low,
                          const real high)
{
    const bool at_low_face = IS_OPEN(axis) && i == 0;
    const bool at_high_face = IS_OPEN(axis) && i == (coord)grid->size[axis];
    const real low_contact = grid->contact[2 * axis], high_contact = grid->contact[2 * axis + 1];
    const real inner = inner_conductance(grid, axis);
    const real series = (at_low_face ? low_contact : low) + (at_high_face ? high_contact : high);
    if (PER_CELL_K) return quotient(inner, series);
    const real unless_low = at_high_face ? high_contact : inner;
    return at_low_face ? low_contact : unless_low;
}

// The same for the low (side 0) or high face of the cell `at`, reading 1/k from memory.
FUNCTION real face_conductance(const Grid *grid, GLOBAL const real *resistivity, const coord *at,
                               const int axis, const int side)
{
    real low = 0, high = 0;
    if (PER_CELL_K) {
        coord cell[3] = {at[Z], at[Y], at[X]};
        cell[axis] = stored(grid, axis, at[axis] + side - 1);
        low = resistivity[offset_of(grid, cell[Z], cell[Y], cell[X])];
        cell[axis] = stored(grid, axis, at[axis] + side);
        high = resistivity[offset_of(grid, cell[Z], cell[Y], cell[X])];
    }
    return conductance(grid, axis, at[axis] + side, low, high);
}

// What the faces of `axis` add to the source at position i.
FUNCTION real face_inflow(const Grid *grid, const int axis, const coord i)
{
    if (!HAS_FLUX(axis)) return 0;
    const real low = i == 0 ? grid->inflow[2 * axis] : 0;
    return i == (coord)grid->size[axis] - 1 ? low + grid->inflow[2 * axis + 1] : low;
}

// A cell's source but for the faces of Z, which are added last. `given` is its entry in `heating`.
FUNCTION real plane_source(const Grid *grid, const coord y, const coord x, const real given)
{
    real source = grid->source;
    if (PER_CELL_S) source = fma(source, given, face_inflow(grid, X, x));
    else if (HAS_FLUX(X)) source += face_inflow(grid, X, x);
    return HAS_FLUX(Y) ? source + face_inflow(grid, Y, y) : source;
}

FUNCTION real with_z_faces(const Grid *grid, const coord z, const real source)
{
    return HAS_FLUX(Z) ? source + face_inflow(grid, Z, z) : source;
}

// `given` is the cell's entry in `inverse_capacity`.
FUNCTION real gain_of(const Grid *grid, const bool may_change, const real given)
{
    return !may_change ? 0 : PER_CELL_C ? grid->gain * given : grid->gain;
}

// Intel's compiler for CPUs takes a negated value to be the same in all work-items, and so keeps
// only one of them across a barrier. It handles a subtraction rightly.
#if defined(cl_intel_vec_len_hint) && GROUP_X > 1
#define MINUS(value) (0 - (value))
#else
#define MINUS(value) (-(value))
#endif

// The formula's first line and its further ones, for scalars and vectors alike. A `rise` is the
// temperature on the high side of a face less that on the low side.
#define FIRST_FLOW(g_high, rise_high, flux_low) fma(g_high, rise_high, MINUS(flux_low))
#define ADD_FLOW(flow, g_low, rise_low, g_high, rise_high) \
    fma(MINUS(g_low), rise_low, fma(g_high, rise_high, flow))

// `n` neighbouring cells, which move to and from memory 16 bytes at a time.
#define RUN_TYPE(name, n)                                                                        \
    typedef struct __attribute__((aligned((n) * sizeof(real) < 16 ? (n) * sizeof(real) : 16))) { \
        real cell[n];                                                                            \
    } name
