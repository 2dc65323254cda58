// Merges a network's nodes into stars, as aggregates.py describes, and sweeps the coarser networks.
//
// A work-item takes a node, or on a CPU a RUN of them. With GRID the network is that of cells.cl.
// Otherwise a node's links are a row of `others` and `links`, from its place in `starts` to the next
// node's. Nothing is atomic, so every run adds up in the same order.
//
// Defines: GRID; NDIM and RUN for cells.cl; STRETCH, the numbers that one work-item of a scan takes.

#include "../../problem/kernels/cells.cl"

typedef const GLOBAL int *Nodes;
typedef const GLOBAL index_t *Places;
typedef struct {
    index_t other;
    real weight;  // zero if there is no such link
} Link;

#if GRID
#define GRAPH const index_t count, const Cells cells, ARRAY(const real, links)
#define OPEN_GRAPH OPEN(links)
#define FOR_ROW(place, node) FOR_UNROLLED(int place = 0; place < 2 * NDIM; place++)
#define LINK(node, place) grid_link(cells, links, node, place / 2, place % 2)

FUNCTION Link grid_link(const Cells cells, Values links, const index_t cell, const int axis,
                        const int above)
{
    Values along = links + axis * cells.count;
    const index_t other = neighbour(cells, cell, axis, 2 * above - 1);
    Link link = {other, along[above ? other : cell]};
    // Round a ring of two cells, both links lead to the same one.
    if (cells.size[axis] == 2 && cells.periodic >> axis & 1)
        link.weight = above ? 0 : along[cell] + along[other];
    return link;
}
#else
#define GRAPH                                                                    \
    const index_t count, ARRAY(const index_t, starts), ARRAY(const int, others), \
        ARRAY(const real, links)
#define OPEN_GRAPH OPEN(starts), OPEN(others), OPEN(links)
#define FOR_ROW(place, node) \
    for (index_t place = starts[node], row_end = starts[node + 1]; place < row_end; place++)
#define LINK(node, place) {others[place], links[place]}
#endif

enum { UNDECIDED, ROOT, FOLLOWER };
#define LOT_BITS 23

// A rank has the exponent of the node's sum of links, and below that a lot.
KERNEL rank_nodes(GRAPH, index_t seed, real share_of_strongest, real share_of_sum,
                  ARRAY(real, strongest), ARRAY(real, least), ARRAY(uint, ranks),
                  ARRAY(unsigned char, states))
{
    OPEN_GRAPH, OPEN(strongest), OPEN(least), OPEN(ranks), OPEN(states);
    FOR_RUN(node, count) {
        real most = 0, sum = 0;
        FOR_ROW(place, node)
        {
            const Link link = LINK(node, place);
            most = link.weight > most ? link.weight : most;
            sum += link.weight;
        }
        uint lot = (uint)(node + seed) * 0x9e3779b1u;
        lot = (lot ^ lot >> 15) * 0x85ebca6bu;
        lot = (lot ^ lot >> 13) * 0xc2b2ae35u;
        strongest[node] = most;
        least[node] = fmin(fmax(share_of_sum * sum, share_of_strongest * most), most);
        ranks[node] = as_uint((float)sum) >> LOT_BITS << LOT_BITS | lot >> (32 - LOT_BITS);
        states[node] = sum > 0 ? UNDECIDED : FOLLOWER;
    }
}

#define STRENGTHS real share, ARRAY(const real, strongest), ARRAY(const real, least)
#define IS_STRONG(link) (link.weight > 0 && link.weight >= least[node])
#define IS_MUTUAL(link) (link.weight >= share * strongest[link.other])

// One round, in which ranks count as far as they are in `mask`. With none, no node waits.
KERNEL elect(GRAPH, STRENGTHS, ARRAY(const uint, ranks), uint mask,
             ARRAY(const unsigned char, states), ARRAY(unsigned char, next))
{
    OPEN_GRAPH, OPEN(strongest), OPEN(least), OPEN(ranks), OPEN(states), OPEN(next);
    enum { LINKED = 1, WAITS = 2, FOLLOWS = 4 };
    FOR_RUN(node, count) {
        int state = states[node], strong = 0, mutual = 0;
        if (state == UNDECIDED) {
            FOR_ROW(place, node)
            {
                const Link link = LINK(node, place);
                const int theirs = states[link.other];
                const int is_ahead = (ranks[link.other] & mask) > (ranks[node] & mask);
                const int seen = IS_STRONG(link)
                                 * (LINKED | (theirs == ROOT) * FOLLOWS
                                    | ((theirs == UNDECIDED) & is_ahead) * WAITS);
                strong |= seen;
                mutual |= IS_MUTUAL(link) * seen;
            }
            const int seen = mutual ? mutual : strong;
            state = seen & FOLLOWS ? FOLLOWER : seen & WAITS ? UNDECIDED : ROOT;
        }
        next[node] = state;
    }
}

