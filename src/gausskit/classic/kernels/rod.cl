// One explicit step of the heat equation along a rod, and the largest change in each work-group.
//
// `now` and `next` hold the interior points between two fixed ends. A work-item takes a run of
// `run` points. The group then folds its changes in local memory, and the host takes the largest
// of the groups' results.
//
// Defines: LARGEST_GROUP, the most work-items that a launch will put in a group.

// Unlike fmax this keeps a NaN, which must not pass for convergence.
FUNCTION float larger(float a, float b) { return a > b || isnan(a) ? a : b; }

KERNEL step_rod(ARRAY(float, next), ARRAY(const float, now), ARRAY(float, group_changes),
                index_t points, index_t run, float ratio)
{
    SHARED float changes[LARGEST_GROUP];
    OPEN(next);
    OPEN(now);
    OPEN(group_changes);

    const index_t first = 1 + global_id(0) * run;
    float change = 0;
    for (index_t i = first; i < first + run && i <= points; i++) {
        next[i] = now[i] + ratio * (now[i - 1] - 2 * now[i] + now[i + 1]);
        change = larger(change, fabs(next[i] - now[i]));
    }

    // Each round folds the upper half onto the lower. An odd one out in the middle stays.
    const int item = local_id(0);
    changes[item] = change;
    for (int left = group_size(0); left > 1; left = (left + 1) / 2) {
        BARRIER();
        if (item < left / 2) changes[item] = larger(changes[item], changes[item + (left + 1) / 2]);
    }
    if (item == 0) group_changes[group_id(0)] = changes[0];
}
