// A problem as it was stated, and from that what any one cell face meets: surfaces.py's twin.
//
// cells.cl has the data layout and the defines NDIM and RUN. STORED is the type of the arrays that
// have a value per cell, if it is narrower than `real`. device_problem.py packs the arguments, in
// the discretisation's units.
//
// `conditions` has a row for each face, patch and region: its kind, and for each entry a start and
// a step in `numbers`, so that one value can stand for all. A face's patches follow it.

#include "cells.cl"

#ifndef STORED
#define STORED real
#endif
typedef const GLOBAL STORED *Stored;

// A CPU's compiler would spend seconds on vectorising each copy.
#if GROUP_X == 1 && !IS_CUDA
#define OUTLINED static __attribute__((noinline))
#else
#define OUTLINED FUNCTION
#endif

// There is a conductivity for each axis.
enum { CONDUCTIVITY = 0, CAPACITY = 3, SOURCE, COEFFICIENTS };
enum { ABSENT, LINEAR, FIXED_LAYER, PERIODIC, RADIATING };
enum { FILM, AMBIENT, INFLOW, PATCH, GREY, CONVECTION, FLUID, OFFSET, ENTRIES };

typedef struct {
    Cells cells;
    index_t first_free[3], end_free[3], first_width[3], width_step[3], per_cell[COEFFICIENTS];
    index_t layer[6], face_row[6], region_row, label_bytes;
    real uniform[COEFFICIENTS], conductivity_unit, per_volume, padding;
} Constants;

typedef struct {
    Stored of[COEFFICIENTS], field;
    const GLOBAL unsigned char *labels;
    const GLOBAL index_t *conditions;
    Values numbers;
} Arrays;

#define STATEMENT                                                                                 \
    const Constants p, ARRAY(const STORED, k0), ARRAY(const STORED, k1), ARRAY(const STORED, k2), \
        ARRAY(const STORED, c), ARRAY(const STORED, q), ARRAY(const STORED, field),               \
        ARRAY(const unsigned char, labels), ARRAY(const index_t, conditions),                     \
        ARRAY(const real, numbers)
#define OPEN_STATEMENT                                           \
    OPEN(k0), OPEN(k1), OPEN(k2), OPEN(c), OPEN(q), OPEN(field); \
    OPEN(labels), OPEN(conditions), OPEN(numbers);               \
    const Arrays arrays = {{k0, k1, k2, c, q}, field, labels, conditions, numbers}

// An index that is not known when compiling would move the arguments out of registers, and crashes
// Mesa's compiler. So an entry is selected from all of them.
FUNCTION index_t one_of(const index_t first, const index_t second, const index_t third, const int i)
{
    return i == 0 ? first : i == 1 ? second : third;
}
#define OF_AXIS(values, axis) one_of((values)[0], (values)[1], (values)[2], axis)
#define OF_FACE(values, face) \
    one_of(OF_AXIS(values, face), OF_AXIS((values) + 3, (face) - 3), 0, (face) / 3)

FUNCTION real value_of(const Constants *p, const Arrays arrays, const int which, const index_t cell)
{
    Stored values = arrays.of[0];
    bool is_per_cell = false;
    real uniform = 0;
    FOR_UNROLLED(int i = 0; i < COEFFICIENTS; i++) {
        const real own = p->uniform[i];
        values = i == which ? arrays.of[i] : values;
        uniform = i == which ? own : uniform;
        is_per_cell |= (i == which) & (p->per_cell[i] != 0);
    }
    return is_per_cell ? (real)values[cell] : uniform;
}

// The number of the cell's region, or 0 if it is solid.
FUNCTION int label_of(const Constants *p, const Arrays arrays, const index_t cell)
{
    const GLOBAL unsigned char *bytes = arrays.labels + cell * p->label_bytes;
    return p->label_bytes > 1 ? bytes[0] | bytes[1] << 8 : bytes[0];
}

FUNCTION real whole_width(const Constants *p, const Arrays arrays, const int axis, const index_t i)
{
    return arrays.numbers[OF_AXIS(p->first_width, axis) + i * OF_AXIS(p->width_step, axis)];
}

