// LU with partial pivoting of a tall panel, WIDTH columns wide, held in registers.
//
// A work-item holds ROWS rows, a group's width apart. Rows never move between work-items: each
// remembers the position that LAPACK's swaps would have given it, and is stored there at the end.
//
// The time goes into the exchange that each column needs to agree on its pivot (offers.cl), so
// that carries little: the panel is factored CHUNK columns at a time, and a pivot row is shared
// only as far as its chunk reaches. After a chunk its pivot rows are shared whole, one work-item to
// a column turns them into rows of U, and everybody updates the rest of the panel by those.
//
// The registers then rotate by CHUNK, so that the current columns always sit at the same indices.
// Fully unrolled, the code would run once and wait for the instruction cache.
//
// A panel too tall for one group is either spread over a CUDA cluster (cluster.cl), or factored by
// a tournament (Grigori, Demmel and Xiang's CALU): in an early round each group only nominates the WIDTH
// rows that it would pivot on, and the final factors the nominees. multipliers.cl does the rest.
//
// Groups: (share of the rows, 1, matrix). Pivots and nominees count rows from the matrix's top.
//
// Defines: WIDTH, CHUNK, ROWS, and the blocks in a CLUSTER.

#include "../../kernels/status.cl"
#include "pivot.cl"
#include "offers.cl"
#include "whole_rows.cl"

#if CLUSTER > 1
#include "cluster.cl"
#else
#define CLUSTERED
#endif

#define EACH_ROW(r) FOR_UNROLLED(int r = 0; r < ROWS; r++)

typedef struct {
    scalar values[ROWS][WIDTH];
    int position[ROWS];
    int pivot_of[ROWS];  // the column that chose the row: WIDTH while it is open, -1 for no row
} Rows;

// The group's best row for column c of the chunk.
FUNCTION const LOCAL Offer *find_offer(LOCAL Offers *offers, const Rows *own, const int c)
{
    uint key = 0;
    int position = -2;
    scalar entry = own->values[0][c];
    EACH_ROW(r) {
        const uint row_key = own->pivot_of[r] == WIDTH ? key_of(own->values[r][c]) : 0;
        if (row_key > key) {
            key = row_key;
            position = own->position[r];
            entry = own->values[r][c];
        }
    }
    key |= HOLDER_BITS - local_id(0);
    // Everybody divides, so that the winner's division overlaps the search.
    const real boost = pivot_boost(entry);
    const scalar inverse = pivot_inverse(entry, boost);

    if (leads_team(offers, key)) {
        LOCAL Offer *offer = own_offer(offers, key, c);
        EACH_ROW(r) {
            scalar row[CHUNK];
            FOR_UNROLLED(int j = 0; j < CHUNK; j++) row[j] = j == c ? inverse : own->values[r][j];
            if (ROWS == 1 || own->position[r] == position)
                EACH_PACKET_FROM(i, c) ((LOCAL packet *)offer->row)[i] = pack(row + i * PACKET);
        }
        offer->key = key;
        offer->position = position;
        offer->boost = boost;
    }
    return best_offer(offers, c);
}

FUNCTION void eliminate_in_chunk(Rows *own, const LOCAL Offer *pivot, const int c, int column,
                                 bool only_nominates)
{
    const int from = pivot->position;
    const real boost = pivot->boost;
    scalar above[CHUNK];
    EACH_PACKET_FROM(i, c) unpack(above + i * PACKET, ((const LOCAL packet *)pivot->row)[i]);
    EACH_ROW(r) {
        const int position = own->position[r];
        if (position == from) own->pivot_of[r] = column;
        if (!only_nominates)
            own->position[r] = position == from ? column : position == column ? from : position;
        // No branch, which would hold back the loads above.
        scalar *values = own->values[r];
        const bool is_open = own->pivot_of[r] == WIDTH;
        const scalar multiplier =
            multiply(scale(is_open ? values[c] : from_real(0), boost), above[c]);
        values[c] = is_open ? multiplier : values[c];
        FOR_UNROLLED(int j = 0; j < CHUNK; j++)
            if (j > c) values[j] = minus_product(values[j], multiplier, above[j]);
    }
}

// The chunks of a rotated row that are not finished, from its chunk `from` on.
#define EACH_LIVE_CHUNK(first, from, done)                                  \
    FOR_UNROLLED(int first = (from) * CHUNK; first < WIDTH; first += CHUNK) \
        if (first < WIDTH - (done))

FUNCTION void share_pivot_rows(LOCAL PivotRows *shared, const Rows *own, int done)
{
    EACH_ROW(r) {
        if (own->pivot_of[r] < done || own->pivot_of[r] == WIDTH) continue;
        LOCAL scalar *row = shared->rows[own->pivot_of[r] - done];
        EACH_LIVE_CHUNK(first, 0, done) {
            STORE_PACKETS(LOCAL, row + first, own->values[r] + first, CHUNK);
        }
    }
    BARRIER();
}

