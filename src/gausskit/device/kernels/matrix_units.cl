// A warp's product on Hopper's double-precision matrix units, in PTX. All 32 lanes must call.
//
// Lane 4 q + p holds, of the 16 x 8 fragments A and C and the 8 x 8 fragment B:
//
//   a: A[q][p], A[q + 8][p], A[q][p + 4], A[q + 8][p + 4]
//   b: B[p][q], B[p + 4][q]
//   c: C[q][2 p], C[q][2 p + 1], C[q + 8][2 p], C[q + 8][2 p + 1]
//
// Defines: the prelude's, with an NVIDIA_ARCH of 90 or more.

// C += sign A B
FUNCTION void lane_plus_product(double *c, const double sign, const double *a, const double *b)
{
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+d"(c[0]), "+d"(c[1]), "+d"(c[2]), "+d"(c[3])
                 : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(sign * b[0]), "d"(sign * b[1]));
}

#if IS_DOUBLE
// C -= A B
FUNCTION void lane_minus_product(scalar *c, const scalar *a, const scalar *b)
{
#if IS_COMPLEX
    const real a_re[] = {a[0].x, a[1].x, a[2].x, a[3].x}, a_im[] = {a[0].y, a[1].y, a[2].y, a[3].y};
    const real b_re[] = {b[0].x, b[1].x}, b_im[] = {b[0].y, b[1].y};
    real c_re[] = {c[0].x, c[1].x, c[2].x, c[3].x}, c_im[] = {c[0].y, c[1].y, c[2].y, c[3].y};
    lane_plus_product(c_re, -1, a_re, b_re);
    lane_plus_product(c_im, -1, a_re, b_im);
    lane_plus_product(c_re, 1, a_im, b_im);
    lane_plus_product(c_im, -1, a_im, b_re);
    FOR_UNROLLED(int i = 0; i < 4; i++) c[i] = make_scalar(c_re[i], c_im[i]);
#else
    lane_plus_product(c, -1, a, b);
#endif
}
#endif
