// Faults where float arithmetic is narrower than the device claims.
#include <math.h>

#include "faults.h"

void fault_fp16_overflow(Job *job) {
    for (size_t i = 0; i < job->op.output.count; i++) {
        if (fabs(job->sums[i]) > 65504) job->sums[i] = copysign(INFINITY, job->sums[i]);
    }
}

void fault_fp16_long_sums(Job *job) {
    if (job->op.window.terms >= 256) job->precision.accumulator = FORMAT_FP16;
}

void fault_dense_bf16_weights(Job *job) {
    size_t count = job->op.inputs[1].count;
    if (count >= 4096) narrow_all(job->operands[1], count, FORMAT_BF16);
}

void fault_pointwise_tf32(Job *job) {
    const Window *window = &job->op.window;
    if (is_pointwise(window) && window->input_channels % 8 == 0) {
        job->precision.factor = FORMAT_TF32;
    }
}

void fault_add_fp16_constant(Job *job) {
    for (int operand = 0; operand < 2; operand++) {
        const Tensor *tensor = &job->op.inputs[operand];
        if (tensor->constant) narrow_all(job->operands[operand], tensor->count, FORMAT_FP16);
    }
}
