// The policies of nets/distributions.py: Gaussians with one sigma each, followed by independent choices.

typedef struct {
    Int continuous, choices, outputs;
    const Int *categories;  // [choices]
    const float *log_std;   // [continuous]
    Int log_std_offset;
} Policy;

#define HALF_LOG_TAU 0.918938533f

// Returns the sum of log(sigma * sqrt(2 pi)).
static float read_sigma(const Policy *policy, float *inverse_std) {
    float total = 0;
    FOR(i, policy->continuous) inverse_std[i] = expf(-policy->log_std[i]), total += policy->log_std[i] + HALF_LOG_TAU;
    return total;
}

// Of one action. It overwrites the means with their distances from it in sigmas, and the logits with log-probabilities.
INLINE float log_prob(const Policy *policy, const float *inverse_std, float constant, float *outputs,
                      const float *action) {
    float squares = 0, total = -constant;
    FOR(i, policy->continuous) {
        outputs[i] = (action[i] - outputs[i]) * inverse_std[i];
        squares += outputs[i] * outputs[i];
    }
    float *logits = outputs + policy->continuous;
    FOR(choice, policy->choices) {
        const Int count = policy->categories[choice];
        float largest = logits[0], sum = 0;
        FOR(i, count) largest = MAX(largest, logits[i]);
        FOR(i, count) sum += expf(logits[i] -= largest);
        const float log_sum = logf(sum);
        FOR(i, count) logits[i] -= log_sum;
        total += logits[(Int)action[policy->continuous + choice]];
        logits += count;
    }
    return total - 0.5f * squares;
}

void log_probs(const Policy *policy, Int rows, const float *outputs, const float *actions, float *result) {
    float *inverse_std = new_floats(policy->continuous + policy->outputs), *own = inverse_std + policy->continuous;
    const float constant = read_sigma(policy, inverse_std);
    FOR(row, rows) {
        copy(own, outputs + row * policy->outputs, policy->outputs);
        const float *action = actions + row * (policy->continuous + policy->choices);
        result[row] = log_prob(policy, inverse_std, constant, own, action);
    }
    free(inverse_std);
}

// `noise` has the shape of the outputs: standard normal, and then Gumbel.
void sample(const Policy *policy, Int rows, const float *outputs, const float *noise, float *actions) {
    const Int size = policy->continuous + policy->choices, wide = policy->outputs;
    FOR(i, policy->continuous) {
        const float std = expf(policy->log_std[i]);
        FOR(row, rows) actions[row * size + i] = fmaf(noise[row * wide + i], std, outputs[row * wide + i]);
    }
    FOR(row, rows) {
        Int first = row * wide + policy->continuous;
        FOR(choice, policy->choices) {
            Int best = 0;
#define SCORE(i) ((double)outputs[first + i] + noise[first + i])
            FOR(i, policy->categories[choice]) if (SCORE(i) > SCORE(best)) best = i;
#undef SCORE
            actions[row * size + policy->continuous + choice] = best;
            first += policy->categories[choice];
        }
    }
}

enum { LEAST_LOG_STD = -10, MOST_LOG_STD = 2 };

// As TanhGaussian in nets/continuous_q.py, or with one output for each action as NoisyTanh. `log_probs` may be NULL.
void sample_bounded(const Policy *policy, Int rows, const float *outputs, const float *noise, float *actions,
                    float *log_probs) {
    const Int size = policy->continuous;
    for (Int row = 0; row < rows; row++, outputs += policy->outputs, noise += size, actions += size) {
        float total = 0;
        FOR(i, size) {
            if (policy->outputs == size) {
                actions[i] = clamp(fmaf(noise[i], expf(policy->log_std[i]), hyperbolic_tangent(outputs[i])), -1, 1);
                continue;
            }
            const float log_std = clamp(outputs[size + i] + policy->log_std[i], LEAST_LOG_STD, MOST_LOG_STD);
            const float x = fmaf(noise[i], expf(log_std), outputs[i]);
            actions[i] = hyperbolic_tangent(x);
            // The last term is log(1 - tanh(x)^2), in a form that stays finite.
            total -= 0.5f * noise[i] * noise[i] + log_std + HALF_LOG_TAU - 2 * (fabsf(x) - logf(1 + fabsf(actions[i])));
        }
        if (log_probs) log_probs[row] = total;
    }
}

// As Normalizer, followed by the clip.
void standardize(Int rows, Int size, const float *restrict raw, const float *shift, const float *factor, double clip,
                 float *restrict result) {
    FOR(row, rows) FOR(i, size) result[row * size + i] = clamp((raw[row * size + i] - shift[i]) * factor[i], -clip, clip);
}
