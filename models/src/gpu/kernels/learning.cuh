// What only training needs, in f32.
#pragma once
#include "layers.cuh"

KERNEL activation_backward(const float *product, const float *bias, const float *gradient, float *out, count values, count width, count activation) {
    EACH(values);
    const float x = product[at] + (bias ? bias[at % width] : 0), gate = 1 / (1 + expf(-1.702f * x));
    out[at] = gradient[at] * (activation == GELU ? normcdff(x) + x * expf(-x * x / 2) * 0.3989423f : gate * (1 + 1.702f * x * (1 - gate)));
}

// `of_gain` gets each row's share, for `column_sums`.
KERNEL norm_backward(const float *x, const float *gain, const float *gradient, float *of_x, float *of_gain, count rows, count width, double epsilon) {
    EACH(rows * 32);
    const size_t first = at / 32 * width;
    const float2 row = moments(x + first, width, epsilon);
    float mean = 0, along = 0;
    for (int i = at % 32; i < width; i += 32) {
        of_gain[first + i] = gradient[first + i] * (x[first + i] - row.x) * row.y;
        mean += gradient[first + i] * gain[i], along += of_gain[first + i] * gain[i];
    }
    mean = warp_sum(mean) / width, along = warp_sum(along) / width;
    for (int i = at % 32; i < width; i += 32)
        of_x[first + i] = (gradient[first + i] * gain[i] - mean - (x[first + i] - row.x) * row.y * along) * row.y;
}

// A block of 256 threads sums 8 columns.
KERNEL column_sums(const float *x, float *out, count rows, count width) {
    __shared__ float sums[256];
    const size_t column = blockIdx.x * 8 + threadIdx.x % 8;
    float sum = 0;
    if (column < width) {
#pragma unroll 8
        for (size_t row = threadIdx.x / 8; row < rows; row += 32) sum += x[row * width + column];
    }
    sums[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x >= 8 || column >= width) return;
    for (int other = threadIdx.x + 8; other < 256; other += 8) sum += sums[other];
    out[column] = sum;
}

// The mask of `Dropout::factor`. Where `gate` is given and not above 0, the value is scaled by `slope`.
KERNEL dropout(const float *x, const float *gate, float *out, count values, count start, double rate, double slope) {
    EACH(values);
    unsigned bits = unsigned(at + start) * 0x9E3779B9u;
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6Bu;
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35u;
    const float factor = float(bits >> 8) >= float(rate) * (1 << 24) ? 1 / (1 - float(rate)) : 0;
    out[at] = x[at] * factor * (gate && gate[at] <= 0 ? float(slope) : 1);
}

KERNEL adam(float *weights, float *first, float *second, const float *gradients, count values, double factor, double first_share,
            double second_share, double keep, double stride, double unbias, double epsilon) {
    EACH(values);
    const float gradient = gradients[at] * float(factor);
    const float mean = first[at] += (gradient - first[at]) * float(first_share);
    const float square = second[at] += (gradient * gradient - second[at]) * float(second_share);
    weights[at] = weights[at] * float(keep) - float(stride) * mean / (sqrtf(square) * float(unbias) + float(epsilon));
}

// For all of a block's 256 threads.
__device__ inline float block_sum(float value) {
    __shared__ float sums[8];
    value = warp_sum(value);
    __syncthreads();
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = value;
    __syncthreads();
    return warp_sum(threadIdx.x % 32 < 8 ? sums[threadIdx.x % 32] : 0);
}

// One partial sum a block.
KERNEL squares(const float *x, float *out, count values) {
    float sum = 0;
    for (size_t at = blockIdx.x * 256 + threadIdx.x; at < values; at += gridDim.x * 256) sum += x[at] * x[at];
    out[blockIdx.x] = block_sum(sum);
}

// A block turns an anchor's cosines into its loss, and into that loss's slope in each logit.
KERNEL contrastive(float *cosines, const unsigned *labels, float *losses, count first, count batch, double inverse_temperature) {
    float *row = cosines + size_t(blockIdx.x) * batch;
    const unsigned anchor = first + blockIdx.x, label = labels[anchor];
    const float scale = inverse_temperature;
    __shared__ float peaks[256];
    float peak = -INFINITY, total = 0, twins = 0, attraction = 0;
    for (unsigned other = threadIdx.x; other < batch; other += 256) {
        if (other == anchor) continue;
        const float logit = row[other] * scale, higher = fmaxf(peak, logit);
        total = total * expf(peak - higher) + expf(logit - higher), peak = higher;
        if (labels[other] == label) twins += 1, attraction += logit;
    }
    peaks[threadIdx.x] = peak;
    __syncthreads();
    float highest = peak;
    for (int other = 0; other < 256; other++) highest = fmaxf(highest, peaks[other]);
    const float log_sum = highest + logf(block_sum(total * expf(peak - highest)));
    twins = block_sum(twins), attraction = block_sum(attraction);
    for (unsigned other = threadIdx.x; other < batch; other += 256)
        row[other] = twins == 0 || other == anchor ? 0 : expf(row[other] * scale - log_sum) - (labels[other] == label ? 1 / twins : 0);
    losses[blockIdx.x] = twins == 0 ? 0 : log_sum - attraction / twins;
}
