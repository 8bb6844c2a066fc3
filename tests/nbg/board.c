/* Stands for a board's libOpenVX, of an A311D. It computes nothing, and prints what is made and
 * released. The function that FAIL_AT names fails. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  int status;
  char *data;
} Handle;

static int status(const char *function) {
  const char *failing = getenv("FAIL_AT");
  return failing && !strcmp(failing, function) ? -7 : 0;
}

static Handle *make(const char *function, const char *kind) {
  Handle *handle = calloc(1, sizeof *handle);
  if (!(handle->status = status(function))) printf("made %s\n", kind);
  return handle;
}

#define KIND(kind, maker)                            \
  Handle *maker() { return make(__func__, #kind); }  \
  int vxRelease##kind(Handle **handle) {             \
    printf("released %s\n", *handle ? #kind : "0");  \
    *handle = NULL;                                  \
    return 0;                                        \
  }

KIND(Context, vxCreateContext)
KIND(Graph, vxCreateGraph)
KIND(Kernel, vxImportKernelFromURL)
KIND(Node, vxCreateGenericNode)
KIND(Tensor, vxCreateTensor2)

int vxRemoveKernel(Handle *kernel) {
  if (!status(__func__)) printf("released Kernel\nremoved Kernel\n");
  return status(__func__);
}

int vxGetStatus(Handle *handle) { return handle->status; }
int vxSetParameterByIndex() { return status(__func__); }
int vxVerifyGraph() { return status(__func__); }
int vxProcessGraph() { return status(__func__); }

int vxQueryHardwareCaps(Handle *context, unsigned *words, size_t size) {
  words[1] = 0x88;
  return size == 16 ? 0 : -10;
}

int vxCopyTensorPatch(Handle *tensor, size_t rank, size_t *start, size_t *end, size_t *strides,
                      char *data, int usage, int memory) {
  size_t size = end[rank - 1] * strides[rank - 1];
  if (!tensor->data) tensor->data = calloc(1, size);
  if (usage == 0x11002) memcpy(tensor->data, data, size);
  else memcpy(data, tensor->data, size);
  return status(__func__);
}
