/* One function: a plain one takes a pointer to each tensor, and TVM's AOT two rows of them. */
#include "harness.h"

#define IN(i) npuvet_groups[INPUTS].data[i]
#define OUT(i) npuvet_groups[OUTPUTS].data[i]
#define ROW(...) (void *[]){__VA_ARGS__}

NPUVET_RESULT NPUVET_ENTRY(NPUVET_PARAMETERS);

void npuvet_interface_describe(void) {}

void npuvet_interface_open(void) {
  npuvet_provide(INPUTS);
  npuvet_provide(OUTPUTS);
}

int32_t npuvet_interface_run(void) {
#if NPUVET_HAS_STATUS
  return NPUVET_ENTRY(NPUVET_ARGUMENTS);
#else
  NPUVET_ENTRY(NPUVET_ARGUMENTS);
  return 0;
#endif
}

void npuvet_interface_close(void) {}
