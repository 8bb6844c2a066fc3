/* The layer that every hand-written network computes: 16 values in, 10 out. */
#include <math.h>
#include <stdint.h>

#include "weights.h"

#ifndef ELEMENT
#define ELEMENT float
#define REAL(x) (x)
#define STORED(x) (x)
#else
#define REAL(x) (((x) - (IN_ZERO)) * IN_SCALE)
#define STORED(x) (ELEMENT)(lrintf((x) / OUT_SCALE) + (OUT_ZERO))
#endif

static inline void dense(const ELEMENT *in, float *scratch, ELEMENT *out) {
  for (int i = 0; i < 16; i++) scratch[i] = REAL(in[i]);
  for (int unit = 0; unit < 10; unit++) {
    float sum = 0;
    for (int i = 0; i < 16; i++) sum += scratch[i] * weights[i][unit];
    out[unit] = STORED(sum);
  }
}
