// One explicit heat step with dx = 1 and fixed faces, to check the others by.
//
// The grid has NDIM axes, of SIZE_X, SIZE_Y and SIZE_Z cells from the last to the first. A work-item
// takes RUN cells of one line's interior; the faces of `next` are left as they are. Without
// MATERIALS, `k` and `c` are not read and count as 1.

#if MATERIALS
#define FLOW(j) (2 * k[i] * k[j] / (k[i] + k[j]) * (now[j] - now[i]))
#define CAPACITY c[i]
#else
#define FLOW(j) (now[j] - now[i])
#define CAPACITY 1
#endif
#define ALONG_AXIS(stride) (FLOW(i - (stride)) + FLOW(i + (stride)))
#define RUNS_PER_LINE ((SIZE_X - 2 + RUN - 1) / RUN)

KERNEL step_heat(ARRAY(real, next), ARRAY(const real, now), ARRAY(const real, k),
                 ARRAY(const real, c), real dt)
{
    OPEN(next);
    OPEN(now);
    OPEN(k);
    OPEN(c);
    const index_t line = global_id(0) / RUNS_PER_LINE, y = line % SIZE_Y, z = line / SIZE_Y;
    if (z >= SIZE_Z || (NDIM > 1 && (y == 0 || y == SIZE_Y - 1))
        || (NDIM > 2 && (z == 0 || z == SIZE_Z - 1)))
        return;
    const index_t first = line * SIZE_X + 1 + global_id(0) % RUNS_PER_LINE * RUN;
    const index_t end = min(first + RUN, (line + 1) * SIZE_X - 1);
    for (index_t i = first; i < end; i++) {
        real gain = ALONG_AXIS(1);
        if (NDIM > 1) gain += ALONG_AXIS(SIZE_X);
        if (NDIM > 2) gain += ALONG_AXIS((index_t)SIZE_X * SIZE_Y);
        next[i] = now[i] + dt * gain / CAPACITY;
    }
}
