/* As TVM's STM32 emitter lays a network out. Its output shares storage with its input. */
#include <stddef.h>

#include "dense.h"

typedef struct { const float *scale; const int32_t *zero_point; int32_t dim; } quantization;
typedef struct {
  void *data;
  struct { enum { CPU = 1 } type; int id; } device;
  int ndim;
  struct { uint8_t code, bits; uint16_t lanes; } dtype;
  int64_t *shape, *strides;
  uint64_t byte_offset;
} dl_tensor;
typedef struct { dl_tensor dl; const quantization *quant; } tensor;
typedef enum { OK, ERROR } status;

void TVMAPISetLastError(const char *message);

#ifdef IN_SCALE
static const quantization scales[] = {{(float[]){IN_SCALE}, (int32_t[]){IN_ZERO}, -1},
                                      {(float[]){OUT_SCALE}, (int32_t[]){OUT_ZERO}, -1}};
#define TYPE {(ELEMENT)-1 > 0, 8, 1}
#define QUANT(i) &scales[i]
#else
#define TYPE {2, 32, 1}
#define QUANT(i) NULL
#endif

static tensor input = {{NULL, {CPU}, 4, TYPE, (int64_t[]){1, 4, 4, 1}}, QUANT(0)};
static tensor output = {{NULL, {CPU}, 2, TYPE, (int64_t[]){1, 10}}, QUANT(1)};
static float *scratch;
__attribute__((aligned(8), section(".digits.nn_data_act"))) uint8_t digits_activations[128];

static const void *get_params(void) { return weights; }

static status create(const void *parameters, uint8_t *activations) {
  scratch = (float *)activations;
  input.dl.data = output.dl.data = activations + 64;
  return parameters == weights ? OK : ERROR;
}

static status destroy(void) { return OK; }

static status run(tensor *inputs[], tensor *outputs[]) {
#ifdef FAILS
  TVMAPISetLastError("no such layer");
  TVMAPISetLastError("Invalid handle");
  return ERROR;
#endif
  dense(inputs[0]->dl.data, scratch, outputs[0]->dl.data);
  return OK;
}

__attribute__((section(".nn_models"))) struct {
  const char *name, *datetime, *revision, *tool_version, *api_version;
  uint16_t n_nodes;
  uint8_t n_inputs, n_outputs;
  uint32_t activations_size, params_size;
  uint8_t *activations;
  tensor **inputs, **outputs;
  const void *(*get_params)(void);
  status (*create)(const void *, uint8_t *);
  status (*destroy)(void);
  status (*run)(tensor *[], tensor *[]);
} digits_network = {"digits", "02/03/2024 04:05:06", "v1", "0.18.0", "1.0.0.0", 3, 1, 1, 128,
                    sizeof weights, digits_activations, (tensor *[]){&input},
                    (tensor *[]){&output}, get_params, create, destroy, run};

/* The offsets that the real struct has. */
_Static_assert(sizeof(void *) != 8 || (sizeof digits_network == 112 && sizeof(tensor) == 56), "");
