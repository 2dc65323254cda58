// Nothing but fused multiply-adds, in eight independent chains per work-item.
//
// With `one` = 1 each chain counts to ROUNDS, which the compiler cannot know and the host can check.

KERNEL count_up(ARRAY(real, totals), real one)
{
    OPEN(totals);
    real chains[8];
    FOR_UNROLLED(int i = 0; i < 8; i++) chains[i] = i * one;
    for (int round = 0; round < ROUNDS; round += 32)
        FOR_UNROLLED(int i = 0; i < 8 * 32; i++) chains[i % 8] = fma(chains[i % 8], one, one);
    real total = 0;
    FOR_UNROLLED(int i = 0; i < 8; i++) total += chains[i] - i;
    totals[global_id(0)] = total;
}
