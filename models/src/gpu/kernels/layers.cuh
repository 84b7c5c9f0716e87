// The layers that inference and training share. Sums have a fixed order, so a run repeats to the bit.
// Every argument is 8 bytes wide, as `launch.rs` passes them.
#pragma once
#include <cuda_bf16.h>

typedef __nv_bfloat16 bf16;
typedef unsigned long long count;
#define KERNEL extern "C" __global__ void
#define EACH(count_) const size_t at = size_t(blockIdx.x) * blockDim.x + threadIdx.x; if (at >= (count_)) return

enum Activation { NONE, GELU, QUICK_GELU };

__device__ inline float warp_sum(float value) {
    for (int half = 16; half; half /= 2) value += __shfl_xor_sync(~0u, value, half);
    return value;
}

__device__ inline float activate(float x, count activation) {
    if (activation == GELU) return x * normcdff(x);
    return activation == QUICK_GELU ? x / (1 + expf(-1.702f * x)) : x;
}

template <typename T, int N> struct alignas(N * sizeof(T)) Run { T values[N]; };

// out = activation(product + bias) + residual, N neighbours a thread. `out` may be `product`.
template <typename T, int N>
__device__ void finish(const T *product, const T *bias, const T *residual, T *out, count runs, unsigned width, count activation) {
    EACH(runs);
    typedef Run<T, N> R;
    R run = ((const R *)product)[at], biases, residuals;
    if (bias) biases = ((const R *)bias)[unsigned(at) % (width / N)];
    if (residual) residuals = ((const R *)residual)[at];
#pragma unroll
    for (int i = 0; i < N; i++) {
        const float value = activate(float(run.values[i]) + (bias ? float(biases.values[i]) : 0), activation);
        run.values[i] = value + (residual ? float(residuals.values[i]) : 0);
    }
    ((R *)out)[at] = run;
}

#define FINISH(name, T, N) \
    KERNEL name(const T *product, const T *bias, const T *residual, T *out, count runs, count width, count activation) { \
        finish<T, N>(product, bias, residual, out, runs, width, activation); \
    }
FINISH(finish_f32_1, float, 1)
FINISH(finish_f32_8, float, 8)
FINISH(finish_bf16_1, bf16, 1)
FINISH(finish_bf16_8, bf16, 8)

// A row's mean, and the factor that gives it variance 1. A warp shares the row.
template <typename T> __device__ float2 moments(const T *row, int width, float epsilon) {
    float sum = 0, squares = 0;
    for (int i = threadIdx.x % 32; i < width; i += 32) sum += float(row[i]);
    const float mean = warp_sum(sum) / width;
    for (int i = threadIdx.x % 32; i < width; i += 32) squares += (float(row[i]) - mean) * (float(row[i]) - mean);
    return {mean, rsqrtf(warp_sum(squares) / width + epsilon)};
}

#define NORM(name, T) \
    KERNEL name(const T *x, const T *gain, const T *bias, T *out, count rows, count width, double epsilon) { \
        EACH(rows * 32); \
        x += at / 32 * width, out += at / 32 * width; \
        const float2 row = moments(x, width, epsilon); \
        for (int i = at % 32; i < width; i += 32) out[i] = (float(x[i]) - row.x) * row.y * float(gain[i]) + float(bias[i]); \
    }
NORM(norm_f32, float)
NORM(norm_bf16, bf16)

// Each sequence's sum or maximum.
KERNEL fold(const bf16 *x, const unsigned *starts, float *out, count sequences, count width, count is_max) {
    EACH(sequences * width);
    float total = is_max ? -INFINITY : 0;
    for (size_t token = starts[at / width]; token < starts[at / width + 1]; token++) {
        const float value = x[token * width + at % width];
        total = is_max ? fmaxf(total, value) : total + value;
    }
    out[at] = total;
}

// A sparse matrix, row after row, times a dense one.
KERNEL sparse_product(const unsigned *starts, const unsigned *columns, const float *weights, const float *x, float *out, count rows, count width) {
    EACH(rows * width);
    const size_t row = at / width, column = at % width;
    float sum = 0;
    for (unsigned entry = starts[row]; entry < starts[row + 1]; entry++) sum += weights[entry] * x[columns[entry] * width + column];
    out[at] = sum;
}
