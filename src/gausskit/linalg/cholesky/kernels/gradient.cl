// The gradient of a matrix's lower triangle, from its Cholesky factor L and the factor's gradient G
// (Murray, "Differentiation of the Cholesky decomposition", 2016):
//
//   S = inv(L') half(L' G) inv(L), where half() keeps the lower triangle and halves the diagonal
//   out = half(S + S'), or with `mirrors` (S + S') / 2, as PyTorch's own derivative has it
//
// N work-items take a matrix, each with one column in registers, and a group takes TEAMS matrices.
// L lies packed in local memory. A tile there transposes the columns between the two solves, and
// lets the group move whole matrices in and out together. An upper factor is given transposed.
//
// Defines: N, TEAMS.

#define PITCH (N | 1)
#define TILE (N * PITCH)
#define TRIANGLE (N * (N + 1) / 2 | 1)
#define AT(i, j) ((i) * ((i) + 1) / 2 + (j))

KERNEL gradient(ARRAY(scalar, out), index_t out_down, index_t out_across, ARRAY(const scalar, low),
                index_t low_step, index_t low_down, index_t low_across, ARRAY(const scalar, given),
                index_t given_step, index_t given_down, index_t given_across, index_t count,
                index_t mirrors)
{
    SHARED scalar triangles[TEAMS * TRIANGLE], tiles[TEAMS * TILE];
    const index_t first = group_id(0) * TEAMS;
    const int teams = count - first < TEAMS ? count - first : TEAMS;
    const int team = local_id(0) / N, lane = local_id(0) % N;
    // Neighbouring work-items take neighbouring elements of the result.
    const bool by_rows = out_across == 1;
    low += low_offset + first * low_step;
    given += given_offset + first * given_step;
    out += out_offset + first * N * N;

    FOR_UNROLLED(int step = 0; step < N; step++) {
        const int line = step * TEAMS + team, matrix = line / N;
        const int i = by_rows ? line % N : lane, j = by_rows ? lane : line % N;
        const int from = matrix < teams ? matrix : 0;
        scalar g = from_real(0);
        if (i >= j) {
            g = given[from * given_step + i * given_down + j * given_across];
            triangles[matrix * TRIANGLE + AT(i, j)] =
                conjugate(low[from * low_step + i * low_down + j * low_across]);
        }
        tiles[matrix * TILE + i * PITCH + j] = g;
    }
    BARRIER();

    LOCAL scalar *const adjoint = triangles + team * TRIANGLE, *const tile = tiles + team * TILE;
    scalar x[N];
    FOR_UNROLLED(int i = 0; i < N; i++) x[i] = tile[i * PITCH + lane];
    FOR_UNROLLED(int i = 0; i < N; i++) {
        scalar sum = from_real(0);
        FOR_UNROLLED(int k = i; k < N; k++) sum = minus_product(sum, adjoint[AT(k, i)], x[k]);
        x[i] = scale(sum, i > lane ? (real)-1 : i == lane ? (real)-0.5f : (real)0);
    }
    BARRIER();
    adjoint[AT(lane, lane)] = from_real(1 / real_part(adjoint[AT(lane, lane)]));
    BARRIER();

    FOR_ROLLED(int pass = 0; pass < 2; pass++) {
        FOR_UNROLLED(int k = N - 1; k >= 0; k--) {
            x[k] = scale(x[k], real_part(adjoint[AT(k, k)]));
            FOR_UNROLLED(int i = 0; i < k; i++) x[i] = minus_product(x[i], adjoint[AT(k, i)], x[k]);
        }
        FOR_UNROLLED(int i = 0; i < N; i++) tile[i * PITCH + lane] = x[i];
        BARRIER();
        if (pass) break;
        FOR_UNROLLED(int i = 0; i < N; i++) x[i] = conjugate(tile[lane * PITCH + i]);
        BARRIER();
    }

    FOR_UNROLLED(int step = 0; step < N; step++) {
        const int line = step * TEAMS + team, matrix = line / N;
        const int i = by_rows ? line % N : lane, j = by_rows ? lane : line % N;
        const LOCAL scalar *const s = tiles + matrix * TILE;
        const scalar sum = add(s[i * PITCH + j], conjugate(s[j * PITCH + i]));
        if (matrix < teams)
            out[matrix * N * N + i * out_down + j * out_across] =
                i < j && !mirrors ? from_real(0)
                                  : scale(sum, i == j || mirrors ? (real)0.5f : (real)1);
    }
}
