// npuvet's own kernels. With HALF they store and compute in half, and otherwise in float.

#ifdef HALF
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define real half
#define real4 half4
#define real16 half16
#else
#define real float
#define real4 float4
#define real16 float16
#endif

// Not clamp(), which would turn the NaN of a stray read into a limit.
#define LIMITED(type, x) ((x) < (type)low ? (type)low : (x) > (type)high ? (type)high : (x))

// y[M][N] = x[M][K] * weights + bias, for ROWS rows and 16 columns, whose sums stay in registers.
// The weights come as [ceil(N / 16)][K][16], and the bias is padded likewise or NULL.
kernel void dense(global const real *x, global const real *weights, global const real *bias,
                  global real *y, int M, int N, int K, float least, float most) {
  const int row = get_global_id(0) * ROWS, panel = get_global_id(1), column = panel * 16;
  if (row >= M || column >= N) return;
  const real low = least, high = most;

  // A row past the last repeats it, and is not stored.
  global const real *rows[ROWS];
  real16 sums[ROWS];
#pragma unroll
  for (int r = 0; r < ROWS; r++) {
    rows[r] = x + min(row + r, M - 1) * K;
    sums[r] = bias ? vload16(panel, bias) : (real16)0;
  }
  weights += column * K;
  for (int k = 0; k < K; k++) {
    const real16 w = vload16(k, weights);
#pragma unroll
    for (int r = 0; r < ROWS; r++) sums[r] += rows[r][k] * w;
  }

#pragma unroll
  for (int r = 0; r < ROWS; r++) {
    if (row + r >= M) break;
    global real *to = y + (row + r) * N + column;
    const real16 result = LIMITED(real16, sums[r]);
    if (column + 16 <= N) {
      vstore16(result, 0, to);
    } else {
      real tail[16];
      vstore16(result, 0, tail);
      for (int n = 0; n < N - column; n++) to[n] = tail[n];
    }
  }
}

// The same for M = 1, with weights of [N][K]. The LANES items of a group share one column's sum.
kernel void dense_row(global const real *x, global const real *weights, global const real *bias,
                      global real *y, int K, float least, float most) {
  local real parts[LANES];
  const int lane = get_local_id(0), column = get_global_id(1);
  weights += column * K;

  real4 four = 0;
  for (int k = lane; k < K / 4; k += LANES) four += vload4(k, x) * vload4(k, weights);
  const int last = K / 4 * 4 + lane;
  parts[lane] = four.x + four.y + four.z + four.w + (last < K ? x[last] * weights[last] : 0);
  barrier(CLK_LOCAL_MEM_FENCE);

  if (lane == 0) {
    const real low = least, high = most;
    real sum = bias ? bias[column] : 0;
    for (int n = 0; n < LANES; n++) sum += parts[n];
    y[column] = LIMITED(real, sum);
  }
}

// y[S][M][N] = a * b, through tiles in local memory. For each of the S products, `starts` has the
// places of its two matrices. `a_steps` and `b_steps` lead to the next row and the next column.
kernel void batch_matmul(global const real *a, global const real *b, global const int *starts,
                         global real *y, int M, int N, int K, int2 a_steps, int2 b_steps) {
  local real a_tile[TILE][TILE], b_tile[TILE][TILE];
  const int i = get_local_id(1), j = get_local_id(0), stack = get_global_id(2);
  const int row = get_global_id(1), column = get_global_id(0);
  a += starts[2 * stack];
  b += starts[2 * stack + 1];

  real sum = 0;
  for (int k = 0; k < K; k += TILE) {
    a_tile[i][j] = row < M && k + j < K ? a[row * a_steps.x + (k + j) * a_steps.y] : 0;
    b_tile[i][j] = column < N && k + i < K ? b[(k + i) * b_steps.x + column * b_steps.y] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int n = 0; n < TILE; n++) sum += a_tile[i][n] * b_tile[n][j];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  if (row < M && column < N) y[(stack * M + row) * N + column] = sum;
}
