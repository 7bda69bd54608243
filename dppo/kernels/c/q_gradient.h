// The gradient of QLearning.loss in algorithms/q_learning.py, given its targets [critics, samples].

// The shards' samples lie one after another. Adds to each shard's row of gradients [shards, size], and to
// sums [shards, critics, 2]: the loss, and the values of the actions that were taken.
void q_gradients(const Tower *tower, Int shards, const Int *bounds, const float *inputs, const Int *actions,
                 const float *targets, Int is_huber, float *gradients, Int size, double *sums) {
    const Int features = tower->layers->inputs, choices = tower->layers[first_head(tower)].outputs;
    Pass pass;
    new_pass(&pass, tower, ROWS_IN_A_BLOCK);
    for (Int shard = 0; shard < shards; shard++, gradients += size, sums += 2 * tower->heads) {
        for (Int top = bounds[shard]; top < bounds[shard + 1]; top += ROWS_IN_A_BLOCK) {
            const Int rows = MIN(ROWS_IN_A_BLOCK, bounds[shard + 1] - top);
            copy(pass.inputs, inputs + top * features, rows * features);
            forward(&pass, 1, rows);
            FOR(critic, tower->heads) FOR(row, rows) {
                float *values = pass.heads[critic] + row * choices;
                const float value = values[actions[top + row]];
                const float error = value - targets[critic * bounds[shards] + top + row];
                const float grad = is_huber ? clamp(error, -1, 1) : error;
                sums[2 * critic] += grad * (error - 0.5f * grad), sums[2 * critic + 1] += value;
                FOR(i, choices) values[i] = i == actions[top + row] ? grad : 0;
            }
            backward(&pass, gradients);
        }
    }
    free(pass.inputs);
}
