/* As ST Edge AI exports a network. Its input lies in the activations, and its output does not. */
#include "dense.h"

typedef struct { uint32_t magic; uint8_t *activations, *input, *output; } context;
enum { SUCCESS, MISUSED = 0x10001 };

uint32_t stai_digits_get_context_size(void) { return sizeof(context); }

int stai_digits_init(context *net) {
  *net = (context){0xC0FFEE};
  return (uintptr_t)net % 8 ? MISUSED : SUCCESS;
}

int stai_digits_deinit(context *net) { return net->magic == 0xC0FFEE ? SUCCESS : MISUSED; }

int stai_digits_set_activations(context *net, uint8_t **buffers, uint32_t count) {
  net->activations = buffers[0];
  net->input = buffers[0] + 64;
  return count == 1 ? SUCCESS : MISUSED;
}

#define ACCESSORS(side)                                                         \
  int stai_digits_get_##side##s(context *net, uint8_t **buffers, uint32_t *n) { \
    *buffers = net->side;                                                       \
    *n = 1;                                                                     \
    return SUCCESS;                                                             \
  }                                                                             \
  int stai_digits_set_##side##s(context *net, uint8_t **buffers, uint32_t n) {  \
    if (net->side || n != 1) return MISUSED;                                    \
    net->side = *buffers;                                                       \
    return SUCCESS;                                                             \
  }
ACCESSORS(input)
ACCESSORS(output)

int stai_digits_run(context *net, int mode) {
  if (mode != 1 || !net->activations || !net->output) return MISUSED;
  dense((float *)net->input, (float *)net->activations, (float *)net->output);
  return SUCCESS;
}
