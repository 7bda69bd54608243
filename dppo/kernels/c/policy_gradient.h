// The gradient of PolicyGradient.loss in algorithms/ppo.py, derived by hand.

typedef struct {
    Int is_clipped;  // PPO's surrogate, or else A2C's
    double clip, value_clip, policy_coef, value_coef, entropy_coef, sigma_penalty;  // a value_clip of 0 is none
} LossSettings;

// A shard's RolloutBuffer. The actor's tower comes first, and the policy is its first head. All other heads are critics.
typedef struct {
    const Tower *towers;
    Int tower_count, objectives, chunk_steps;  // chunk_steps is 1 without memory
    const Policy *policy;
    const float **inputs, **states;       // by tower
    const float **returns, **old_values;  // by critic
    const float *actions, *old_log_probs, *advantages;
    const uint8_t *starts, *masks;  // masks may be NULL
} RolloutBuffer;

enum { SAMPLES, KL, CLIPPED, POLICY_LOSS, ENTROPY, SIGMA_PENALTY, FIRST_VALUE_LOSS };

// Returns the surrogate's gradient by the log-probability.
INLINE float surrogate(const LossSettings *s, const RolloutBuffer *b, Int index, float log_prob, double *sums) {
    const float log_ratio = log_prob - b->old_log_probs[index], ratio = expf(log_ratio), clip = s->clip;
    sums[KL] += fabsf(log_ratio) < 1 ? exp_minus_one(log_ratio) - log_ratio : ratio - 1 - log_ratio;
    sums[CLIPPED] += fabsf(ratio - 1) > clip;
    float grad = 0;
    FOR(i, b->objectives) {
        const float advantage = b->advantages[index * b->objectives + i];
        const float free = ratio * advantage, clipped = clamp(ratio, 1 - clip, 1 + clip) * advantage;
        sums[POLICY_LOSS] -= s->is_clipped ? MIN(clipped, free) : log_prob * advantage;
        grad -= !s->is_clipped ? advantage : clipped < free ? 0 : free;
    }
    return grad * (float)s->policy_coef;
}

// Replaces the policy's outputs by their gradient. A negative index marks a row that is no sample.
static void policy_loss(const LossSettings *s, const RolloutBuffer *b, Int rows, const Int *indices, float *outputs,
                        float *flat, double *sums) {
    const Policy *policy = b->policy;
    const Int continuous = policy->continuous, logit_count = policy->outputs - continuous;
    float *inverse_std = new_floats(continuous), *log_std_grad = flat + policy->log_std_offset;
    const float constant = read_sigma(policy, inverse_std), entropy_coef = s->entropy_coef;
    Int samples = 0;
    for (Int row = 0; row < rows; row++, outputs += policy->outputs) {
        const Int index = indices[row];
        if (index < 0) {
            memset(outputs, 0, policy->outputs * sizeof(float));
            continue;
        }
        samples++;
        const float *action = b->actions + index * (continuous + policy->choices);
        const uint8_t *allowed = b->masks ? b->masks + index * logit_count : NULL;
        float *logits = outputs + continuous;
        if (allowed) FOR(i, logit_count) logits[i] = allowed[i] ? logits[i] : -1e9f;
        const float grad = surrogate(s, b, index, log_prob(policy, inverse_std, constant, outputs, action), sums);
        FOR(i, continuous) {
            log_std_grad[i] += grad * (outputs[i] * outputs[i] - 1);
            outputs[i] *= grad * inverse_std[i];
        }
        FOR(choice, policy->choices) {
            const Int count = policy->categories[choice];
            float entropy = 0;
            FOR(i, count) entropy -= expf(logits[i]) * logits[i];
            FOR(i, count) logits[i] = expf(logits[i]) * (entropy_coef * (logits[i] + entropy) - grad);
            logits[(Int)action[continuous + choice]] += grad;
            sums[ENTROPY] += entropy, logits += count;
        }
        if (allowed) FOR(i, logit_count) outputs[continuous + i] *= allowed[i];
    }
    sums[SAMPLES] += samples, sums[ENTROPY] += samples * (constant + 0.5 * continuous);
    FOR(i, continuous) {
        const double variance = samples * (double)expf(2 * policy->log_std[i]) / continuous;
        sums[SIGMA_PENALTY] += variance;
        log_std_grad[i] += (s->sigma_penalty ? 2 * s->sigma_penalty * variance : 0) - s->entropy_coef * samples;
    }
    free(inverse_std);
}

