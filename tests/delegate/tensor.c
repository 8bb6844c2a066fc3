// Describes LiteRT's tensors, and moves their elements to and from the floats that jobs work on.
#include "tensor.h"

#include "allocate.h"

static bool read_quantization(const TfLiteTensor *source, Tensor *tensor) {
    if (source->quantization.type != kTfLiteAffineQuantization) return false;
    const TfLiteAffineQuantization *affine = source->quantization.params;
    if (affine->scale->size < 1 || affine->zero_point->size < 1) return false;

    tensor->scales = affine->scale->data;
    tensor->scale_count = affine->scale->size;
    tensor->zero_point = affine->zero_point->data[0];
    for (int i = 0; i < affine->scale->size; i++) {
        if (!(tensor->scales[i] > 0)) return false;
    }
    for (int i = 0; i < affine->zero_point->size; i++) {
        if (affine->zero_point->data[i] != tensor->zero_point) return false;
    }
    return tensor->zero_point >= type_minimum(tensor->type) &&
           tensor->zero_point <= type_maximum(tensor->type);
}

bool tensor_read(const TfLiteContext *context, int index, Tensor *tensor) {
    if (index == kTfLiteOptionalTensor) return false;
    const TfLiteTensor *source = &context->tensors[index];
    if (source->dims == NULL || source->dims->size > MAX_RANK || source->sparsity) return false;

    *tensor = (Tensor){
        .index = index,
        .rank = source->dims->size,
        .count = 1,
        .constant = source->allocation_type == kTfLiteMmapRo,
    };
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (source->dims->data[axis] < 1) return false;
        tensor->shape[axis] = source->dims->data[axis];
        tensor->count *= (size_t)tensor->shape[axis];
    }

    switch (source->type) {
    case kTfLiteFloat32:
        tensor->type = FLOAT32;
        return true;
    case kTfLiteInt32:
        tensor->type = INT32;
        return true;
    case kTfLiteUInt8:
        tensor->type = UINT8;
        return read_quantization(source, tensor);
    case kTfLiteInt8:
        tensor->type = INT8;
        return read_quantization(source, tensor);
    default:
        return false;
    }
}

bool tensor_was_resized(const TfLiteContext *context, const Tensor *tensor) {
    const TfLiteIntArray *dims = context->tensors[tensor->index].dims;
    return dims->size != tensor->rank ||
           memcmp(dims->data, tensor->shape, tensor->rank * sizeof(int)) != 0;
}

int tensor_extent_from_end(const Tensor *tensor, int axis) {
    return axis < tensor->rank ? tensor->shape[tensor->rank - 1 - axis] : 1;
}

float *tensor_load(const TfLiteContext *context, const Tensor *tensor) {
    const void *data = context->tensors[tensor->index].data;
    if (tensor->type == FLOAT32) return duplicate(data, tensor->count, sizeof(float));

    float *values = allocate(tensor->count, sizeof *values);
    if (tensor->type == INT8) {
        for (size_t i = 0; i < tensor->count; i++) values[i] = ((const int8_t *)data)[i];
    } else {
        for (size_t i = 0; i < tensor->count; i++) values[i] = ((const uint8_t *)data)[i];
    }
    return values;
}

double *tensor_load_bias(const TfLiteContext *context, const Tensor *tensor) {
    const char *data = context->tensors[tensor->index].data;
    double *values = allocate(tensor->count, sizeof *values);
    for (size_t i = 0; i < tensor->count; i++) {
        // A constant lies inside the model file, where it need not be aligned.
        union {
            float real;
            int32_t whole;
        } element;
        memcpy(&element, data + i * sizeof element, sizeof element);
        values[i] = tensor->type == FLOAT32 ? (double)element.real : (double)element.whole;
    }
    return values;
}

void tensor_store(TfLiteContext *context, const Tensor *tensor, const float *values) {
    uint8_t *data = context->tensors[tensor->index].data;
    if (tensor->type == FLOAT32) {
        memcpy(data, values, tensor->count * sizeof *values);
        return;
    }
    // The low byte is the right one for int8 and uint8 alike.
    for (size_t i = 0; i < tensor->count; i++) data[i] = (uint8_t)(int)values[i];
}
