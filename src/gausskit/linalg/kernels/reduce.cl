// Sums and maxima over a group, whose size is a power of two. Every work-item gets the result.
// With shuffles any number of warps will do, if no value is negative.

// The larger, with NaN larger than everything.
FUNCTION real larger(real a, real b) { return a > b || isnan(a) ? a : b; }

#if HAS_SHUFFLES

FUNCTION real over_lanes(real value, bool is_sum, const int lanes)
{
    FOR_UNROLLED(int distance = 1; distance < lanes; distance *= 2) {
        const real other = lane_real(value, local_id(0) % LANES ^ distance);
        value = is_sum ? value + other : larger(value, other);
    }
    return value;
}

FUNCTION real over_group(real value, bool is_sum, LOCAL real *slots)
{
    const int item = local_id(0), warps = GROUP_X / LANES;
    value = over_lanes(value, is_sum, LANES);
    BARRIER();
    if (item % LANES == 0) slots[item / LANES] = value;
    BARRIER();
    const int warp = item % (1 << (32 - clz(warps - 1)));
    return over_lanes(warp < warps ? slots[warp] : 0, is_sum, warps);
}

#else

FUNCTION real over_group(real value, bool is_sum, LOCAL real *slots)
{
    const int item = local_id(0);
    BARRIER();
    slots[item] = value;
    FOR_ROLLED(int width = GROUP_X / 2; width; width /= 2) {
        BARRIER();
        if (item < width) {
            const real other = slots[item + width];
            slots[item] = value = is_sum ? value + other : larger(value, other);
        }
    }
    BARRIER();
    return slots[0];
}

#endif