KERNEL mark_roots(index_t count, ARRAY(const unsigned char, states), ARRAY(index_t, numbers))
{
    OPEN(states), OPEN(numbers);
    FOR_RUN(node, count) numbers[node] = states[node] == ROOT;
}

// A follower takes its strongest link to a root, a mutual one if it can.
KERNEL follow(GRAPH, STRENGTHS, ARRAY(const unsigned char, states), ARRAY(const index_t, numbers),
              ARRAY(int, parents), ARRAY(int, roots))
{
    OPEN_GRAPH, OPEN(strongest), OPEN(least), OPEN(states), OPEN(numbers), OPEN(parents),
        OPEN(roots);
    FOR_RUN(node, count) {
        index_t root = states[node] == ROOT ? node : -1;
        real best = 0;
        int best_is_mutual = 0;
        if (root == node) {
            roots[numbers[node]] = node;
        } else if (least[node] > 0) {
            FOR_ROW(place, node)
            {
                const Link link = LINK(node, place);
                if (!IS_STRONG(link) || states[link.other] != ROOT) continue;
                const int is_mutual = IS_MUTUAL(link);
                if (is_mutual == best_is_mutual ? link.weight > best : is_mutual)
                    root = link.other, best = link.weight, best_is_mutual = is_mutual;
            }
        }
        parents[node] = root < 0 ? -1 : numbers[root];
    }
}

// The next kernels run over the stars. This one counts their members, or `lists` them.
KERNEL find_members(GRAPH, index_t stars, ARRAY(const int, parents), ARRAY(const int, roots),
                    ARRAY(index_t, firsts), ARRAY(int, members), index_t lists)
{
    OPEN_GRAPH, OPEN(parents), OPEN(roots), OPEN(firsts), OPEN(members);
    FOR_RUN(star, stars) {
        const index_t root = roots[star];
        index_t next = lists ? firsts[star] + 1 : 1;
        if (lists) members[next - 1] = root;
        FOR_ROW(place, root)
        {
            const Link link = LINK(root, place);
            if (!(link.weight > 0) || parents[link.other] != star) continue;
            if (lists) members[next] = link.other;
            next++;
        }
        if (!lists) firsts[star] = next;
    }
}

#define STARS                                                               \
    index_t stars, ARRAY(const int, parents), ARRAY(const index_t, firsts), \
        ARRAY(const int, members)
#define OPEN_STARS OPEN(parents), OPEN(firsts), OPEN(members)
// Over the links that leave the star, each for the star `beyond`.
#define FOR_OUTER_LINKS(statement)                                 \
    for (index_t at = firsts[star]; at < firsts[star + 1]; at++) { \
        const index_t node = members[at];                          \
        FOR_ROW(place, node)                                       \
        {                                                          \
            const Link link = LINK(node, place);                   \
            const int beyond = parents[link.other];                \
            if (link.weight > 0 && beyond != star) statement;      \
        }                                                          \
    }

KERNEL count_outer_links(GRAPH, STARS, ARRAY(index_t, bounds))
{
    OPEN_GRAPH, OPEN_STARS, OPEN(bounds);
    FOR_RUN(star, stars) {
        index_t found = 0;
        FOR_OUTER_LINKS(found++)
        bounds[star] = found;
    }
}

// Each star has a hash table in `slots`, as long as its outer links are many, so that even one with
// thousands of neighbours finds each at once.
FUNCTION uint first_slot(const int star, const uint size)
{
    return (uint)((u64)((uint)star * 0x9e3779b1u) * size >> 32);
}

