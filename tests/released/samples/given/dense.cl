// y[M][N] = x[M][K] * weights[K][N] + bias[N], four columns to a work-item. dense.toml tests it.

#include "activation.h"

// Stores the columns from `column` that the row has.
void store(float4 sums, global const float *bias, global float *row, int column, int N) {
  const float each[4] = {sums.x, sums.y, sums.z, sums.w};
  for (int i = 0; i < 4 && column + i < N; i++)
    row[column + i] = activation(each[i] + (bias ? bias[column + i] : 0.0f));
}

// The weights are an RGBA image of ceil(N / 4) by K.
kernel void dense(global const float *x, read_only image2d_t weights, global const float *bias,
                  global float *y, int M, int N, int K) {
  const sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;
  const int row = get_global_id(0), pixel = get_global_id(1);
  if (row >= M) return;
  float4 sums = 0;
  for (int k = 0; k < K; k++)
    sums += x[row * K + k] * read_imagef(weights, nearest, (int2)(pixel, k));
  store(sums, bias, y + row * N, 4 * pixel, N);
}

// For M = 1 the items of a group share each sum. The weights are a buffer of [ceil(N / 4)][K].
kernel void dense_row(global const float *x, global const float4 *weights,
                      global const float *bias, global float *y, local float4 *parts, int N,
                      int K) {
  const int lane = get_local_id(0), lanes = get_local_size(0), block = get_global_id(1);
  float4 sums = 0;
  for (int k = lane; k < K; k += lanes) sums += x[k] * weights[block * K + k];
  parts[lane] = sums;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (lane > 0) return;
  for (int other = 1; other < lanes; other++) sums += parts[other];
  store(sums, bias, y, 4 * block, N);
}
