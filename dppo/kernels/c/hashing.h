// The random numbers of robot terms, with the bits that robots/terms/randomness.py gives in NumPy.

// `out` is [2 pairs, count]. Each hash is SplitMix64's, and gives two numbers of 32 bits.
void hashed_uniforms(Int pairs, Int count, const uint64_t *column_keys, const uint64_t *keys, double *out) {
    FOR(pair, pairs) {
        double *low = out + 2 * pair * count, *high = low + count;
        const uint64_t column_key = column_keys[pair];
        INDEPENDENT FOR(i, count) {
            uint64_t bits = column_key ^ keys[i];
            bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
            bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
            bits ^= bits >> 31;
            low[i] = (int32_t)bits * 0x1p-32 + 0.5;
            high[i] = (int32_t)(bits >> 32) * 0x1p-32 + 0.5;
        }
    }
}
