/* What TVM's generated code asks of its platform. The weak ones yield to the folder's own. */
#include "harness.h"

#define WEAK __attribute__((weak))

WEAK void *TVMBackendAllocWorkspace(int device, int number, uint64_t bytes, int code, int bits) {
  return npuvet_guarded("a workspace", UINT32_MAX, bytes);
}

WEAK int TVMBackendFreeWorkspace(int device, int number, void *data) {
  npuvet_release(data);
  return 0;
}

/* The linker sends calls of these two here even if the folder has them: TVM's own abort hook spins
   for ever, which would look like a hang. A shared library binds to the plain names. */
void __wrap_TVMPlatformAbort(int code) { npuvet_stop(ABORTED, code, 1, "called TVMPlatformAbort"); }

void __wrap_TVMAPISetLastError(const char *message) {
  static char kept[120];
  if (*npuvet_last_error) return; /* The first is the cause. Its callers add vaguer ones. */
  for (size_t i = 0; i < sizeof kept - 1 && message[i]; i++) kept[i] = message[i];
  npuvet_last_error = kept;
}

WEAK void TVMPlatformAbort(int code) { __wrap_TVMPlatformAbort(code); }

WEAK void TVMAPISetLastError(const char *message) { __wrap_TVMAPISetLastError(message); }
