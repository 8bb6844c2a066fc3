// The sums of convolutions, depthwise convolutions and fully connected layers.
#include "allocate.h"
#include "job.h"

enum {
    // At -O2, GCC vectorizes only a loop whose length it knows to be a multiple of the vector's.
    VECTOR = 8,
    // So many products fit an int32, even of operands that a fault has doubled.
    CHUNK = 4096,
};

// Rows of integer operands end in zeros, up to a whole number of vectors.
static int padded_terms(const Job *job) {
    return (job->op.window.terms + VECTOR - 1) / VECTOR * VECTOR;
}

// LiteRT stores depthwise weights as [term][channel].
static void transpose_weights(Job *job) {
    float *stored = job->operands[1];
    job->operands[1] = allocate(job->op.inputs[1].count, sizeof(float));
    for (int channel = 0; channel < job->channels; channel++) {
        for (int term = 0; term < job->op.window.terms; term++) {
            channel_weights(job, channel)[term] = stored[(size_t)term * job->channels + channel];
        }
    }
    free(stored);
}

void dot_set_up(Job *job) {
    const Op *op = &job->op;
    job->channels = op->window.output_channels;
    job->padding = allocate(op->window.input_channels, sizeof *job->padding);
    job->fetch = dot_fetch;
    job->sum_integers = dot_sum_integers;
    if (!op->has_bias) job->bias = allocate(job->channels, sizeof *job->bias);
    if (op->kind == DEPTHWISE) transpose_weights(job);
    if (op->type == FLOAT32) return;

    const Tensor *weights = &op->inputs[1];
    job->multipliers = allocate(job->channels, sizeof *job->multipliers);
    for (int channel = 0; channel < job->channels; channel++) {
        double weight_scale = weights->scales[weights->scale_count > 1 ? channel : 0];
        job->multipliers[channel] = op->inputs[0].scales[0] * weight_scale / op->output.scales[0];
    }
}

const float *dot_fetch(const Job *job, Tap tap) {
    const Window *window = &job->op.window;
    if (tap.y < 0 || tap.y >= window->y.input) return job->padding;
    if (tap.x < 0 || tap.x >= window->x.input) return job->padding;
    size_t pixel = ((size_t)tap.image * window->y.input + tap.y) * window->x.input + tap.x;
    return job->operands[0] + pixel * window->input_channels;
}

int64_t dot_sum_integers(const Job *job, const int16_t *inputs, const int16_t *weights) {
    int64_t total = 0;
    for (int left = padded_terms(job); left > 0; left -= CHUNK) {
        int length = (left < CHUNK ? left : CHUNK) & -VECTOR;
        int32_t sum = 0;
        for (int i = 0; i < length; i++) sum += inputs[i] * weights[i];
        total += sum;
        inputs += length;
        weights += length;
    }
    return total;
}

// Copies the inputs under the kernel at one output pixel into a padded row for each group.
static void gather(const Job *job, size_t pixel, float *patch) {
    const Window *window = &job->op.window;
    const Axis *y = &window->y, *x = &window->x;
    int output_x = (int)(pixel % x->output);
    int output_y = (int)(pixel / x->output % y->output);
    Tap tap = {.image = (int)(pixel / x->output / y->output), .output_x = output_x};
    size_t depth = (size_t)(window->input_channels / window->groups);
    size_t row = (size_t)padded_terms(job);

    for (int kernel_y = 0; kernel_y < y->kernel; kernel_y++) {
        tap.y = output_y * y->stride + kernel_y * y->dilation - y->pad_before;
        for (int kernel_x = 0; kernel_x < x->kernel; kernel_x++) {
            tap.x = output_x * x->stride + kernel_x * x->dilation - x->pad_before;
            const float *source = job->fetch(job, tap);
            if (depth == 1) {
                for (int group = 0; group < window->groups; group++) {
                    patch[group * row] = source[group];
                }
            } else {
                for (int group = 0; group < window->groups; group++) {
                    memcpy(patch + group * row, source + group * depth, depth * sizeof *patch);
                }
            }
            patch += depth;
        }
    }
}

static void to_int16(const float *values, size_t count, int16_t *integers) {
    size_t vectorized = count & -(size_t)VECTOR;
    for (size_t i = 0; i < vectorized; i++) integers[i] = (int16_t)values[i];
    for (size_t i = vectorized; i < count; i++) integers[i] = (int16_t)values[i];
}

static void accumulate_integers(Job *job, float *patch) {
    const Window *window = &job->op.window;
    size_t row = (size_t)padded_terms(job);
    int group_channels = job->channels / window->groups;
    int16_t *inputs = allocate(window->groups * row, sizeof *inputs);
    int16_t *weights = allocate(job->channels * row, sizeof *weights);
    for (int channel = 0; channel < job->channels; channel++) {
        to_int16(channel_weights(job, channel), window->terms, weights + channel * row);
    }

    for (size_t pixel = 0; pixel < job->op.output.count / job->channels; pixel++) {
        double *sums = job->sums + pixel * job->channels;
        gather(job, pixel, patch);
        to_int16(patch, window->groups * row, inputs);
        for (int channel = 0; channel < job->channels; channel++) {
            const int16_t *group = inputs + channel / group_channels * row;
            int64_t sum = job->sum_integers(job, group, weights + channel * row);
            sums[channel] = (double)sum + job->bias[channel];
        }
    }
    free(inputs);
    free(weights);
}

static void accumulate_floats(Job *job, float *patch) {
    const Window *window = &job->op.window;
    const Precision *precision = &job->precision;
    size_t row = (size_t)padded_terms(job);
    int group_channels = job->channels / window->groups;
    narrow_all(job->operands[0], job->op.inputs[0].count, precision->factor);
    narrow_all(job->operands[1], job->op.inputs[1].count, precision->factor);
    for (int channel = 0; channel < job->channels; channel++) {
        job->bias[channel] = narrow((float)job->bias[channel], precision->addend);
    }

    for (size_t pixel = 0; pixel < job->op.output.count / job->channels; pixel++) {
        double *sums = job->sums + pixel * job->channels;
        gather(job, pixel, patch);
        for (int channel = 0; channel < job->channels; channel++) {
            const float *group = patch + channel / group_channels * row;
            float sum = sum_float_products(group, channel_weights(job, channel), window->terms,
                                           precision, job->order);
            sums[channel] = narrow(sum + (float)job->bias[channel], precision->accumulator);
        }
    }
}

void dot_accumulate(Job *job) {
    float *patch = allocate((size_t)job->op.window.groups * padded_terms(job), sizeof *patch);
    if (job->op.type == FLOAT32) {
        accumulate_floats(job, patch);
    } else {
        accumulate_integers(job, patch);
    }
    free(patch);
}
