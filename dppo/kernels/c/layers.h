// Linear and recurrent layers, forward and backward. Arrays are [samples, features]; sequences are time first.

typedef struct {
    Int inputs, outputs;
    const float *weight, *bias;  // torch's own memory
    float *transposed;           // of the weight, as of the last `transpose`
    Int weight_offset, bias_offset;  // in the flat gradient
    const float *gain, *shift;       // of the LayerNorm that follows it, or NULL
    Int gain_offset, shift_offset;
} Linear;

void transpose(const Linear *layers, Int count) {
    for (const Linear *layer = layers; layer < layers + count; layer++) {
        const Int inputs = layer->inputs, outputs = layer->outputs;
        const float *restrict weight = layer->weight;
        float *restrict transposed = layer->transposed;
        Int first = 0;
        for (; first + 8 <= outputs; first += 8)  // eight rows at a time, which stay in the cache
            FOR(i, inputs) UNROLLED(o, 8) transposed[i * outputs + first + o] = weight[(first + o) * inputs + i];
        for (; first < outputs; first++) FOR(i, inputs) transposed[i * outputs + first] = weight[first * inputs + i];
    }
}

static void linear(const Linear *layer, Int rows, const float *x, Int x_stride, float *y) {
    const Int outputs = layer->outputs;
    multiply((Product){rows, outputs, layer->inputs, x, x_stride, 1, layer->transposed, outputs, layer->bias, 0, y,
                       outputs});
}

// Adds the gradients by the weight and the bias to the flat gradient.
static void add_weight_grads(const Linear *layer, Int rows, const float *x, Int x_stride, const float *y_grad,
                             float *flat) {
    static const float one = 1;
    const Int inputs = layer->inputs, outputs = layer->outputs;
    float *weight = flat + layer->weight_offset, *bias = flat + layer->bias_offset;
    multiply((Product){outputs, inputs, rows, y_grad, 1, outputs, x, x_stride, weight, inputs, weight, inputs});
    multiply((Product){1, outputs, rows, &one, 0, 0, y_grad, outputs, bias, 0, bias, 0});
}

static void input_grad(const Linear *layer, Int rows, const float *y_grad, float *x_grad, Int x_stride, int adds) {
    multiply((Product){rows, layer->inputs, layer->outputs, y_grad, layer->outputs, 1, layer->weight, layer->inputs,
                       adds ? x_grad : NULL, x_stride, x_grad, x_stride});
}

// A GRU's or an LSTM's pass through `steps` steps of `width` sequences. An LSTM's state is its output and its cell.
typedef struct {
    const Linear *from_state;
    Int steps, width;
    const float *keep;      // [rows]: 0 where an episode starts, and otherwise 1
    float *gates;           // [rows, gates * size]: first the inputs' part, then the activations, then its gradient
    float *own_gates;       // the same shape: the state's part, and then its gradient
    float *before, *after;  // [rows, state size]
} Recurrence;

static int is_lstm(const Linear *from_state) { return from_state->outputs == 4 * from_state->inputs; }
static Int state_size(const Linear *from_state) { return from_state->inputs * (1 + is_lstm(from_state)); }

// Gates: reset, update, candidate.
static void gru_step(Int size, float *restrict gates, const float *restrict own, const float *restrict before,
                     float *restrict after) {
    FOR(i, 2 * size) gates[i] = sigmoid(gates[i] + own[i]);
    float *restrict candidate = gates + 2 * size;
    FOR(i, size) after[i] = hyperbolic_tangent(fmaf(gates[i], own[2 * size + i], candidate[i]));
    FOR(i, size) candidate[i] = after[i];
    FOR(i, size) after[i] = fmaf(gates[size + i], before[i] - after[i], after[i]);
}

