// The delegate's own description of a node.
#ifndef OP_H
#define OP_H

#include "tensor.h"

// Bits, so that options and faults can name sets of ops.
typedef enum { CONV2D = 1, DEPTHWISE = 2, FULLY_CONNECTED = 4, ADD = 8 } OpKind;

enum {
    CONVOLUTIONS = CONV2D | DEPTHWISE,
    DOTS = CONVOLUTIONS | FULLY_CONNECTED,
    ALL_OPS = DOTS | ADD,
};

typedef struct {
    int input, kernel, output;
    int stride, dilation;
    int pad_before, pad_after;
} Axis;

// Every dot product is a grouped convolution: a depthwise one has a group for each input channel,
// and a fully connected layer is a 1x1 kernel on a batch of 1x1 images.
typedef struct {
    int batch;
    Axis y, x;
    int input_channels, output_channels;
    int groups;
    int terms;  // products in one sum
} Window;

typedef struct {
    OpKind kind;
    ElementType type;
    int activation;
    Tensor inputs[2];  // the second holds a dot product's weights
    Tensor output;
    bool has_bias;
    Tensor bias;
    Window window;
} Op;

// False for a node that the delegate cannot run.
bool op_read(TfLiteContext *context, int node_index, Op *op);

static inline bool is_pointwise(const Window *window) {
    return window->y.kernel == 1 && window->x.kernel == 1;
}

static inline bool is_broadcast(const Op *op) {
    return op->inputs[0].count != op->output.count || op->inputs[1].count != op->output.count;
}

#endif
