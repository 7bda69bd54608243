// The gradient of the actor's loss in algorithms/sac.py and td3.py: temperature * log pi(a | s) - sum of w Q(s, a).

typedef struct {
    const Tower *actor, *critics;
    const Policy *policy;
    Int critic_count;
    const Int *is_twin;    // [critics]: of it and the one before it, only the lower value counts
    const float *weights;  // [critics]
    double temperature;
} ActorLoss;

// Adds the gradient by the actions to `grads`, and returns the sum of the weighted values.
static double add_action_grads(const ActorLoss *loss, Pass *passes, Int rows, const float *inputs, const float *actions,
                               float *grads) {
    const Int size = loss->policy->continuous, width = loss->critics->layers->inputs, features = width - size;
    FOR(k, loss->critic_count) {
        FOR(row, rows) {
            copy(passes[k].inputs + row * width, inputs + row * features, features);
            copy(passes[k].inputs + row * width + features, actions + row * size, size);
        }
        forward(passes + k, 1, rows);
    }
    double total = 0;
    FOR(k, loss->critic_count) if (!loss->is_twin[k]) FOR(row, rows) {
        float *value = passes[k].heads[0] + row;
        if (k + 1 < loss->critic_count && loss->is_twin[k + 1]) {
            float *other = passes[k + 1].heads[0] + row;
            if (*other < *value) *value = 0, value = other;
            else *other = 0;
        }
        total += loss->weights[k] * *value, *value = -loss->weights[k];
    }
    FOR(k, loss->critic_count) {
        const Linear *first = loss->critics[k].layers;
        multiply((Product){rows, size, first->outputs, backward(passes + k, NULL), first->outputs, 1,
                           first->weight + features, width, grads, size, grads, size});
    }
    return total;
}

// Replaces the policy's outputs by the gradient by them.
static void policy_backward(const ActorLoss *loss, Int rows, float *outputs, const float *noise, const float *actions,
                            const float *grads) {
    const Policy *policy = loss->policy;
    const Int size = policy->continuous;
    const float temperature = loss->temperature;
    FOR(row, rows) FOR(i, size) {
        const float action = actions[row * size + i];
        float *mean = outputs + row * policy->outputs + i;
        *mean = grads[row * size + i] * (1 - action * action) + 2 * temperature * action;
        if (policy->outputs == size) continue;
        const float log_std = mean[size] + policy->log_std[i];
        const int is_free = log_std >= LEAST_LOG_STD && log_std <= MOST_LOG_STD;
        mean[size] = is_free ? *mean * expf(log_std) * noise[row * size + i] - temperature : 0;
    }
}

// Adds to each shard's row of gradients [shards, size], and to sums [shards, 2]: weighted values and log-probabilities.
void actor_gradients(const ActorLoss *loss, Int shards, const Int *bounds, const float *inputs,
                     const float *critic_inputs, const float *noise, float *gradients, Int size, double *sums) {
    const Int count = loss->policy->continuous, features = loss->actor->layers->inputs;
    const Int critic_features = loss->critics->layers->inputs - count;
    Pass actor, critics[loss->critic_count];
    new_pass(&actor, loss->actor, ROWS_IN_A_BLOCK);
    FOR(k, loss->critic_count) new_pass(critics + k, loss->critics + k, ROWS_IN_A_BLOCK);
    float *actions = new_floats(2 * ROWS_IN_A_BLOCK * count), *grads = actions + ROWS_IN_A_BLOCK * count;
    float log_probs[ROWS_IN_A_BLOCK];
    FOR(shard, shards) for (Int top = bounds[shard]; top < bounds[shard + 1]; top += ROWS_IN_A_BLOCK) {
        const Int rows = MIN(ROWS_IN_A_BLOCK, bounds[shard + 1] - top);
        copy(actor.inputs, inputs + top * features, rows * features);
        forward(&actor, 1, rows);
        sample_bounded(loss->policy, rows, actor.heads[0], noise + top * count, actions, log_probs);
        memset(grads, 0, rows * count * sizeof(float));
        sums[2 * shard] += add_action_grads(loss, critics, rows, critic_inputs + top * critic_features, actions, grads);
        FOR(row, rows) sums[2 * shard + 1] += log_probs[row];
        policy_backward(loss, rows, actor.heads[0], noise + top * count, actions, grads);
        backward(&actor, gradients + shard * size);
    }
    FOR(k, loss->critic_count) free(critics[k].inputs);
    free(actor.inputs), free(actions);
}
