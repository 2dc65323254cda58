// Sums over the surfaces and over a box: their size, the integral and the extremes of their
// temperature, and the heat that enters.
//
// The groups along the first axis share the cells, as reduction.cl says, and each leaves a Tally.
// `finish` joins those in a fixed order, so the result is the same every time. faces.cl has the
// problem's arguments and the defines, such as NDIM.

#include "../problem/kernels/faces.cl"
#include "../problem/kernels/radiation.cl"
#include "../problem/kernels/reduction.cl"

typedef struct {
    real size, integral, lowest, highest, flow;
} Tally;

#define NOTHING {0, 0, INFINITY, -INFINITY, 0}
#define FOR_SHARE(i, count)              \
    const Share share = share_of(count); \
    FOR_ROLLED(index_t i = share.first; i < share.end; i += share.stride)

FUNCTION Tally joined(const Tally a, const Tally b)
{
    const Tally both = {a.size + b.size, a.integral + b.integral, fmin(a.lowest, b.lowest),
                        fmax(a.highest, b.highest), a.flow + b.flow};
    return both;
}

FUNCTION Tally piece(const real size, const real temperature, const real flux)
{
    const Tally one = {size, size * temperature, temperature, temperature, size * flux};
    return one;
}

FUNCTION Tally through(const Arrays arrays, const Face face, const real inner)
{
    real flux = (face.ambient - inner) / (face.depth + face.film) + face.inflow;
    if (face.kind == RADIATING) {
        const real grey = entry_of(arrays, face, GREY), h = entry_of(arrays, face, CONVECTION);
        const real fluid = entry_of(arrays, face, FLUID), offset = entry_of(arrays, face, OFFSET);
        const real at = radiating_temperature(inner, face.ambient, fluid, h * face.depth,
                                              grey * face.depth, offset);
        // By the tangent there, which loses no digits whether the film or the cell resists more.
        const real kelvin = fmax(at + offset, (real)0), cube = kelvin * kelvin * kelvin;
        const real square = (face.ambient + offset) * (face.ambient + offset);
        const real gain = grey * (square * square - cube * kelvin) + h * (fluid - at);
        const real slope = h + 4 * grey * cube;
        flux = (gain + slope * (at - inner)) / (1 + slope * face.depth);
    }
    const bool is_held = face.kind == FIXED_LAYER || face.film == 0;
    return piece(face.area, is_held ? face.ambient : inner + face.depth * flux, flux);
}

// The second axis of groups is the row of `conditions`. Only cells from `first` to `end` count.
KERNEL sum_surfaces(STATEMENT, const index_t first, const index_t end, ARRAY(Tally, parts))
{
    SHARED Tally tallies[GROUP_X];
    OPEN_STATEMENT;
    OPEN(parts);
    const index_t row = group_id(1), region = row - p.region_row + 1;
    // A face or a patch lies in one layer of cells; a region may be anywhere.
    index_t layer = 0, size = 1, stride = 1;
    FOR_UNROLLED(int face = 0; face < 2 * NDIM; face++) {
        if (region < 1 && row >= p.face_row[face])
            layer = p.layer[face], size = p.cells.size[face / 2], stride = p.cells.stride[face / 2];
    }
    Tally own = NOTHING;
    FOR_SHARE(i, layer < 0 ? 0 : p.cells.count / size) {
        const index_t cell = region < 1 ? (i / stride * size + layer) * stride + i % stride : i;
        if (cell < first || cell >= end || label_of(&p, arrays, cell)) continue;
        bool is_near = region < 1;
        FOR_UNROLLED(int face = 0; face < 2 * NDIM; face++) {
            const index_t other = neighbour(p.cells, cell, face / 2, face % 2 ? 1 : -1);
            is_near |= label_of(&p, arrays, other) == region;
        }
        if (!is_near) continue;
        FOR_ROLLED(int number = 0; number < 2 * NDIM; number++) {
            const Face face = face_at(&p, arrays, cell, number);
            if (face.kind != ABSENT && face.row == row)
                own = joined(own, through(arrays, face, field[cell]));
        }
    }
    REDUCE_GROUP(tallies, own, joined, parts[row * group_count(0) + group_id(0)]);
}

// `box` has the strides of `values`, which start at its corner. `inside` is read at `step` times a
// cell's number in the box, and `widths` has those of its cells along one axis after another.
KERNEL sum_box(const Cells box, ARRAY(const STORED, values), ARRAY(const unsigned char, inside),
               const index_t step, ARRAY(const real, widths), ARRAY(Tally, parts))
{
    SHARED Tally tallies[GROUP_X];
    OPEN(values), OPEN(inside), OPEN(widths), OPEN(parts);
    Tally own = NOTHING;
    FOR_SHARE(i, box.count) {
        if (!inside[i * step]) continue;
        index_t rest = i, cell = 0, start = 0;
        FOR_AXES(axis) start += box.size[axis];
        real volume = 1;
        FOR_UNROLLED(int axis = NDIM - 1; axis >= 0; axis--) {
            const index_t at = axis ? rest % box.size[axis] : rest;
            rest /= box.size[axis];
            start -= box.size[axis];
            cell += at * box.stride[axis];
            volume *= widths[start + at];
        }
        own = joined(own, piece(volume, values[cell], 0));
    }
    REDUCE_GROUP(tallies, own, joined, parts[group_id(0)]);
}

// Each group joins `count` parts.
KERNEL finish(const index_t count, ARRAY(const Tally, parts), ARRAY(Tally, totals))
{
    SHARED Tally tallies[GROUP_X];
    OPEN(parts), OPEN(totals);
    Tally own = NOTHING;
    for (index_t i = local_id(0); i < count; i += GROUP_X)
        own = joined(own, parts[group_id(0) * count + i]);
    REDUCE_GROUP(tallies, own, joined, totals[group_id(0)]);
}
