// Reads a LiteRT node into an Op, and so decides which nodes the delegate can run.
#include "op.h"

static const Axis POINT = {.input = 1, .kernel = 1, .output = 1, .stride = 1, .dilation = 1};

static bool read_axis(int input, int kernel, int stride, int dilation, int padding, Axis *axis) {
    if (stride < 1 || dilation < 1) return false;
    int span = (kernel - 1) * dilation + 1;
    int positions = padding == kTfLitePaddingSame ? input : input - span + 1;
    if (positions < 1) return false;

    int output = (positions + stride - 1) / stride;
    int overhang = (output - 1) * stride + span - input;
    if (overhang < 0) overhang = 0;
    *axis = (Axis){
        .input = input,
        .kernel = kernel,
        .output = output,
        .stride = stride,
        .dilation = dilation,
        .pad_before = overhang / 2,
        .pad_after = overhang - overhang / 2,
    };
    return true;
}

// The checks that all dot products share. They keep the arithmetic inside its buffers.
static bool dot_is_consistent(const Op *op) {
    const Window *window = &op->window;
    const Tensor *weights = &op->inputs[1];
    size_t channels = (size_t)window->output_channels;
    size_t pixels = (size_t)window->batch * window->y.output * window->x.output;
    if (op->output.count != pixels * channels) return false;
    if (weights->count != channels * window->terms) return false;
    if (weights->scale_count > 1 && weights->scale_count != window->output_channels) return false;
    if (!op->has_bias) return true;
    return op->bias.count == channels && op->bias.type == (op->type == FLOAT32 ? FLOAT32 : INT32);
}

static bool read_convolution(const TfLiteConvParams *params, Op *op) {
    if (op->inputs[0].rank != 4 || op->inputs[1].rank != 4) return false;
    const int *input = op->inputs[0].shape;
    const int *weights = op->inputs[1].shape;
    int group_depth = op->kind == DEPTHWISE ? 1 : weights[3];
    if (input[3] % group_depth != 0) return false;

    op->activation = params->activation;
    op->window = (Window){
        .batch = input[0],
        .input_channels = input[3],
        .output_channels = op->kind == DEPTHWISE ? weights[3] : weights[0],
        .groups = input[3] / group_depth,
        .terms = weights[1] * weights[2] * group_depth,
    };
    return op->window.output_channels % op->window.groups == 0 &&
           read_axis(input[1], weights[1], params->stride_height, params->dilation_height,
                     params->padding, &op->window.y) &&
           read_axis(input[2], weights[2], params->stride_width, params->dilation_width,
                     params->padding, &op->window.x) &&
           dot_is_consistent(op);
}

static bool read_depthwise(const TfLiteDepthwiseConvParams *params, Op *op) {
    // As in LiteRT, the depth multiplier comes from the shapes and the attribute is ignored.
    TfLiteConvParams convolution = {
        .padding = params->padding,
        .stride_width = params->stride_width,
        .stride_height = params->stride_height,
        .activation = params->activation,
        .dilation_width = params->dilation_width,
        .dilation_height = params->dilation_height,
    };
    return read_convolution(&convolution, op);
}

static bool read_fully_connected(const TfLiteFullyConnectedParams *params, Op *op) {
    const Tensor *weights = &op->inputs[1];
    if (params->weights_format != 0 || weights->rank != 2) return false;
    int depth = weights->shape[1];
    if (op->inputs[0].count % depth != 0) return false;

    // keep_num_dims changes the output's shape but not the order of its elements.
    op->activation = params->activation;
    op->window = (Window){
        .batch = (int)(op->inputs[0].count / depth),
        .y = POINT,
        .x = POINT,
        .input_channels = depth,
        .output_channels = weights->shape[0],
        .groups = 1,
        .terms = depth,
    };
    return dot_is_consistent(op);
}

static bool read_add(const TfLiteAddParams *params, Op *op) {
    op->activation = params ? params->activation : kTfLiteActNone;
    for (int axis = 0; axis < MAX_RANK; axis++) {
        int output = tensor_extent_from_end(&op->output, axis);
        for (int operand = 0; operand < 2; operand++) {
            int extent = tensor_extent_from_end(&op->inputs[operand], axis);
            if (extent != 1 && extent != output) return false;
        }
    }
    return !op->has_bias && op->inputs[1].scale_count <= 1;
}

static bool read_tensors(const TfLiteContext *context, const TfLiteNode *node, Op *op) {
    const TfLiteIntArray *inputs = node->inputs;
    if (inputs->size < 2 || inputs->size > 3 || node->outputs->size != 1) return false;
    if (!tensor_read(context, inputs->data[0], &op->inputs[0])) return false;
    if (!tensor_read(context, inputs->data[1], &op->inputs[1])) return false;
    if (!tensor_read(context, node->outputs->data[0], &op->output)) return false;
    op->has_bias = inputs->size == 3 && inputs->data[2] != kTfLiteOptionalTensor;
    if (op->has_bias && !tensor_read(context, inputs->data[2], &op->bias)) return false;

    op->type = op->output.type;
    return op->type != INT32 && op->inputs[0].type == op->type && op->inputs[1].type == op->type &&
           op->inputs[0].scale_count <= 1 && op->output.scale_count <= 1;
}

static bool read_attributes(int builtin_code, const void *params, Op *op) {
    switch (builtin_code) {
    case kTfLiteBuiltinConv2d:
        op->kind = CONV2D;
        return read_convolution(params, op);
    case kTfLiteBuiltinDepthwiseConv2d:
        op->kind = DEPTHWISE;
        return read_depthwise(params, op);
    case kTfLiteBuiltinFullyConnected:
        op->kind = FULLY_CONNECTED;
        return read_fully_connected(params, op);
    case kTfLiteBuiltinAdd:
        op->kind = ADD;
        return read_add(params, op);
    default:
        return false;
    }
}

bool op_read(TfLiteContext *context, int node_index, Op *op) {
    TfLiteNode *node;
    TfLiteRegistration *registration;
    if (context->GetNodeAndRegistration(context, node_index, &node, &registration) != kTfLiteOk) {
        return false;
    }
    *op = (Op){0};
    return read_tensors(context, node, op) &&
           read_attributes(registration->builtin_code, node->builtin_data, op) &&
           op->activation <= kTfLiteActRelu6;
}
