// A gradient step's passes over all weights. They give the same bits as their NumPy versions.

// As add_rows in maths/fixed_point.py.
double add_rows(const float *rows, Int count, Int size, double scale, Int *restrict total) {
    // Adding this leaves the nearest whole number in the lowest bits. AVX2 has no instruction for that cast.
    const union { double value; uint64_t bits; } rounder = {0x1.8p52};
    union { float value; int32_t bits; } largest = {0};
    for (Int first = 0; first < size; first += 512) {
        const Int length = MIN(512, size - first);
        uint64_t *restrict sums = (uint64_t *)total + first;
        FOR(i, length) sums[i] = -rounder.bits * count;
        FOR(row, count) {
            int32_t most = largest.bits;
            FOR(i, length) {
                const union { float value; int32_t bits; } entry = {rows[row * size + first + i]};
                const union { double value; uint64_t bits; } rounded = {fma(entry.value, scale, rounder.value)};
                sums[i] += rounded.bits, most = MAX(most, entry.bits & INT32_MAX);
            }
            largest.bits = most;
        }
    }
    return largest.value;
}

// As adam_update in optim/optimizers.py.
void adam_update(Int size, float *restrict weights, float *restrict mean, float *restrict square,
                 const float *restrict grad, double first, double second, double rate, double eps) {
    FOR(i, size) {
        mean[i] = mean[i] * (float)first + grad[i] * (float)(1 - first);
        square[i] = square[i] * (float)second + grad[i] * grad[i] * (float)(1 - second);
        weights[i] -= mean[i] / (sqrtf(square[i]) + (float)eps) * (float)rate;
    }
}
