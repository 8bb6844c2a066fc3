/* A network from TVM's STM32 emitter, which exports one struct that describes it. */
#include <string.h>

#include "harness.h"

typedef struct {
  const float *scales;
  const int32_t *zero_points;
  int32_t axis; /* negative where there is one scale */
} quantization;

typedef struct {
  struct { /* DLPack's DLTensor */
    void *data;
    int32_t device[2], rank;
    uint8_t code, bits;
    uint16_t lanes;
    const int64_t *shape, *strides;
    uint64_t offset;
  };
  const quantization *quantization;
} tensor;

typedef struct {
  const char *texts[5]; /* name, date, revision, tool version, API version */
  uint16_t nodes;
  uint8_t counts[2];
  uint32_t activation_bytes, parameter_bytes;
  void *activations;
  tensor **tensors[2];
  void *(*parameters)(void);
  int32_t (*create)(void *parameters, void *activations);
  int32_t (*destroy)(void);
  int32_t (*run)(tensor **inputs, tensor **outputs);
} model;

extern model NPUVET_ENTRY;
static model *const network = &NPUVET_ENTRY;

static void describe(const tensor *each) {
  const quantization *scaled = each->quantization;
  const uint32_t axis = scaled ? scaled->axis : -1;
  const size_t scales = !scaled ? 0 : axis < (uint32_t)each->rank ? each->shape[axis] : 1;
  const uint32_t type[] = {each->code, each->bits, each->lanes, axis};
  npuvet_reply(RECORD, type, COUNT(type), each->shape, each->rank * sizeof *each->shape);
  npuvet_reply(RECORD, scaled ? (const uint32_t *)scaled->zero_points : NULL, scales,
               scaled ? scaled->scales : NULL, scales * sizeof(float));
}

void npuvet_interface_describe(void) {
  for (size_t i = 0; i < COUNT(network->texts); i++) {
    const char *text = network->texts[i];
    npuvet_reply(RECORD, NULL, 0, text, text ? strlen(text) : 0);
  }
  const uint32_t figures[] = {network->nodes, network->counts[INPUTS], network->activation_bytes,
                              network->parameter_bytes};
  npuvet_reply(RECORD, figures, COUNT(figures), NULL, 0);
  for (int group = INPUTS; group <= OUTPUTS; group++)
    for (int i = 0; i < network->counts[group]; i++) describe(network->tensors[group][i]);
}

void npuvet_interface_open(void) {
  /* The network's own arena has no guards. Where memory is ample, it gets one that has. */
  void **arena = npuvet_groups[ACTIVATIONS].data;
  *arena = NPUVET_HAS_AMPLE_MEMORY ? NULL : network->activations;
  npuvet_provide(ACTIVATIONS);
  npuvet_require(network->create(network->parameters(), *arena), "create");
  for (int group = INPUTS; group <= OUTPUTS; group++) {
    tensor **tensors = network->tensors[group];
    void **data = npuvet_groups[group].data;
    for (int i = 0; i < network->counts[group]; i++) data[i] = tensors[i]->data;
    npuvet_provide(group);
    for (int i = 0; i < network->counts[group]; i++) tensors[i]->data = data[i];
  }
}

int32_t npuvet_interface_run(void) {
  return network->run(network->tensors[INPUTS], network->tensors[OUTPUTS]);
}

void npuvet_interface_close(void) { npuvet_require(network->destroy(), "destroy"); }
