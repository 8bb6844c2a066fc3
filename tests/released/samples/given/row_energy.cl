// energy[r] = gain * the sum of row r's squares, in two launches. row_energy.toml tests it.

kernel void square(global const float *x, global float *squares) {
  const size_t at = get_global_id(0);
  squares[at] = x[at] * x[at];
}

kernel void sum_rows(global const float *squares, global float *energy, float gain, int columns) {
  const size_t row = get_global_id(0);
  float sum = 0;
  for (int column = 0; column < columns; column++) sum += squares[row * columns + column];
  energy[row] = gain * sum;
}
