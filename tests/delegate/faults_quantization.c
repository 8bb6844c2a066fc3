// Faults in rounding, multipliers and zero points.
#include <math.h>

#include "faults.h"

static void offset_operand(Job *job, int operand, int offset) {
    for (size_t i = 0; i < job->op.inputs[operand].count; i++) {
        job->operands[operand][i] += (float)offset;
    }
}

void fault_truncate(Job *job) {
    job->rounding = ROUND_TOWARD_ZERO;
}

void fault_add_truncate(Job *job) {
    fault_truncate(job);
}

void fault_multiplier_1_percent(Job *job) {
    for (int channel = 0; channel < job->channels; channel++) job->multipliers[channel] *= 1.01;
}

void fault_multiplier_8_bits(Job *job) {
    if (job->op.inputs[1].scale_count == 1) return;
    for (int channel = 0; channel < job->channels; channel++) {
        job->multipliers[channel] = round_mantissa(job->multipliers[channel], 8);
    }
}

void fault_multiplier_above_1(Job *job) {
    for (int channel = 0; channel < job->channels; channel++) {
        int exponent;
        double mantissa = frexp(job->multipliers[channel], &exponent);
        if (exponent > 0) job->multipliers[channel] = mantissa;
    }
}

void fault_dense_per_channel(Job *job) {
    for (int unit = 1; unit < job->channels; unit++) job->multipliers[unit] = job->multipliers[0];
}

void fault_weight_zero_point_128(Job *job) {
    if (job->op.window.terms >= 25) offset_operand(job, 1, job->op.inputs[1].zero_point - 128);
}

void fault_input_offset_wraps(Job *job) {
    // The offset should be +128 and comes out as -128.
    if (is_pointwise(&job->op.window) && job->op.inputs[0].zero_point == INT8_MIN) {
        offset_operand(job, 0, -256);
    }
}

void fault_no_bias_no_correction(Job *job) {
    if (!job->op.has_bias) offset_operand(job, 0, job->op.inputs[0].zero_point);
}

void fault_add_drops_zero_point(Job *job) {
    Op *op = &job->op;
    if (op->inputs[0].count == 1 || op->inputs[1].count == 1) op->output.zero_point = 0;
}

void fault_add_scale_ratio(Job *job) {
    // The coarser operand's multiplier is always 1/2.
    for (int operand = 0; operand < 2; operand++) {
        double *multiplier = &job->operand_multipliers[operand];
        if (*multiplier < 0.5 / 32) *multiplier = floor(*multiplier * 256) / 256;
    }
}
