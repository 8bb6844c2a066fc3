// Sound kernels that take the other kinds of argument.

typedef float real;

kernel void leaky_in_place(global real *x, real alpha) {
  const size_t at = get_global_id(0);
  if (x[at] < 0) x[at] *= alpha;
}

kernel void relu_of_halves(global const half *x, global half *y) {
  vstore_half(fmax(vload_half(get_global_id(0), x), 0), get_global_id(0), y);
}

// Images of [N * H][ceil(C / 4) * W] pixels, as mobile runtimes keep them.
kernel void pool_images(read_only image2d_t x, write_only image2d_t y, sampler_t sampler,
                        int2 size, int2 pad) {
  const int block = get_global_id(0), column = get_global_id(1), row = get_global_id(2);
  float4 best = -INFINITY;
  for (int v = row % size.y - pad.y, last = v + 2; v <= last; v++)
    for (int u = column - pad.x; u <= column - pad.x + 2; u++)
      if (u >= 0 && u < size.x && v >= 0 && v < size.y)
        best = fmax(best, read_imagef(x, sampler,
                                      (int2)(block * size.x + u, row / size.y * size.y + v)));
  write_imagef(y, (int2)(block * size.x + column, row), best);
}

kernel void dense_int8(global const char *x, global const char *w, constant int *bias,
                       global const float *scales, global char *y, int K, float ratio, int2 zero) {
  const int row = get_global_id(0), n = get_global_id(1);
  int sum = bias[n];
  for (int k = 0; k < K; k++) sum += (x[row * K + k] - zero.x) * w[n * K + k];
  y[row * get_global_size(1) + n] = convert_char_sat(rint(sum * scales[n] * ratio) + zero.y);
}
