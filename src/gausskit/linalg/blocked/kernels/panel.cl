// LU with partial pivoting of a tall panel, WIDTH columns wide, held in registers.
//
// A work-item holds ROWS rows, a group's width apart. Rows never move between work-items: each
// remembers the position that LAPACK's swaps would have given it, and is stored there at the end.
// A column costs two barriers: one to find the largest entry, one to publish its row.
//
// The column loop is unrolled only CHUNK times, and the registers then rotate by CHUNK, so that the
// current columns always sit at the same indices. Fully unrolled, the code would run once and wait
// for the instruction cache.
//
// A panel too tall for one group is either spread over a CUDA cluster (cluster.cl), or factored by
// a tournament (Grigori, Demmel and Xiang's CALU): in a heat each group only nominates the WIDTH
// rows that it would pivot on, and the final factors the nominees. multipliers.cl does the rest.
//
// Groups: (share of the rows, 1, matrix). Pivots and nominees count rows from the matrix's top.

#include "flags.cl"
#include "pivot.cl"

// The low bits of a key name its holder, so that one integer maximum also finds the winner.
#define HOLDER_BITS 0xffu

typedef struct ALIGNED {
    scalar row[WIDTH];
    scalar inverse[PACKET];
    uint key;
    int position;
    real boost;
} Pivot;

#if CLUSTER > 1
#include "cluster.cl"
#else
#define CLUSTERED
#endif

// Orders entries to 13 bits or more. Any nonzero beats a zero, which beats a finished row.
FUNCTION uint key_of(scalar value)
{
#if IS_DOUBLE
    const uint bits = (uint)(as_ulong(rough_magnitude(value)) >> 31);
#else
    const uint bits = as_uint(rough_magnitude(value)) << 1;
#endif
    return max(bits & ~HOLDER_BITS, (is_zero(value) ? 1 : 2) * (HOLDER_BITS + 1));
}

FUNCTION uint group_max(uint key, LOCAL uint *keys)
{
    const int item = local_id(0);
#if HAS_SHUFFLES
    const int teams = GROUP_X / LANES;
    key = lane_max(key);
    if (item % LANES == 0) keys[item / LANES] = key;
#else
    const int teams = 16;
    keys[teams + item] = key;
    BARRIER();
    if (item < teams) {
        for (int other = teams; other < GROUP_X; other += teams)
            key = max(key, keys[teams + item + other]);
        keys[item] = key;
    }
#endif
    BARRIER();
    UNROLL for (int team = 0; team < teams; team++) key = max(key, keys[team]);
    return key;
}