// Replaces the values by their gradient, and returns the loss.
static double value_loss(const LossSettings *s, Int rows, const Int *indices, const float *returns,
                         const float *old_values, float *values) {
    const float clip = s->value_clip;
    double total = 0;
    FOR(row, rows) {
        const Int index = indices[row];
        float error = index < 0 ? 0 : values[row] - returns[index], grad = error;
        if (clip && index >= 0 && fabsf(values[row] - old_values[index]) > clip) {
            const float held = old_values[index] + clamp(values[row] - old_values[index], -clip, clip) - returns[index];
            if (fabsf(held) > fabsf(error)) error = held, grad = 0;
        }
        total += 0.5f * error * error, values[row] = (float)s->value_coef * grad;
    }
    return total;
}

static Int row_of(Int index) { return index < 0 ? ~index : index; }

static void gather(const RolloutBuffer *b, Int tower, Int width, const Int *indices, Pass *pass) {
    const Int features = pass->tower->layers->inputs, rows = b->chunk_steps * width;
    FOR(row, rows) copy(pass->inputs + row * features, b->inputs[tower] + row_of(indices[row]) * features, features);
    if (!pass->tower->has_memory) return;
    const Int size = state_size(from_state(pass->tower));
    FOR(row, rows) pass->keep[row] = !b->starts[row_of(indices[row])];
    FOR(n, width) copy(pass->first_state + n * size, b->states[tower] + row_of(indices[n]) * size, size);
}

// `indices` is [chunk_steps, count], as RolloutBuffer.shuffle makes it.
static void shard_gradient(const LossSettings *s, const RolloutBuffer *b, const Int *indices, Int count, float *flat,
                           double *sums) {
    const Int steps = b->chunk_steps, most = MIN(count, MAX(ROWS_IN_A_BLOCK / steps, 12));
    Int *block = (Int *)new_floats(2 * steps * most), first_critic = 0;
    FOR(tower, b->tower_count) {
        const Int first = tower == 0, heads = b->towers[tower].heads;
        Pass pass;
        new_pass(&pass, b->towers + tower, steps * most);
        for (Int done = 0; done < count; done += most) {
            const Int width = MIN(most, count - done), rows = steps * width;
            FOR(t, steps) FOR(n, width) block[t * width + n] = indices[t * count + done + n];
            gather(b, tower, width, block, &pass);
            forward(&pass, steps, width);
            if (first) policy_loss(s, b, rows, block, pass.heads[0], flat, sums);
            for (Int head = first, critic = first_critic; head < heads; head++, critic++)
                sums[FIRST_VALUE_LOSS + critic] +=
                    value_loss(s, rows, block, b->returns[critic], b->old_values[critic], pass.heads[head]);
            backward(&pass, flat);
        }
        first_critic += heads - first;
        free(pass.inputs);
    }
    free(block);
}

// Writes each shard's row of gradients [shards, size], and adds to its row of sums [shards, sum_count].
void policy_gradients(const LossSettings *s, const RolloutBuffer *buffers, Int shards, const Int *indices,
                      const Int *counts, float *gradients, Int size, double *sums, Int sum_count) {
    FOR(shard, shards) {
        memset(gradients + shard * size, 0, size * sizeof(float));
        shard_gradient(s, buffers + shard, indices, counts[shard], gradients + shard * size, sums + shard * sum_count);
        indices += buffers[shard].chunk_steps * counts[shard];
    }
}