KERNEL count_neighbours(GRAPH, STARS, ARRAY(const index_t, bounds), ARRAY(int, slots),
                        ARRAY(index_t, rows))
{
    OPEN_GRAPH, OPEN_STARS, OPEN(bounds), OPEN(slots), OPEN(rows);
    FOR_RUN(star, stars) {
        GLOBAL int *table = slots + bounds[star];
        const uint size = bounds[star + 1] - bounds[star];
        index_t found = 0;
        for (uint i = 0; i < size; i++) table[i] = -1;
        FOR_OUTER_LINKS({
            uint i = first_slot(beyond, size);
            while (table[i] >= 0 && table[i] != beyond) i = i + 1 < size ? i + 1 : 0;
            found += table[i] < 0;
            table[i] = beyond;
        })
        rows[star] = found;
    }
}

RESIDENT_KERNEL(2)
merge_links(GRAPH, STARS, ARRAY(const index_t, bounds), ARRAY(int, slots),
            ARRAY(const index_t, rows), ARRAY(int, neighbours), ARRAY(real, merged))
{
    OPEN_GRAPH, OPEN_STARS, OPEN(bounds), OPEN(slots), OPEN(rows), OPEN(neighbours), OPEN(merged);
    FOR_RUN(star, stars) {
        GLOBAL int *table = slots + bounds[star], *row = neighbours + rows[star];
        GLOBAL real *sums = merged + rows[star];
        const uint size = bounds[star + 1] - bounds[star];
        // The table's stars move to the row, and leave their places there behind.
        for (uint i = 0, next = 0; i < size; i++)
            if (table[i] >= 0) row[next] = table[i], sums[next] = 0, table[i] = next++;
        FOR_OUTER_LINKS({
            uint i = first_slot(beyond, size);
            while (row[table[i]] != beyond) i = i + 1 < size ? i + 1 : 0;
            sums[table[i]] += link.weight;
        })
    }
}

#if !GRID
// A scan, in place. The first kernel sums each stretch; the second starts each from its scanned sum.
KERNEL sum_stretches(index_t count, ARRAY(const index_t, values), ARRAY(index_t, sums))
{
    OPEN(values), OPEN(sums);
    FOR_RUN(stretch, (count + STRETCH - 1) / STRETCH) {
        index_t sum = 0;
        for (index_t i = stretch * STRETCH; i < min((stretch + 1) * STRETCH, count); i++)
            sum += values[i];
        sums[stretch] = sum;
    }
}

// The total goes after the last value.
KERNEL scan_stretches(index_t count, ARRAY(index_t, values), ARRAY(const index_t, sums))
{
    OPEN(values), OPEN(sums);
    FOR_RUN(stretch, (count + STRETCH - 1) / STRETCH) {
        const index_t end = min((stretch + 1) * STRETCH, count);
        index_t sum = stretch ? sums[stretch] : 0;
        for (index_t i = stretch * STRETCH; i < end; i++) {
            const index_t own = values[i];
            values[i] = sum;
            sum += own;
        }
        if (end == count) values[count] = sum;
    }
}

// The sum over each star's members, or their `greatest`.
KERNEL collect(STARS, ARRAY(const real, fine), ARRAY(real, coarse), index_t greatest)
{
    OPEN_STARS, OPEN(fine), OPEN(coarse);
    FOR_RUN(star, stars) {
        real all = fine[members[firsts[star]]];
        for (index_t at = firsts[star] + 1; at < firsts[star + 1]; at++) {
            const real own = fine[members[at]];
            all = !greatest ? all + own : own > all ? own : all;
        }
        coarse[star] = all;
    }
}

// A node that is in no star keeps its value.
KERNEL hand_down(index_t count, ARRAY(const int, parents), ARRAY(const real, coarse),
                 ARRAY(real, fine), index_t adds)
{
    OPEN(parents), OPEN(coarse), OPEN(fine);
    FOR_RUN(node, count)
        if (parents[node] >= 0) fine[node] = coarse[parents[node]] + (adds ? fine[node] : 0);
}

// The residual if `weight` is zero, or else a Jacobi sweep.
KERNEL sweep(GRAPH, ARRAY(const real, ground), ARRAY(real, out), ARRAY(const real, b),
             ARRAY(const real, x), real weight, index_t from_zero)
{
    OPEN_GRAPH, OPEN(ground), OPEN(out), OPEN(b), OPEN(x);
    FOR_RUN(node, count) {
        const real own = from_zero ? 0 : x[node];
        real total = ground[node], flow = -total * own;
        FOR_ROW(place, node)
        {
            total += links[place];
            if (!from_zero) flow += links[place] * (x[others[place]] - own);
        }
        flow += b[node];
        out[node] = weight == 0 ? flow : total > 0 ? own + weight * (flow / total) : 0;
    }
}
#endif
