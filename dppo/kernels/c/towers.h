// A tower of nets/actor_critic.py after its encoder, with the heads that read it.

enum { MOST_LAYERS = 32, ROWS_IN_A_BLOCK = 96 };  // a block's activations stay in the cache

typedef struct {
    Int depth, activation, has_memory, heads;
    const Linear *layers;  // the hidden ones, then the memory's from_input and from_state, then the heads
} Tower;

// What a forward pass leaves for the backward one.
typedef struct {
    const Tower *tower;
    Int rows, feature_stride;
    float *inputs, *keep, *first_state;  // for the caller to fill
    float *outputs[MOST_LAYERS];         // of each layer
    float *standard[MOST_LAYERS], *factors[MOST_LAYERS];  // of each LayerNorm
    float **heads;                       // the heads' part of those, which a loss replaces by its gradient
    const float *features;
    float *grads[2];
    Recurrence memory;
} Pass;

static Int first_head(const Tower *tower) { return tower->depth + 2 * tower->has_memory; }
static const Linear *from_state(const Tower *tower) { return tower->layers + tower->depth + 1; }

// With room for `rows` rows. Its memory is one piece, which `free(pass->inputs)` gives back.
static void new_pass(Pass *pass, const Tower *tower, Int rows) {
    const Int count = first_head(tower) + tower->heads, state = tower->has_memory ? state_size(from_state(tower)) : 0;
    Int widest = state, total = tower->layers->inputs + 1 + 3 * state;
    FOR(i, count) widest = MAX(widest, tower->layers[i].outputs), total += tower->layers[i].outputs;
    FOR(i, tower->depth) total += tower->layers[i].gain ? tower->layers[i].outputs + 1 : 0;
    rows = (rows + 15) / 16 * 16;
    float *next = new_floats(rows * (total + 2 * widest));
#define TAKE(size) (next += rows * (size), next - rows * (size))
    pass->tower = tower, pass->heads = pass->outputs + first_head(tower);
    pass->inputs = TAKE(tower->layers->inputs), pass->keep = TAKE(1), pass->first_state = TAKE(state);
    pass->memory.before = TAKE(state), pass->memory.after = TAKE(state);
    FOR(i, count) pass->outputs[i] = TAKE(tower->layers[i].outputs);
    FOR(i, tower->depth)
        if (tower->layers[i].gain) pass->standard[i] = TAKE(tower->layers[i].outputs), pass->factors[i] = TAKE(1);
    FOR(i, 2) pass->grads[i] = TAKE(widest);
#undef TAKE
}

static void forward(Pass *pass, Int steps, Int width) {
    const Tower *tower = pass->tower;
    const Int rows = pass->rows = steps * width, depth = tower->depth;
    const float *x = pass->inputs;
    FOR(i, depth + tower->has_memory) {
        linear(tower->layers + i, rows, x, tower->layers[i].inputs, pass->outputs[i]);
        if (tower->layers[i].gain)
            layer_norm(tower->layers + i, rows, pass->outputs[i], pass->standard[i], pass->factors[i]);
        if (i < depth) activate(tower->activation, pass->outputs[i], rows * tower->layers[i].outputs);
        x = pass->outputs[i];
    }
    const Linear *heads = tower->layers + first_head(tower);
    pass->features = x, pass->feature_stride = heads->inputs;
    if (tower->has_memory) {
        pass->memory = (Recurrence){from_state(tower), steps, width, pass->keep, pass->outputs[depth],
                                    pass->outputs[depth + 1], pass->memory.before, pass->memory.after};
        recur(&pass->memory, pass->first_state);
        pass->features = pass->memory.after, pass->feature_stride = state_size(from_state(tower));
    }
    FOR(i, tower->heads) linear(heads + i, rows, pass->features, pass->feature_stride, pass->heads[i]);
}

// Adds to the flat gradient, which may be NULL without memory. Returns the gradient by the first layer's outputs.
static const float *backward(Pass *pass, float *flat) {
    const Tower *tower = pass->tower;
    const Linear *heads = tower->layers + first_head(tower);
    const Int rows = pass->rows, stride = pass->feature_stride, depth = tower->depth;
    if (flat) FOR(i, tower->heads) add_weight_grads(heads + i, rows, pass->features, stride, pass->heads[i], flat);
    if (!first_head(tower)) return pass->heads[0];
    float *grad = pass->grads[0];
    if (stride != heads->inputs) memset(grad, 0, rows * stride * sizeof(float));  // no head reads an LSTM's cell
    FOR(i, tower->heads) input_grad(heads + i, rows, pass->heads[i], grad, stride, i > 0);
    if (tower->has_memory) recur_backward(&pass->memory, grad, flat), grad = pass->memory.gates;
    for (Int i = depth + tower->has_memory - 1; i >= 0; i--) {
        const Linear *layer = tower->layers + i;
        if (i < depth) activate_backward(tower->activation, pass->outputs[i], grad, rows * layer->outputs);
        if (layer->gain) layer_norm_backward(layer, rows, pass->standard[i], pass->factors[i], grad, flat);
        if (flat) add_weight_grads(layer, rows, i ? pass->outputs[i - 1] : pass->inputs, layer->inputs, grad, flat);
        if (!i) break;
        float *earlier = pass->grads[grad == pass->grads[0]];
        input_grad(layer, rows, grad, earlier, layer->inputs, 0);
        grad = earlier;
    }
    return grad;
}

static void copy(float *to, const float *from, Int count) { memcpy(to, from, count * sizeof(float)); }

// Runs inputs [steps * width, features] through the tower, and writes the heads side by side to `outputs`.
// With memory it takes `starts` [steps * width] and `first` [width, size], and writes each step's state to `after`.
void run_tower(const Tower *tower, Int steps, Int width, const float *inputs, const uint8_t *starts,
               const float *first, float *outputs, float *after) {
    const Linear *heads = tower->layers + first_head(tower);
    const Int features = tower->layers->inputs, state = tower->has_memory ? state_size(from_state(tower)) : 0;
    if (!state) width *= steps, steps = 1;
    Int columns = 0;
    FOR(i, tower->heads) columns += heads[i].outputs;
    Pass pass;
    new_pass(&pass, tower, MIN(width, ROWS_IN_A_BLOCK));
    FOR(t, steps) for (Int n = 0; n < width; n += ROWS_IN_A_BLOCK) {
        const Int top = t * width + n, rows = MIN(width - n, ROWS_IN_A_BLOCK);
        copy(pass.inputs, inputs + top * features, rows * features);
        if (state) {
            copy(pass.first_state, t ? after + (top - width) * state : first + n * state, rows * state);
            FOR(row, rows) pass.keep[row] = !starts[top + row];
        }
        forward(&pass, 1, rows);
        if (state) copy(after + top * state, pass.memory.after, rows * state);
        float *to = outputs + top * columns;
        FOR(row, rows) FOR(i, tower->heads) FOR(k, heads[i].outputs) *to++ = pass.heads[i][row * heads[i].outputs + k];
    }
    free(pass.inputs);
}
