// A dense layer on weights of [N][K], with one fault in each kernel but the first.

#define PARAMETERS                                                                       \
  global const float *x, global const float *w, global const float *bias, global float *y, \
      int N, int K
#define PLACE const int row = get_global_id(0), n = get_global_id(1)

float dot_of(global const float *a, global const float *b, int count) {
  float sum = 0;
  for (int k = 0; k < count; k++) sum += a[k] * b[k];
  return sum;
}
#define SUM dot_of(x + row * K, w + n * K, K)

kernel void sound(PARAMETERS) {
  PLACE;
  y[row * N + n] = SUM + bias[n];
}

kernel void wrong_bias_in_the_tail(PARAMETERS) {
  PLACE;
  y[row * N + n] = SUM + bias[n < N / 4 * 4 ? n : N / 4 * 4];
}

kernel void ignores_the_bias(PARAMETERS) {
  PLACE;
  y[row * N + n] = SUM;
}

kernel void writes_past_the_output(PARAMETERS) {
  PLACE;
  y[row * N + n] = SUM + bias[n];
  if (row == get_global_size(0) - 1 && n == N - 1) y[row * N + N] += 1;
}

kernel void writes_before_the_output(PARAMETERS) {
  PLACE;
  y[row * N + n] = SUM + bias[n];
  if (row + n == 0) y[-2] = x[-2];
}

kernel void changes_its_input(PARAMETERS) {
  PLACE;
  y[row * N + n] = SUM + bias[n];
  if (get_global_size(0) == 1) ((global float *)bias)[n] = 0;
}

kernel void leaves_an_output_unwritten(PARAMETERS) {
  PLACE;
  if (n < N - 1) y[row * N + n] = SUM + bias[n];
}

kernel void uses_what_it_reads_past_an_input(PARAMETERS) {
  PLACE;
  y[row * N + n] = SUM + bias[n] + 0 * bias[n + 1];
}

kernel void reads_past_an_input(PARAMETERS) {
  PLACE;
  const float2 pair = vload2(0, bias + n);  // the stray read
  y[row * N + n] = SUM + pair.x;
}

// Each item of a row stores the same way, so that a CPU, which runs them in turn, is right.
kernel void has_a_race(PARAMETERS) {
  PLACE;
  volatile local float shared;
  shared = SUM;  // the race
  y[row * N + n] = shared + bias[n];
}

kernel void writes_wildly(PARAMETERS) {
  PLACE;
  y[row * N + n] = SUM + bias[n];
  if (N == 7) y[(long)K << 40] = 0;  // the wild write
}
