// Matrix products and activations. Each result is one fixed chain of IEEE operations, so its bits depend neither on
// the width of the processor's vectors nor on the other rows of its batch.
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef int64_t Int;
#define INLINE static inline __attribute__((always_inline))
#define FOR(i, count) for (Int i = 0; i < (count); i++)
#define UNROLLED(i, count) _Pragma("GCC unroll 8") for (int i = 0; i < (count); i++)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

// A tile of the product is TILE_ROWS x TILE_VECTORS registers. A mask picks a vector's first lanes.
#if defined(__AVX512F__)
#include <immintrin.h>
enum { LANES = 16, TILE_ROWS = 6, TILE_VECTORS = 4 };
typedef __m512 Vector;
typedef __mmask16 Mask;
INLINE Mask first_lanes(Int count) { return (Mask)((1u << count) - 1); }
INLINE Vector load_some(const float *from, Mask mask) { return _mm512_maskz_loadu_ps(mask, from); }
INLINE void store_some(float *to, Mask mask, Vector v) { _mm512_mask_storeu_ps(to, mask, v); }
INLINE Vector multiply_add(float a, Vector b, Vector c) { return _mm512_fmadd_ps(_mm512_set1_ps(a), b, c); }
#elif defined(__AVX2__)
#include <immintrin.h>
enum { LANES = 8, TILE_ROWS = 6, TILE_VECTORS = 2 };
typedef __m256 Vector;
typedef __m256i Mask;
INLINE Mask first_lanes(Int count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
INLINE Vector load_some(const float *from, Mask mask) { return _mm256_maskload_ps(from, mask); }
INLINE void store_some(float *to, Mask mask, Vector v) { _mm256_maskstore_ps(to, mask, v); }
INLINE Vector multiply_add(float a, Vector b, Vector c) { return _mm256_fmadd_ps(_mm256_set1_ps(a), b, c); }
#else
enum { LANES = 4, TILE_ROWS = 6, TILE_VECTORS = 4 };
typedef float Vector __attribute__((vector_size(16)));
typedef Int Mask;
INLINE Mask first_lanes(Int count) { return count; }
INLINE Vector load_some(const float *from, Mask count) {
    Vector v = {0};
    FOR(i, count) v[i] = from[i];
    return v;
}
INLINE void store_some(float *to, Mask count, Vector v) { FOR(i, count) to[i] = v[i]; }
INLINE Vector multiply_add(float a, Vector b, Vector c) {
    UNROLLED(i, LANES) c[i] = fmaf(a, b[i], c[i]);
    return c;
}
#endif

typedef float Unaligned __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

// result [rows, columns] = start + left [rows, depth] @ right [depth, columns]. Strides count floats.
typedef struct {
    Int rows, columns, depth;
    const float *left;
    Int left_stride, left_depth_stride;
    const float *right;
    Int right_stride;
    const float *start;  // a bias with a stride of 0, the result itself, or NULL for zeros
    Int start_stride;
    float *result;
    Int result_stride;
} Product;

INLINE void tile(const Product *p, Int row, Int column, int rows, int vectors, int is_ragged) {
    const Mask mask = first_lanes(MIN(LANES, p->columns - column - (vectors - 1) * LANES));
#define LOAD(from, v) \
    (is_ragged && v == vectors - 1 ? load_some((from) + v * LANES, mask) : (Vector)((const Unaligned *)(from))[v])
    Vector sums[TILE_ROWS][TILE_VECTORS];
    UNROLLED(r, rows) UNROLLED(v, vectors)
        sums[r][v] = p->start ? LOAD(p->start + (row + r) * p->start_stride + column, v) : (Vector){0};
    const float *left = p->left + row * p->left_stride, *right = p->right + column;
    for (Int k = p->depth; k; k--, left += p->left_depth_stride, right += p->right_stride) {
        Vector factors[TILE_VECTORS];
        UNROLLED(v, vectors) factors[v] = LOAD(right, v);
        UNROLLED(r, rows) UNROLLED(v, vectors)
            sums[r][v] = multiply_add(left[r * p->left_stride], factors[v], sums[r][v]);
    }
    UNROLLED(r, rows) UNROLLED(v, vectors) {
        float *to = p->result + (row + r) * p->result_stride + column + v * LANES;
        if (is_ragged && v == vectors - 1) store_some(to, mask, sums[r][v]);
        else *(Unaligned *)to = sums[r][v];
    }
#undef LOAD
}

INLINE void column_of_tiles(Product p, Int column, int vectors, int is_ragged) {
    Int row = 0;
    for (; p.rows - row >= TILE_ROWS; row += TILE_ROWS) tile(&p, row, column, TILE_ROWS, vectors, is_ragged);
    if (p.rows - row >= 4) tile(&p, row, column, 4, vectors, is_ragged), row += 4;
    if (p.rows - row >= 2) tile(&p, row, column, 2, vectors, is_ragged), row += 2;
    if (p.rows - row) tile(&p, row, column, 1, vectors, is_ragged);
}

static void multiply(Product p) {
    const Int width = TILE_VECTORS * LANES;
    Int column = 0;
    for (; p.columns - column >= width; column += width) column_of_tiles(p, column, TILE_VECTORS, 0);
    for (; p.columns - column > LANES; column += 2 * LANES) column_of_tiles(p, column, 2, 1);
    if (p.columns > column) column_of_tiles(p, column, 1, 1);
}

// exp(x) - 1 for |x| <= 20, as 2^n exp(r) - 1 with Taylor's series in r. Unlike libm's, it vectorizes.
INLINE float exp_minus_one(float x) {
    const float rounder = 0x1.8p23f;  // adding it leaves the nearest whole number in the lowest bits
    union { float value; uint32_t bits; } power = {fmaf(x, 1.44269504f, rounder)};
    const float n = power.value - rounder, r = fmaf(n, 1.90465430e-9f, fmaf(n, -0.693147182f, x));
    power.bits = (power.bits + 127) << 23;
    float series = fmaf(r, 1.f / 5040, 1.f / 720);
    series = fmaf(r, fmaf(r, fmaf(r, fmaf(r, series, 1.f / 120), 1.f / 24), 1.f / 6), 0.5f);
    return fmaf(power.value, fmaf(r * r, series, r), power.value - 1);
}

// A NaN stays one.
INLINE float clamp(float x, float low, float high) { return MAX(low, MIN(high, x)); }

INLINE float hyperbolic_tangent(float x) {
    const float grown = exp_minus_one(2 * clamp(x, -10, 10));
    return grown / (grown + 2);
}

INLINE float sigmoid(float x) { return fmaf(0.5f, hyperbolic_tangent(0.5f * x), 0.5f); }

enum { TANH, RELU, ELU };

static void activate(Int activation, float *restrict values, Int count) {
    if (activation == TANH) FOR(i, count) values[i] = hyperbolic_tangent(values[i]);
    if (activation == RELU) FOR(i, count) values[i] = MAX(0, values[i]);
    if (activation == ELU) FOR(i, count) values[i] = MAX(0, values[i]) + exp_minus_one(clamp(values[i], -20, 0));
}

// Turns the gradient by an activation's outputs into that by its inputs.
static void activate_backward(Int activation, const float *restrict outputs, float *restrict grads, Int count) {
    if (activation == TANH) FOR(i, count) grads[i] *= fmaf(-outputs[i], outputs[i], 1);
    if (activation == RELU) FOR(i, count) grads[i] *= outputs[i] > 0 ? 1.f : 0.f;
    if (activation == ELU) FOR(i, count) grads[i] *= MIN(0, outputs[i]) + 1;
}

// Memory for a call's intermediate results, which starts on a cache line.
static float *new_floats(Int count) {
    float *memory = aligned_alloc(64, (count / 16 + 1) * 64);
    if (!memory) abort();
    return memory;
}
