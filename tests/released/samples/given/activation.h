#pragma once

float activation(float value) {
#ifdef RELU
  return fmax(value, 0.0f);
#else
  return value;
#endif
}
