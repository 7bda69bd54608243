// torch's LayerNorm, forward and backward.

// A sum always has these sixteen partial sums, whatever the width of the processor's vectors.
typedef float Partials __attribute__((vector_size(64), aligned(4), may_alias));

// Of x, or with y of their products.
INLINE float row_sum(const float *x, const float *y, Int size) {
    Partials sums = {0};
    Int i = 0;
    for (; y && i + 16 <= size; i += 16) sums += *(Partials *)(x + i) * *(Partials *)(y + i);
    for (; i + 16 <= size; i += 16) sums += *(Partials *)(x + i);
    float halves[8], rest = 0;
    for (; i < size; i++) rest += y ? x[i] * y[i] : x[i];
    UNROLLED(k, 8) halves[k] = sums[k] + sums[k + 8];
    UNROLLED(k, 4) halves[k] += halves[k + 4];
    return (halves[0] + halves[2]) + (halves[1] + halves[3]) + rest;
}

// Leaves the standardized values in `standard`, and each row's 1 / sigma in `factors`.
static void layer_norm(const Linear *layer, Int rows, float *restrict values, float *restrict standard,
                       float *restrict factors) {
    const Int size = layer->outputs;
    const float *restrict gain = layer->gain, *restrict shift = layer->shift;
    FOR(row, rows) {
        float *x = values + row * size;
        const float mean = row_sum(x, NULL, size) / size;
        FOR(i, size) x[i] -= mean;
        factors[row] = row_sum(x, x, size);
    }
    FOR(row, rows) factors[row] = 1 / sqrtf(factors[row] / size + 1e-5f);
    FOR(row, rows) FOR(i, size) {
        standard[row * size + i] = values[row * size + i] * factors[row];
        values[row * size + i] = fmaf(standard[row * size + i], gain[i], shift[i]);
    }
}

// Turns the gradient by its outputs into that by its inputs, and adds to the flat gradient if there is one.
static void layer_norm_backward(const Linear *layer, Int rows, const float *restrict standard, const float *factors,
                                float *restrict grads, float *restrict flat) {
    const Int size = layer->outputs;
    const float *restrict gain = layer->gain;
    for (Int row = 0; row < rows; row++, grads += size, standard += size) {
        if (flat) FOR(i, size) flat[layer->gain_offset + i] += grads[i] * standard[i];
        if (flat) FOR(i, size) flat[layer->shift_offset + i] += grads[i];
        FOR(i, size) grads[i] *= gain[i];
        const float mean = row_sum(grads, NULL, size) / size, along = row_sum(grads, standard, size) / size;
        FOR(i, size) grads[i] = (grads[i] - mean - along * standard[i]) * factors[row];
    }
}
