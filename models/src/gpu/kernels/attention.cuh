// Attention over sequences that lie end to end. `qkv` is [tokens, 3 × heads × SIZE].
#pragma once
#include "layers.cuh"

// sums += left (16 × 16) × right (16 × 8), on the tensor cores.
__device__ inline void multiply(float (&sums)[4], const unsigned (&left)[4], unsigned top, unsigned bottom) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(top), "r"(bottom));
}

__device__ inline unsigned transposed(unsigned tile) {
    asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(tile));
    return tile;
}

__device__ inline unsigned pair_of(float first, float second) {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(first, second);
    return *(const unsigned *)&pair;
}

// A warp takes 16 queries of one head past 16 keys at a time, with a running softmax. A tile is the first of its
// queries, and the start and end of their sequence. A thread holds rows `group` and `group + 8`.
//
// Each thread reads a quarter of a row in one piece. That shuffles the head's columns, for queries and keys alike,
// and the output is written back through the same shuffle.
template <int SIZE> __device__ void attend(const bf16 *qkv, const uint3 *tiles, bf16 *out, count warps, int heads) {
    EACH(warps * 32);
    const uint3 tile = tiles[at / 32 / heads];
    const int group = at % 32 / 4, quarter = at % 4, width = heads * SIZE, column = at / 32 % heads * SIZE + quarter * SIZE / 4;
    typedef Run<unsigned, SIZE / 8> Quarter;
    const auto read = [&](unsigned token, int part) {
        return *(const Quarter *)(qkv + size_t(min(token, tile.z - 1)) * 3 * width + part * width + column);
    };
    const Quarter queries[2] = {read(tile.x + group, 0), read(tile.x + group + 8, 0)};
    float mixed[SIZE / 8][4] = {}, highest[2] = {-INFINITY, -INFINITY}, totals[2] = {};
    for (unsigned first = tile.y; first < tile.z; first += 16) {
        float scores[2][4] = {};
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const Quarter keys = read(first + 8 * half + group, 1);
#pragma unroll
            for (int i = 0; i < SIZE / 8; i += 2) {
                const unsigned left[4] = {queries[0].values[i], queries[1].values[i], queries[0].values[i + 1], queries[1].values[i + 1]};
                multiply(scores[half], left, keys.values[i], keys.values[i + 1]);
            }
#pragma unroll
            for (int i = 0; i < 4; i++)
                scores[half][i] = first + 8 * half + 2 * quarter + i % 2 < tile.z ? scores[half][i] * rsqrtf(SIZE) : -INFINITY;
        }
        unsigned shares[4];
#pragma unroll
        for (int row = 0; row < 2; row++) {
            float peak = fmaxf(fmaxf(scores[0][2 * row], scores[0][2 * row + 1]), fmaxf(scores[1][2 * row], scores[1][2 * row + 1]));
            peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, 1));
            peak = fmaxf(fmaxf(peak, __shfl_xor_sync(~0u, peak, 2)), highest[row]);
            const float decay = expf(highest[row] - peak);
            highest[row] = peak, totals[row] *= decay;
#pragma unroll
            for (int i = 0; i < SIZE / 8; i++) mixed[i][2 * row] *= decay, mixed[i][2 * row + 1] *= decay;
#pragma unroll
            for (int half = 0; half < 2; half++) {
                const float a = expf(scores[half][2 * row] - peak), b = expf(scores[half][2 * row + 1] - peak);
                totals[row] += a + b, shares[2 * half + row] = pair_of(a, b);
            }
        }
        const Quarter top = read(first + group, 2), bottom = read(first + 8 + group, 2);
#pragma unroll
        for (int i = 0; i < SIZE / 8; i++) multiply(mixed[i], shares, transposed(top.values[i]), transposed(bottom.values[i]));
    }
#pragma unroll
    for (int row = 0; row < 2; row++) {
        float total = totals[row] + __shfl_xor_sync(~0u, totals[row], 1);
        total += __shfl_xor_sync(~0u, total, 2);
        Quarter result;
#pragma unroll
        for (int i = 0; i < SIZE / 8; i++) result.values[i] = pair_of(mixed[i][2 * row] / total, mixed[i][2 * row + 1] / total);
        if (tile.x + group + 8 * row < tile.z) *(Quarter *)(out + size_t(tile.x + group + 8 * row) * width + column) = result;
    }
}

