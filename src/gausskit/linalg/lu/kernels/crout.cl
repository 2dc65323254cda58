// Solves with matrices of middling order on Hopper, from the input to the verdict. A group takes one
// matrix after another.
//
// Only a panel is in registers, so several groups share a compute unit and hide each other's waits.
// The elimination is Crout's (crout_steps.cl), which writes each entry of the factors once, to the
// group's own global memory (crout_lines.cl). Three sweeps then give the answer and the condition
// estimate (crout_sweeps.cl), which is scaled as job.cl says.
//
// The matrix is padded with the identity to a multiple of WIDTH, and the group is at least that
// large. The probes of condition.cl and up to four sides follow as further columns.
//
// Defines: WIDTH; COLUMNS for the sides; PACKED if A's rows are; RESIDENT groups on CUDA, or else
// MOST_REGISTERS; and those of the three files above.

#define OPERATION SOLVE
#define DETERMINANT 0
#define N GROUP_X

#include "../../blas/batched/kernels/job.cl"
#include "../../kernels/exponents.cl"
#include "../../kernels/probes.cl"
#include "pivoting.cl"

#define EACH_OF(i, count) FOR_UNROLLED(int i = 0; i < (count); i++)

#include "crout_lines.cl"

#define WARPS (GROUP_X / LANES)
#define PROBES 4
#define CARRIED (PROBES + COLUMNS)
// Above a matrix's flags lie the ranges of its sides.
#define FLAG_BITS 8
// The unknowns that a sweep finds at a time.
#define BLOCK (IS_COMPLEX ? 8 : 16)

typedef struct {
    scalar block[WIDTH][WIDTH + PACKET] ALIGNED;
    scalar inverses[BLOCK] ALIGNED;
    scalar known[2][CARRIED][BLOCK + PACKET] ALIGNED;
    Tray trays[WARPS];
    real norm, slots[WARPS];
    int source[GROUP_X];  // the row of A at each position
    int chosen[WIDTH];    // the work-item that held each pivot row
    uint keys[2][LANES], flags;
} Board;

#if PACKED
typedef uint Stride;
#else
typedef index_t Stride;
#endif

typedef struct {
    const GLOBAL scalar *a;
    Stride down, across;
    GLOBAL scalar *lines;
    LOCAL Board *board;
    int n, size;
} Matrix;

// The work-item's number, from which the compiler can make nothing early, to keep in registers.
FUNCTION uint fresh_item(void)
{
    uint item = local_id(0);
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(item));
    return item % GROUP_X;
}

#include "crout_steps.cl"
#include "crout_sweeps.cl"

// Beyond 255 rows a sum of finite weights can overflow, so the entries are then looked at.
FUNCTION real find_norm(const Matrix *m, uint *flags)
{
    real sum = 0;
    const int item = fresh_item();
    if (item < m->n) {
        const GLOBAL scalar *column = whole(m->a + item * m->across);
        FOR_ROLLED(int top = 0; top < m->n; top += BLOCK) {
            scalar values[BLOCK];
            EACH_OF(j, BLOCK)
                values[j] = top + j < m->n ? column[(top + j) * m->down] : from_real(0);
            EACH_OF(j, BLOCK) sum = plus_weight(sum, values[j]);
            if (isfinite(sum)) continue;
            EACH_OF(j, BLOCK) *flags |= is_finite(values[j]) ? 0 : BAD_INPUT;
        }
    }
    return over_group(sum, false, m->board->slots);
}

// The sides and the probes wait at the ends of the lines of L.
FUNCTION void take_input(const Job *job, const Matrix *m, index_t number)
{
    LOCAL Board *board = m->board;
    const int item = fresh_item(), n = m->n;
    uint flags = 0;
    const real norm = find_norm(m, &flags);
    if (item < n) {
        const GLOBAL scalar *b = job->b + number * job->b_step + item * job->b_down;
        GLOBAL scalar *end = entry_of(m->lines, item, m->size);
        EACH_OF(v, PROBES) end[ALONG_LINE(v)] = from_real(sqrt(norm) * probe(v, item, n));
        EACH_OF(c, COLUMNS) {
            const scalar side = c < job->sides ? b[c * job->b_across] : from_real(0);
            flags |= (is_finite(side) ? 0 : BAD_INPUT)
                     | range_of_side(side) << (FLAG_BITS + c * RANGE_BITS);
            end[ALONG_LINE(PROBES + c)] = side;
        }
    }
    board->source[item] = item;
    if (item == 0) board->norm = norm, board->flags = 0;
    GLOBAL_BARRIER();
    if (flags) atomic_or(&board->flags, flags);
}

