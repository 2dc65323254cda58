// What follows blocks or a chain: the condition estimate, residuals, answers and verdicts.
//
// The estimate is that of job.cl, from PROBES vectors at once, for R with unit columns. `measures`
// holds three rows for R's n columns: their lengths; and at unit length, their sums of sizes, and
// lower bounds on those of the inverse. `peaks` is as in copies.cl, for the columns of A and then b.

#include "../../kernels/probes.cl"
#include "../../kernels/status.cl"
#include "scaling.cl"

#define PROBES 2

// A work-item takes a column of R, and plants that row of the probes. Groups: (columns, 1, matrix).
KERNEL measure(ARRAY(real, measures), ARRAY(scalar, probes), index_t probes_pitch,
               index_t probes_stride, ARRAY(const scalar, r), index_t pitch, index_t stride,
               index_t n)
{
    const index_t column = global_id(0), matrix = group_id(2);
    probes += probes_offset + matrix * probes_stride + column * probes_pitch;
    FOR_UNROLLED(int which = 0; which < PROBES; which++)
        probes[which] = from_real(probe(2 * which, column, n));
    if (column >= n) return;
    r += r_offset + matrix * stride + column;
    real square = 0, sum = 0;
    _Pragma("unroll 16") for (index_t row = 0; row <= column; row++)
    {
        square = plus_square(square, r[row * pitch]);
        sum += magnitude(r[row * pitch]);
    }
    measures += measures_offset + matrix * 3 * n;
    measures[column] = sqrt(square), measures[n + column] = sum / sqrt(square);
    measures[2 * n + column] = sqrt(square) / magnitude(r[column * pitch]);
}

// Between the two solves, the probes keep only their signs. The groups are those of `measure`.
KERNEL turn(ARRAY(const real, measures), ARRAY(scalar, probes), index_t pitch, index_t stride,
            index_t n)
{
    const index_t row = global_id(0), matrix = group_id(2);
    if (row >= n) return;
    probes += probes_offset + matrix * stride + row * pitch;
    const real length = measures[measures_offset + matrix * 3 * n + row];
    FOR_UNROLLED(int which = 0; which < PROBES; which++) {
        const real size = magnitude(probes[which]);
        probes[which] = size < REAL_TINY ? from_real(length) : scale(probes[which], length / size);
    }
}

// In the last two kernels a group takes one column of one b.

KERNEL add_squares(ARRAY(real, residuals), ARRAY(const scalar, left), index_t pitch, index_t stride,
                   index_t rows, index_t sides)
{
    SHARED real slots[GROUP_X];
    left += left_offset + group_id(0) / sides * stride + group_id(0) % sides;
    real sum = 0;
    for (index_t row = local_id(0); row < rows; row += GROUP_X)
        sum = plus_square(sum, left[row * pitch]);
    sum = over_group(sum, true, slots);
    if (local_id(0) == 0) residuals[residuals_offset + group_id(0)] += sum;
}

// Takes x, which has `unknowns` rows, to the caller's units. A wide system's is in them already.
// The report has an entry for each group, which merge.cl joins. Probes with no pitch are absent.
KERNEL conclude(ARRAY(scalar, x), ARRAY(real, residuals), ARRAY(int, rank), REPORT_PARAMETERS,
                ARRAY(const uint, peaks), ARRAY(const real, measures), ARRAY(const scalar, probes),
                index_t probes_pitch, index_t probes_stride, index_t n, index_t unknowns,
                index_t sides, index_t tolerance)
{
    SHARED real slots[GROUP_X];
    SHARED uint found[2];
    const index_t matrix = group_id(0) / sides, side = group_id(0) % sides;
    x += x_offset + matrix * unknowns * sides + side;
    peaks += peaks_offset + matrix * (n + sides);
    measures += measures_offset + matrix * 3 * n;
    probes += probes_offset + matrix * probes_stride;
    if (local_id(0) == 0) found[0] = found[1] = 0;

    uint flags = flags_of(peaks[n + side]), range = 0;
    real norm = 0, inverse_norm = 0;
    for (index_t j = local_id(0); j < n; j += GROUP_X) {
        flags |= flags_of(peaks[j]);
        norm = larger(norm, measures[n + j]);
        inverse_norm = larger(inverse_norm, measures[2 * n + j]);
        for (int which = 0; which < (probes_pitch ? PROBES : 0); which++)
            inverse_norm = larger(inverse_norm, magnitude(probes[j * probes_pitch + which]));
    }
    norm = over_group(norm, false, slots);
    const real estimate = 1 / (norm * over_group(inverse_norm, false, slots));
    flags = with_rank(flags, estimate, tolerance);

    const int exponent = exponent_of(peaks[n + side]);
    for (index_t i = local_id(0); i < unknowns; i += GROUP_X) {
        const scalar scaled = x[i * sides];
        const scalar answer =
            unknowns > n ? scaled : shifted(scaled, exponent - exponent_of(peaks[i]));
        flags |= flags_of_answer(scaled, answer);
        range |= range_of_answer(answer);
        x[i * sides] = flags & NO_ANSWER ? no_answer() : answer;
    }
    atomic_or(found, flags);
    atomic_or(found + 1, range);
    BARRIER();
    if (local_id(0)) return;
    const bool has_vanished = unknowns > n && peaks[n + side] && !found[1];
    residuals += residuals_offset + group_id(0);
    *residuals = *residuals * power_of_two(exponent) * power_of_two(exponent);
    if (side == 0) rank[rank_offset + matrix] = n;
    const Report report = REPORT_ARGUMENTS;
    judge_matrix(&report, group_id(0), found[0] | (has_vanished ? OUT_OF_RANGE : 0), estimate);
}
