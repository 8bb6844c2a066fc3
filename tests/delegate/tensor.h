// Describes LiteRT's tensors, and moves their elements to and from the floats that jobs work on.
#ifndef TENSOR_H
#define TENSOR_H

#include "abi.h"

enum { MAX_RANK = 8 };

// Bits, so that a fault can name a set of types.
typedef enum { UINT8 = 1, INT8 = 2, FLOAT32 = 4, INT32 = 8 } ElementType;

typedef struct {
    int index;
    ElementType type;
    int rank;
    int shape[MAX_RANK];
    size_t count;
    bool constant;
    const float *scales;  // 8-bit types only; LiteRT owns them
    int scale_count;
    int zero_point;
} Tensor;

// False for a tensor that the delegate cannot work with.
bool tensor_read(const TfLiteContext *context, int index, Tensor *tensor);

// Whether LiteRT has changed the tensor's shape since it was read.
bool tensor_was_resized(const TfLiteContext *context, const Tensor *tensor);

// The extent of an axis counted from the last, which is 0. Past the rank it is 1, as in NumPy.
int tensor_extent_from_end(const Tensor *tensor, int axis);

// Both return a copy for the caller to free. A bias needs doubles to hold every int32.
float *tensor_load(const TfLiteContext *context, const Tensor *tensor);
double *tensor_load_bias(const TfLiteContext *context, const Tensor *tensor);

void tensor_store(TfLiteContext *context, const Tensor *tensor, const float *values);

static inline int type_minimum(ElementType type) {
    return type == INT8 ? INT8_MIN : 0;
}

static inline int type_maximum(ElementType type) {
    return type == INT8 ? INT8_MAX : UINT8_MAX;
}

#endif