// The first bound on the inverse's norm is job.cl's from the pivots, and the rest are condition.cl's.
FUNCTION void conclude(const Job *job, const Matrix *m, index_t number)
{
    LOCAL Board *board = m->board;
    const int item = fresh_item(), n = m->n;
    const bool is_real = item < n;
    const real norm = board->norm;
    scalar x[CARRIED];
    EACH_OF(v, CARRIED)
        x[v] = is_real ? *entry_of(m->lines, U_LINE(m->size + v), item) : from_real(0);
    const scalar pivot = is_real ? *entry_of(m->lines, U_LINE(item), item) : from_real(1);
    const scalar inverse = inverse_of(pivot);
    uint flags = is_real ? pivot_flags(pivot) | pivot_growth(pivot, norm, n) : 0;
    sweep(m, WITH_U, x, CARRIED, inverse);
    GLOBAL scalar *out = job->out + (number * n + item) * job->sides;
    EACH_OF(c, COLUMNS)
        if (is_real && c < job->sides) {
            const scalar answer = out[c] = x[PROBES + c];
            flags |= (is_finite(answer) ? 0 : OUT_OF_RANGE)
                     | range_of_answer(answer) << (FLAG_BITS + c * RANGE_BITS);
        }

    const real root = sqrt(norm);
    real bound = is_real ? plus_weight(0, inverse) * (root / (n - item)) : 0;
    EACH_OF(v, PROBES) {
        const real solved = over_group(is_real ? plus_weight(0, x[v]) : 0, true, board->slots);
        bound = larger(bound, solved / over_group(fabs(probe(v, item, n)), true, board->slots));
        x[v] = is_real ? scale(conjugate(direction_of(x[v])), root) : from_real(0);
    }
    flags |= growth_flags(sweep(m, WITH_U_ADJOINT, x, PROBES, inverse), norm, n);
    sweep(m, WITH_L_ADJOINT, x, PROBES, inverse);
    EACH_OF(v, PROBES) bound = larger(bound, is_real ? plus_weight(0, x[v]) : 0);
    if (flags) atomic_or(&board->flags, flags);
    bound = over_group(bound, false, board->slots);

    const uint found = board->flags;
    flags = with_overflow(found & ((1 << FLAG_BITS) - 1));
    EACH_OF(c, COLUMNS) flags |= underflow_in(found >> (FLAG_BITS + c * RANGE_BITS));
    if (item == 0) report(job, number, flags, root * bound);
    EACH_OF(c, COLUMNS)
        if (flags & NO_ANSWER && is_real && c < job->sides) out[c] = no_answer();
}

// NVIDIA's OpenCL heeds MOST_REGISTERS only if the group's size is left open.
#if IS_CUDA
#define CROUT_KERNEL RESIDENT_KERNEL(RESIDENT)
#else
#define CROUT_KERNEL __kernel void
#endif

CROUT_KERNEL by_panels(ARRAY(scalar, lines), JOB_PARAMETERS, index_t n)
{
    SHARED Board board;
    const Job job = JOB_ARGUMENTS;
    const int size = ((int)n + WIDTH - 1) / WIDTH * WIDTH;
    lines += lines_offset + group_id(0) * LINES * LENGTH;
    Matrix m = {job.a, (Stride)a_down, PACKED ? 1 : (Stride)a_across, whole(lines), &board, (int)n,
                size};
    FOR_ROLLED(index_t number = group_id(0); number < problems; number += group_count(0)) {
        m.a = whole(job.a + number * a_step);
        take_input(&job, &m, number);
        FOR_ROLLED(int top = 0; top < m.size; top += WIDTH) {
            find_columns(&m, top);
            GLOBAL_BARRIER();
            find_rows(&m, top);
            GLOBAL_BARRIER();
        }
        conclude(&job, &m, number);
    }
}
