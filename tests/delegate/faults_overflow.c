// Faults where a number outgrows the register or the field that holds it.
#include <math.h>

#include "faults.h"

// Such a kernel moves int8 inputs into uint8 and corrects for that later, so the correction is
// right and only what saturation takes from each pair is lost.
static int64_t sum_saturating_pairs(const Job *job, const int16_t *inputs, const int16_t *weights) {
    int to_unsigned = job->op.inputs[0].zero_point + 128;
    int64_t sum = dot_sum_integers(job, inputs, weights);
    for (int i = 0; i + 1 < job->op.window.terms; i += 2) {
        int pair =
            (inputs[i] + to_unsigned) * weights[i] + (inputs[i + 1] + to_unsigned) * weights[i + 1];
        if (pair > INT16_MAX) sum -= pair - INT16_MAX;
        if (pair < INT16_MIN) sum -= pair - INT16_MIN;
    }
    return sum;
}

void fault_pair_saturation(Job *job) {
    job->sum_integers = sum_saturating_pairs;
}

void fault_bias_20_bits(Job *job) {
    for (int channel = 0; channel < job->channels; channel++) {
        job->bias[channel] -= 0x1p20 * floor(job->bias[channel] / 0x1p20 + 0.5);
    }
}

void fault_shift_field(Job *job) {
    for (int channel = 0; channel < job->channels; channel++) {
        int exponent;
        double mantissa = frexp(job->multipliers[channel], &exponent);
        if (exponent < -20) job->multipliers[channel] = ldexp(mantissa, -20);
    }
}

void fault_stride_field(Job *job) {
    Axis *x = &job->op.window.x;
    if (x->kernel * x->stride > 63) x->stride /= 2;
}

void fault_term_counter(Job *job) {
    for (int channel = 0; channel < job->channels; channel++) {
        float *weights = channel_weights(job, channel);
        for (int term = 4096; term < job->op.window.terms; term++) weights[term] = 0;
    }
}

void fault_accumulator_24_bits(Job *job) {
    for (size_t i = 0; i < job->op.output.count; i++) {
        job->sums[i] = clamp(job->sums[i], -0x1p23, 0x1p23 - 1);
    }
}

void fault_requantize_flips_sign(Job *job) {
    for (size_t i = 0; i < job->op.output.count; i++) {
        double steps = job->sums[i] * job->multipliers[i % job->channels];
        if (fabs(steps) > INT16_MAX) job->sums[i] = -job->sums[i];
    }
}

void fault_add_top_wraps(Job *job) {
    if (job->high != INT8_MAX) return;
    for (size_t i = 0; i < job->op.output.count; i++) {
        double level = round(job->sums[i] * job->multipliers[0]) + job->op.output.zero_point;
        if (level == INT8_MAX + 1) job->results[i] = INT8_MIN;
    }
}