// Right of the chunk, divides the pivot rows by the chunk's unit lower triangle.
FUNCTION void solve_pivot_rows(LOCAL PivotRows *shared, int done)
{
    const int column = CHUNK + local_id(0);
    if (column < WIDTH - done) {
        scalar solved[CHUNK];
        FOR_UNROLLED(int c = 0; c < CHUNK; c++) {
            scalar multipliers[CHUNK];
            LOAD_PACKETS(multipliers, LOCAL, shared->rows[c], CHUNK);
            solved[c] = shared->rows[c][column];
            FOR_UNROLLED(int j = 0; j < CHUNK; j++)
                if (j < c) solved[c] = minus_product(solved[c], multipliers[j], solved[j]);
        }
        FOR_UNROLLED(int c = 1; c < CHUNK; c++) shared->rows[c][column] = solved[c];
    }
    BARRIER();
}

// The chunk's own pivot rows take only the steps before theirs, and so arrive at their rows of U.
FUNCTION void update_later_chunks(Rows *own, const LOCAL PivotRows *shared, int done)
{
    scalar multipliers[ROWS][CHUNK];
    bool has_work = false;
    EACH_ROW(r) {
        has_work |= own->pivot_of[r] > done;
        FOR_UNROLLED(int c = 0; c < CHUNK; c++)
            multipliers[r][c] = own->pivot_of[r] > done + c ? own->values[r][c] : from_real(0);
    }
    if (!has_work) return;
    EACH_LIVE_CHUNK(first, 1, done)
        FOR_UNROLLED(int c = 0; c < CHUNK; c++) {
            scalar above[CHUNK];
            LOAD_PACKETS(above, LOCAL, shared->rows[c] + first, CHUNK);
            FOR_UNROLLED(int j = 0; j < CHUNK; j++)
                EACH_ROW(r)
                    own->values[r][first + j] =
                        minus_product(own->values[r][first + j], multipliers[r][c], above[j]);
        }
}

FUNCTION void rotate_chunks(scalar *values)
{
    scalar finished[CHUNK];
    FOR_UNROLLED(int j = 0; j < CHUNK; j++) finished[j] = values[j];
    FOR_UNROLLED(int j = 0; j < WIDTH - CHUNK; j++) values[j] = values[j + CHUNK];
    FOR_UNROLLED(int j = 0; j < CHUNK; j++) values[WIDTH - CHUNK + j] = finished[j];
}

KERNEL CLUSTERED factor_panel(ARRAY(const scalar, panel), index_t pitch, index_t stride,
                              index_t top, index_t entrants, ARRAY(const int, nominees),
                              index_t nominee_stride, index_t is_listed, ARRAY(int, chosen),
                              index_t chosen_stride, ARRAY(scalar, out), index_t out_pitch,
                              index_t out_stride, index_t out_rows, ARRAY(uint, flags))
{
    SHARED Offers offers;
    SHARED PivotRows pivot_rows;
    const int item = local_id(0);
    const index_t matrix = group_id(2);
    const bool only_nominates = CLUSTER == 1 && out_rows == 0;
    panel += panel_offset + matrix * stride;
    nominees += nominees_offset + matrix * nominee_stride;
    chosen += chosen_offset + matrix * chosen_stride + (only_nominates ? group_id(0) * WIDTH : 0);
    out += out_offset + matrix * out_stride;
#if CLUSTER > 1
    SHARED Post post;
    open_post(&post);
#endif

    Rows own;
    EACH_ROW(r) {
        const int entrant = ((int)group_id(0) * ROWS + r) * GROUP_X + item;
        const bool exists = entrant < entrants;
        own.pivot_of[r] = exists ? WIDTH : -1;
        own.position[r] = !exists ? -1 : is_listed ? nominees[entrant] - (int)top : entrant;
        load_row(own.values[r], panel, pitch, max(own.position[r], 0));
    }
#if CLUSTER > 1
    await_cluster();
#endif

    int own_choice = 0;
    bool met_zero = false;
    FOR_ROLLED(int done = 0; done < WIDTH; done += CHUNK) {
#if CLUSTER > 1
        uint own_columns = 0;
#endif
        FOR_UNROLLED(int c = 0; c < CHUNK; c++) {
            const LOCAL Offer *pivot = find_offer(&offers, &own, c);
#if CLUSTER > 1
            pivot = cluster_best(&post, pivot, c, &own_columns);
#endif
            if (item == done + c) own_choice = pivot->position;
            met_zero |= (pivot->key & ~HOLDER_BITS) == KEY_OF_ZERO;
            eliminate_in_chunk(&own, pivot, c, done + c, only_nominates);
        }
        if (done + CHUNK < WIDTH) {
            share_pivot_rows(&pivot_rows, &own, done);
#if CLUSTER > 1
            PivotRows *shared = gather_pivot_rows(&post, &pivot_rows, own_columns, done);
#else
            LOCAL PivotRows *shared = &pivot_rows;
#endif
            solve_pivot_rows(shared, done);
            update_later_chunks(&own, shared, done);
        }
        EACH_ROW(r) rotate_chunks(own.values[r]);
    }

    if (item < WIDTH && (only_nominates || group_id(0) == 0)) chosen[item] = own_choice + (int)top;
    if (met_zero && !only_nominates && global_id(0) == 0)
        flags[flags_offset + matrix] |= ZERO_PIVOT;

#if CLUSTER > 1
    // No block may end while its posts are under way.
    arrive_at_cluster();
#else
    // Rows are stored over ones that other work-items loaded.
    GLOBAL_BARRIER();
#endif
    EACH_ROW(r)
        store_row(out, out_pitch, own.position[r] < out_rows ? own.position[r] : -1, own.values[r]);
#if CLUSTER > 1
    await_cluster();
#endif
}
