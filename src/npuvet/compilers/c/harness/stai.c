/* ST Edge AI's `stai` interface. */
#include <string.h>

#include "harness.h"

#define SYNCHRONOUS 1

typedef int32_t getter(void *context, void **buffers, uint32_t *count);
typedef int32_t setter(void *context, void **buffers, uint32_t count);

uint32_t STAI(get_context_size)(void);
int32_t STAI(init)(void *context), STAI(deinit)(void *context);
int32_t STAI(run)(void *context, int mode);
getter STAI(get_inputs), STAI(get_outputs);
setter STAI(set_inputs), STAI(set_outputs);
__attribute__((weak)) getter STAI(get_activations), STAI(get_states);
__attribute__((weak)) setter STAI(set_activations), STAI(set_states);
__attribute__((weak)) int32_t stai_runtime_init(void);

static void *context;

/* The network keeps the buffers that it has, as inputs inside its activations, and gets the rest. */
static void connect(int group, getter *get, const char *getting, setter *set, const char *setting) {
  const npuvet_group *members = &npuvet_groups[group];
  uint32_t count = members->count;
  if (!count) return;
  if (get) {
    /* If the header is not the network's, there may be more of them than it says. */
    void **found = npuvet_guarded("the list of buffers", UINT32_MAX, count * sizeof *found);
    memset(found, 0, count * sizeof *found);
    npuvet_require(get(context, found, &count), getting);
    if (count != members->count) npuvet_stop(MISCOUNTED, count, members->count, getting);
    memcpy(members->data, found, count * sizeof *found);
    npuvet_release(found);
  }
  if (npuvet_provide(group) && set) npuvet_require(set(context, members->data, count), setting);
}

#define CONNECT(group, what) \
  connect(group, STAI(get_##what), "get_" #what, STAI(set_##what), "set_" #what)

void npuvet_interface_describe(void) {}

void npuvet_interface_open(void) {
  if (stai_runtime_init) npuvet_require(stai_runtime_init(), "stai_runtime_init");
  const uint32_t bytes = STAI(get_context_size)();
  context = memset(npuvet_guarded("its context", UINT32_MAX, bytes), 0, bytes);
  npuvet_require(STAI(init)(context), "init");
  CONNECT(ACTIVATIONS, activations);
  CONNECT(STATES, states);
  CONNECT(INPUTS, inputs);
  CONNECT(OUTPUTS, outputs);
}

int32_t npuvet_interface_run(void) { return STAI(run)(context, SYNCHRONOUS); }

void npuvet_interface_close(void) { npuvet_require(STAI(deinit)(context), "deinit"); }