// Zero in a fixed face.
FUNCTION real width_at(const Constants *p, const Arrays arrays, const int axis, const index_t i)
{
    const bool is_free = i >= OF_AXIS(p->first_free, axis) && i < OF_AXIS(p->end_free, axis);
    return is_free ? whole_width(p, arrays, axis, i) : 0;
}

FUNCTION real conductivity(const Constants *p, const Arrays arrays, const index_t cell,
                           const int axis)
{
    return fabs(value_of(p, arrays, CONDUCTIVITY + axis, cell)) / p->conductivity_unit;
}

// Twice the resistance of a unit area of half the cell, which is the i-th along the axis.
FUNCTION real resistance(const Constants *p, const Arrays arrays, const index_t cell,
                         const int axis, const index_t i)
{
    const real k = conductivity(p, arrays, cell, axis), width = width_at(p, arrays, axis, i);
    return width > 0 && !label_of(p, arrays, cell) ? width / k : INFINITY;
}

// As a Surface in surfaces.py. `row` is its condition's, and `place` its own in that one's arrays.
typedef struct {
    int kind;
    index_t row, place;
    real area, depth, film, ambient, inflow;
} Face;

FUNCTION real entry_of(const Arrays arrays, const Face face, const int which)
{
    const GLOBAL index_t *entry = arrays.conditions + (1 + 2 * ENTRIES) * face.row + 1 + 2 * which;
    return arrays.numbers[entry[0] + face.place * entry[1]];
}

// A quick test that spares most cells `face_at`.
FUNCTION bool may_have_surface(const Constants *p, const Arrays arrays, const index_t cell)
{
    bool found = false;
    FOR_UNROLLED(int number = 0; number < 2 * NDIM; number++) {
        const index_t other = neighbour(p->cells, cell, number / 2, number % 2 ? 1 : -1);
        found |= coordinate(p->cells, cell, number / 2) == p->layer[number]
                 || label_of(p, arrays, other);
    }
    return found && !label_of(p, arrays, cell);
}

// A cell's faces are numbered as the grid's are: low and high, axis after axis.
FUNCTION Face face_at(const Constants *p, const Arrays arrays, const index_t cell, const int number)
{
    const int axis = number / 2, side = number % 2;
    const index_t size = OF_AXIS(p->cells.size, axis), stride = OF_AXIS(p->cells.stride, axis);
    const index_t i = cell / stride % size;
    const index_t next = i + 2 * side - 1, j = next < 0 ? size - 1 : next == size ? 0 : next;
    const index_t other = cell + (j - i) * stride;
    const int region = j == next || p->cells.periodic >> axis & 1 ? label_of(p, arrays, other) : 0;
    Face face = {ABSENT, p->region_row + region - 1, other, 1, 0, 0, 0, 0};
    if (!region && i != OF_FACE(p->layer, number)) return face;
    face.depth = resistance(p, arrays, cell, axis, i) / 2;
    FOR_AXES(across) {
        if (across != axis)
            face.area *= width_at(p, arrays, across, coordinate(p->cells, cell, across));
    }
    if (!(face.depth < INFINITY && face.area > 0)) return face;
    if (!region) {
        face.row = OF_FACE(p->face_row, number);
        face.place = cell / (size * stride) * stride + cell % stride;
        face.row += (int)entry_of(arrays, face, PATCH);
    }
    face.kind = arrays.conditions[(1 + 2 * ENTRIES) * face.row];
    if (face.kind == FIXED_LAYER || face.kind == PERIODIC) {
        face.film = whole_width(p, arrays, axis, j) / conductivity(p, arrays, other, axis) / 2;
        face.ambient = arrays.field[other];
        if (!(face.film < INFINITY)) face.kind = ABSENT;
    } else {
        face.film = entry_of(arrays, face, FILM);
        face.ambient = entry_of(arrays, face, AMBIENT);
        face.inflow = entry_of(arrays, face, INFLOW);
    }
    return face;
}