// Like lstm_back, it turns the gradient by the later state into that by the earlier, less the way through `own`.
static void gru_back(Int size, float *restrict reset, float *restrict update, float *restrict candidate,
                     float *restrict own, const float *restrict before, float *restrict grad) {
    FOR(i, size) {
        const float r = reset[i], u = update[i], c = candidate[i], inner = grad[i] * (1 - u) * (1 - c * c);
        reset[i] = inner * own[2 * size + i] * r * (1 - r);
        update[i] = grad[i] * (before[i] - c) * u * (1 - u);
        candidate[i] = inner, own[2 * size + i] = inner * r, grad[i] *= u;
    }
    FOR(i, size) own[i] = reset[i];
    FOR(i, size) own[size + i] = update[i];
}

// Gates: input, forget, output, candidate.
static void lstm_step(Int size, float *restrict gates, const float *restrict own, const float *restrict before,
                      float *restrict after) {
    FOR(i, 3 * size) gates[i] = sigmoid(gates[i] + own[i]);
    for (Int i = 3 * size; i < 4 * size; i++) gates[i] = hyperbolic_tangent(gates[i] + own[i]);
    FOR(i, size) after[size + i] = fmaf(gates[size + i], before[size + i], gates[i] * gates[3 * size + i]);
    FOR(i, size) after[i] = gates[2 * size + i] * hyperbolic_tangent(after[size + i]);
}

static void lstm_back(Int size, float *restrict input, float *restrict forget, float *restrict output,
                      float *restrict candidate, const float *restrict old_cell, const float *restrict new_cell,
                      float *restrict hidden_grad, float *restrict cell_grad) {
    FOR(i, size) {
        const float n = input[i], f = forget[i], o = output[i], c = candidate[i];
        const float squashed = hyperbolic_tangent(new_cell[i]);
        const float cell = cell_grad[i] + hidden_grad[i] * o * (1 - squashed * squashed);
        input[i] = cell * c * n * (1 - n);
        forget[i] = cell * old_cell[i] * f * (1 - f);
        output[i] = hidden_grad[i] * squashed * o * (1 - o);
        candidate[i] = cell * n * (1 - c * c);
        hidden_grad[i] = 0, cell_grad[i] = cell * f;
    }
}

void recur(const Recurrence *r, const float *first) {
    const Int size = r->from_state->inputs, wide = r->from_state->outputs, state = state_size(r->from_state);
    FOR(t, r->steps) {
        const Int top = t * r->width;
        const float *last = t ? r->after + (top - r->width) * state : first;
        FOR(n, r->width) FOR(i, state) r->before[(top + n) * state + i] = last[n * state + i] * r->keep[top + n];
        linear(r->from_state, r->width, r->before + top * state, state, r->own_gates + top * wide);
        for (Int row = top; row < top + r->width; row++)
            (is_lstm(r->from_state) ? lstm_step : gru_step)(size, r->gates + row * wide, r->own_gates + row * wide,
                                                            r->before + row * state, r->after + row * state);
    }
}

// Uses up `grads`, which are by `after`. No gradient reaches the first state.
void recur_backward(const Recurrence *r, float *grads, float *flat) {
    const Int size = r->from_state->inputs, wide = r->from_state->outputs, state = state_size(r->from_state);
    for (Int t = r->steps - 1; t >= 0; t--) {
        const Int top = t * r->width;
        for (Int row = top; row < top + r->width; row++) {
            float *gates = r->gates + row * wide, *own = r->own_gates + row * wide, *grad = grads + row * state;
            if (is_lstm(r->from_state)) {
                lstm_back(size, gates, gates + size, gates + 2 * size, gates + 3 * size,
                          r->before + row * state + size, r->after + row * state + size, grad, grad + size);
                memcpy(own, gates, wide * sizeof(float));
            } else {
                gru_back(size, gates, gates + size, gates + 2 * size, own, r->before + row * state, grad);
            }
        }
        if (!t) break;
        input_grad(r->from_state, r->width, r->own_gates + top * wide, grads + top * state, state, 1);
        for (Int row = top; row < top + r->width; row++)
            FOR(i, state) grads[(row - r->width) * state + i] += grads[row * state + i] * r->keep[row];
    }
    add_weight_grads(r->from_state, r->steps * r->width, r->before, state, r->own_gates, flat);
}
