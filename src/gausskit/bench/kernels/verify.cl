// The plainest kernels that can judge a result. They share no code with those that they check.
//
// Matrices are packed, (count, n, width). A work-item makes one of the `size` outputs.

// Unlike fmax this keeps a NaN.
FUNCTION real larger(real a, real b) { return a > b || isnan(a) ? a : b; }

// y = B x, where B is the square A or its adjoint. With `upper`, B's upper triangle alone counts.
KERNEL multiply_vector(ARRAY(scalar, y), index_t size, ARRAY(const scalar, a),
                       ARRAY(const scalar, x), index_t n, index_t adjoint, index_t upper)
{
    OPEN(y);
    OPEN(a);
    OPEN(x);
    const index_t i = global_id(0), row = i % n, first = i - row;
    if (i >= size) return;
    scalar sum = from_real(0);
    for (index_t j = upper ? row : 0; j < n; j++) {
        const scalar entry = a[adjoint ? (first + j) * n + row : i * n + j];
        sum = add(sum, multiply(adjoint ? conjugate(entry) : entry, x[first + j]));
    }
    y[i] = sum;
}

KERNEL column_sums(ARRAY(real, sums), index_t size, ARRAY(const scalar, a), index_t n,
                   index_t width)
{
    OPEN(sums);
    OPEN(a);
    const index_t i = global_id(0), matrix = i / width;
    if (i >= size) return;
    real sum = 0;
    for (index_t row = 0; row < n; row++)
        sum += magnitude(a[(matrix * n + row) * width + i - matrix * width]);
    sums[i] = sum;
}

// |got - wanted| / (|A| |X|) for each matrix, in the 1-norm.
KERNEL scaled_residual(ARRAY(real, residuals), index_t size, ARRAY(const scalar, got),
                       ARRAY(const scalar, wanted), ARRAY(const real, sums_of_a),
                       ARRAY(const real, sums_of_x), index_t n, index_t width_of_x)
{
    OPEN(residuals);
    OPEN(got);
    OPEN(wanted);
    OPEN(sums_of_a);
    OPEN(sums_of_x);
    const index_t matrix = global_id(0);
    if (matrix >= size) return;
    real residual = 0, norm_a = 0, norm_x = 0;
    for (index_t i = matrix * n; i < (matrix + 1) * n; i++) {
        residual += magnitude(subtract(got[i], wanted[i]));
        norm_a = larger(norm_a, sums_of_a[i]);
    }
    for (index_t j = 0; j < width_of_x; j++)
        norm_x = larger(norm_x, sums_of_x[matrix * width_of_x + j]);
    residuals[matrix] = residual / norm_a / norm_x;
}

// b - A x, for an m x n matrix.
KERNEL fit_residual(ARRAY(scalar, left), index_t size, ARRAY(const scalar, a),
                    ARRAY(const scalar, x), ARRAY(const scalar, b), index_t m, index_t n)
{
    const index_t i = global_id(0);
    if (i >= size) return;
    a += a_offset + i * n;
    x += x_offset + i / m * n;
    scalar sum = from_real(0);
    for (index_t j = 0; j < n; j++) sum = add(sum, multiply(a[j], x[j]));
    left[left_offset + i] = subtract(b[b_offset + i], sum);
}

// The inner products of A's columns with those of a matrix of `width` n or 1, by `height` rows.
KERNEL column_products(ARRAY(scalar, sums), index_t size, ARRAY(const scalar, a),
                       ARRAY(const scalar, other), index_t m, index_t n, index_t width,
                       index_t height)
{
    const index_t i = global_id(0), slices = (m + height - 1) / height;
    if (i >= size) return;
    const index_t first = i / n / slices * m, top = i / n % slices * height;
    a += a_offset + i % n;
    other += other_offset + i % width;
    scalar sum = from_real(0);
    for (index_t row = first + top; row < first + min(top + height, m); row++)
        sum = add(sum, multiply(conjugate(a[row * n]), other[row * width]));
    sums[sums_offset + i] = sum;
}

// The largest difference among every `size`-th of `count` values.
KERNEL largest_difference(ARRAY(real, largest), index_t size, ARRAY(const real, got),
                          ARRAY(const real, wanted), index_t count)
{
    OPEN(largest);
    OPEN(got);
    OPEN(wanted);
    if (global_id(0) >= size) return;
    real most = 0;
    for (index_t i = global_id(0); i < count; i += size)
        most = larger(most, fabs(got[i] - wanted[i]));
    largest[global_id(0)] = most;
}