KERNEL CLUSTERED factor_panel(
    ARRAY(const scalar, panel), index_t pitch, index_t stride, index_t top, index_t entrants,
    ARRAY(const int, nominees), index_t nominee_stride, index_t is_listed,
    ARRAY(int, chosen), index_t chosen_stride,
    ARRAY(scalar, out), index_t out_pitch, index_t out_stride, index_t out_rows,
    ARRAY(uint, flags))
{
    SHARED uint keys[16 + GROUP_X] ALIGNED;
    SHARED Pivot best;
    const int item = local_id(0);
    const index_t matrix = group_id(2);
    const bool is_heat = out_rows == 0;
    panel += panel_offset + matrix * stride;
    nominees += nominees_offset + matrix * nominee_stride;
    chosen += chosen_offset + matrix * chosen_stride + (is_heat ? group_id(0) * WIDTH : 0);
    out += out_offset + matrix * out_stride;

    scalar values[ROWS][WIDTH];
    int position[ROWS];
    bool is_open[ROWS];
    UNROLL for (int r = 0; r < ROWS; r++) {
        const int entrant = ((int)group_id(0) * ROWS + r) * GROUP_X + item;
        is_open[r] = entrant < entrants;
        position[r] = !is_open[r] ? -1 : is_listed ? nominees[entrant] - (int)top : entrant;
        LOAD_PACKETS(values[r], GLOBAL, panel + max(position[r], 0) * pitch, WIDTH);
    }
#if CLUSTER > 1
    SHARED Post post;
    open_post(&post);
#endif

    int own_choice = 0;
    int met_zero = 0;
    ROLLED for (int done = 0; done < WIDTH; done += CHUNK) {
        UNROLL for (int c = 0; c < CHUNK; c++) {
            const int column = done + c;
            uint key = 0;
            int candidate = -2;
            scalar entry = values[0][c];
            UNROLL for (int r = 0; r < ROWS; r++) {
                const uint row_key = is_open[r] ? key_of(values[r][c]) : 0;
                if (row_key > key) {
                    key = row_key;
                    candidate = position[r];
                    entry = values[r][c];
                }
            }
            key |= HOLDER_BITS - item;
            // Everybody divides, so that the winner's division overlaps the search.
            const real own_boost = pivot_boost(entry);
            const scalar own_inverse = pivot_inverse(entry, own_boost);

            if (group_max(key, keys) == key) {
                // Finished columns are published as zeros, so that the update needs no branches.
                UNROLL for (int r = 0; r < ROWS; r++)
                    if (position[r] == candidate)
                        UNROLL for (int first = 0; first < WIDTH; first += CHUNK)
                            if (first < WIDTH - done) {
                                STORE_PACKETS(LOCAL, best.row + first, values[r] + first, CHUNK);
                            }
                UNROLL for (int j = 0; j < CHUNK; j++)
                    if (c == 0 && done) best.row[WIDTH - done + j] = from_real(0);
                best.position = candidate;
                best.inverse[0] = own_inverse;
                best.boost = own_boost;
                best.key = key;
            }
            BARRIER();
#if CLUSTER > 1
            const Pivot *pivot = cluster_best(&post, &best, column);
#else
            const LOCAL Pivot *pivot = &best;
#endif
            const int from = pivot->position;
            const scalar inverse = pivot->inverse[0];
            const real boost = pivot->boost;
            own_choice = item == column ? from : own_choice;
            met_zero |= is_zero(pivot->row[c]);

            scalar multiplier[ROWS];
            UNROLL for (int r = 0; r < ROWS; r++) {
                const bool is_pivot = position[r] == from;
                is_open[r] = is_open[r] && !is_pivot;
                if (!is_heat)
                    position[r] = is_pivot ? column : position[r] == column ? from : position[r];
                multiplier[r] = from_real(0);
                if (is_open[r])
                    values[r][c] = multiplier[r] = multiply(scale(values[r][c], boost), inverse);
            }
            UNROLL for (int first = 0; first < WIDTH; first += CHUNK) {
                if (first == WIDTH / 2 && done >= WIDTH / 2) break;
                scalar above[CHUNK];
                LOAD_PACKETS(above, LOCAL, pivot->row + first, CHUNK);
                UNROLL for (int j = 0; j < CHUNK; j++)
                    UNROLL for (int r = 0; r < ROWS; r++)
                        if (first + j > c)
                            values[r][first + j] =
                                minus_product(values[r][first + j], multiplier[r], above[j]);
            }
        }
        UNROLL for (int r = 0; r < ROWS; r++) {
            scalar finished[CHUNK];
            UNROLL for (int j = 0; j < CHUNK; j++) finished[j] = values[r][j];
            UNROLL for (int j = 0; j < WIDTH - CHUNK; j++) values[r][j] = values[r][j + CHUNK];
            UNROLL for (int j = 0; j < CHUNK; j++) values[r][WIDTH - CHUNK + j] = finished[j];
        }
    }

    if (item < WIDTH && (is_heat || group_id(0) == 0)) chosen[item] = own_choice + (int)top;
    if (met_zero && !is_heat && global_id(0) == 0) flags[flags_offset + matrix] |= ZERO_PIVOT;

    // Rows are stored over ones that other work-items loaded.
#if CLUSTER > 1
    cluster_barrier();
#else
    GLOBAL_BARRIER();
#endif
    UNROLL for (int r = 0; r < ROWS; r++)
        if (position[r] >= 0 && position[r] < out_rows) {
            STORE_PACKETS(GLOBAL, out + position[r] * out_pitch, values[r], WIDTH);
        }
}