// For training, in f32: SIZE / 4 threads share a token's head. `spans` has the start and end of each token's sequence.
template <int SIZE> struct Head {
    static const int TEAM = SIZE / 4;
    const size_t token, width, column;
    const unsigned team;
    __device__ Head(size_t at, count heads)
        : token(at / TEAM / heads), width(heads * SIZE), column(at % (TEAM * heads) * 4), team(((1u << TEAM) - 1) << (at % 32 / TEAM * TEAM)) {}
    __device__ size_t of(size_t other, int part) const { return (other * 3 + part) * width + column; }
    __device__ size_t of(size_t other) const { return other * width + column; }
    __device__ size_t log_sum(size_t other) const { return of(other) / SIZE; }
    __device__ float dot(float4 a, float4 b) const {
        float sum = a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
        for (int half = TEAM / 2; half; half /= 2) sum += __shfl_xor_sync(team, sum, half);
        return sum;
    }
};

#define FOUR(values, place) (*(float4 *)((values) + (place)))

__device__ inline float4 blend(float4 a, float of_a, float4 b, float of_b) {
    return {a.x * of_a + b.x * of_b, a.y * of_a + b.y * of_b, a.z * of_a + b.z * of_b, a.w * of_a + b.w * of_b};
}

template <int SIZE> __device__ void attend_f32(float *qkv, const uint2 *spans, float *out, float *log_sums, count threads, count heads) {
    EACH(threads);
    const Head<SIZE> head(at, heads);
    const float4 query = FOUR(qkv, head.of(head.token, 0));
    float4 mixed = {};
    float highest = -INFINITY, total = 0;
    for (size_t other = spans[head.token].x; other < spans[head.token].y; other++) {
        const float score = head.dot(query, FOUR(qkv, head.of(other, 1))) * rsqrtf(SIZE), peak = fmaxf(score, highest);
        const float decay = expf(highest - peak), share = expf(score - peak);
        mixed = blend(mixed, decay, FOUR(qkv, head.of(other, 2)), share), total = total * decay + share, highest = peak;
    }
    FOUR(out, head.of(head.token)) = blend(mixed, 1 / total, mixed, 0);
    log_sums[head.log_sum(head.token)] = highest + logf(total);
}

// Each token gathers its gradient as a query, as a key and as a value, so no two threads add to one place.
template <int SIZE>
__device__ void attend_backward(float *qkv, const uint2 *spans, float *out, const float *log_sums, float *gradient, float *of_qkv, count threads, count heads) {
    EACH(threads);
    const Head<SIZE> head(at, heads);
    const size_t own = head.token;
    const float4 query = FOUR(qkv, head.of(own, 0)), key = FOUR(qkv, head.of(own, 1)), value = FOUR(qkv, head.of(own, 2));
    const float4 own_pull = FOUR(gradient, head.of(own));
    const float scale = rsqrtf(SIZE), own_along = head.dot(own_pull, FOUR(out, head.of(own))), own_log_sum = log_sums[head.log_sum(own)];
    float4 of_query = {}, of_key = {}, of_value = {};
    for (size_t other = spans[own].x; other < spans[own].y; other++) {
        const float4 its_query = FOUR(qkv, head.of(other, 0)), its_key = FOUR(qkv, head.of(other, 1)), pull = FOUR(gradient, head.of(other));
        const float given = expf(head.dot(query, its_key) * scale - own_log_sum);
        of_query = blend(of_query, 1, its_key, given * (head.dot(own_pull, FOUR(qkv, head.of(other, 2))) - own_along) * scale);
        const float taken = expf(head.dot(its_query, key) * scale - log_sums[head.log_sum(other)]);
        of_key = blend(of_key, 1, its_query, taken * head.dot(pull, blend(value, 1, FOUR(out, head.of(other)), -1)) * scale);
        of_value = blend(of_value, 1, pull, taken);
    }
    FOUR(of_qkv, head.of(own, 0)) = of_query, FOUR(of_qkv, head.of(own, 1)) = of_key, FOUR(of_qkv, head.of(own, 2)) = of_value;
}

#define ATTENTION(SIZE) \
    KERNEL attend_##SIZE(const bf16 *qkv, const uint3 *tiles, bf16 *out, count warps, count heads) { \
        attend<SIZE>(qkv, tiles, out, warps, heads); \
    } \
    KERNEL attend_f32_##SIZE(float *qkv, const uint2 *spans, float *out, float *log_sums, count threads, count heads) { \
        attend_f32<SIZE>(qkv, spans, out, log_sums, threads, heads); \
    } \
    KERNEL attend_backward_##SIZE(float *qkv, const uint2 *spans, float *out, const float *log_sums, float *gradient, float *of_qkv, count threads, count heads) { \
        attend_backward<SIZE>(qkv, spans, out, log_sums, gradient, of_qkv, threads, heads); \
    }
ATTENTION(32)
ATTENTION(64)
