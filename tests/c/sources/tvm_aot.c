/* As TVM's AOT executor exports a network. */
#include "dense.h"

struct tvmgen_digits_inputs { void *x; };
struct tvmgen_digits_outputs { void *y; };

void *TVMBackendAllocWorkspace(int device, int number, uint64_t bytes, int code, int bits);
int TVMBackendFreeWorkspace(int device, int number, void *data);

int32_t tvmgen_digits_run(struct tvmgen_digits_inputs *in, struct tvmgen_digits_outputs *out) {
  float *scratch = TVMBackendAllocWorkspace(1, 0, 64, 2, 32);
  if (!scratch) return -1;
  dense(in->x, scratch, out->y);
  return TVMBackendFreeWorkspace(1, 0, scratch);
}
