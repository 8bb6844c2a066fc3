// Takes a job through the stages that all ops share, and lets the faults in between them.
#include "job.h"

#include <math.h>

#include "allocate.h"
#include "options.h"

static void remove_zero_points(Job *job) {
    for (int operand = 0; operand < 2; operand++) {
        const Tensor *tensor = &job->op.inputs[operand];
        float *values = job->operands[operand];
        float zero_point = (float)tensor->zero_point;
        if (zero_point == 0) continue;
        for (size_t i = 0; i < tensor->count; i++) values[i] -= zero_point;
    }
}

static double quantize_limit(const Tensor *output, float limit) {
    // LiteRT divides in float, which decides a limit that falls near a tie.
    double level = output->zero_point + (double)roundf(limit / output->scales[0]);
    return clamp(level, type_minimum(output->type), type_maximum(output->type));
}

static void set_limits(Job *job) {
    static const struct {
        float low, high;
    } LIMITS[] = {
        [kTfLiteActNone] = {-INFINITY, INFINITY},
        [kTfLiteActRelu] = {0, INFINITY},
        [kTfLiteActReluN1To1] = {-1, 1},
        [kTfLiteActRelu6] = {0, 6},
    };
    float low = LIMITS[job->op.activation].low;
    float high = LIMITS[job->op.activation].high;
    job->low = job->op.type == FLOAT32 ? low : quantize_limit(&job->op.output, low);
    job->high = job->op.type == FLOAT32 ? high : quantize_limit(&job->op.output, high);
}

static void finish_floats(Job *job) {
    for (size_t i = 0; i < job->op.output.count; i++) {
        job->results[i] = (float)clamp(job->sums[i], job->low, job->high);
    }
    narrow_all(job->results, job->op.output.count, job->precision.result);
}

static void finish_integers(Job *job) {
    Rescaler *rescalers = allocate(job->channels, sizeof *rescalers);
    for (int channel = 0; channel < job->channels; channel++) {
        rescalers[channel] = rescaler_for(job->multipliers[channel], job->rounding);
    }
    for (size_t row = 0; row < job->op.output.count; row += job->channels) {
        for (int channel = 0; channel < job->channels; channel++) {
            double steps = rescale(&rescalers[channel], job->sums[row + channel]);
            double level = steps + job->op.output.zero_point;
            job->results[row + channel] = (float)clamp(level, job->low, job->high);
        }
    }
    free(rescalers);
}

void job_run(Job *job, const Options *options) {
    job->precision = precision_of(options->format);
    job->order = options->order;
    job->sums = allocate(job->op.output.count, sizeof *job->sums);
    job->results = allocate(job->op.output.count, sizeof *job->results);
    remove_zero_points(job);
    set_limits(job);
    if (job->op.kind == ADD) {
        add_set_up(job);
    } else {
        dot_set_up(job);
    }
    faults_apply(options->faults, ON_SETUP, job);

    if (job->op.kind == ADD) {
        add_accumulate(job);
    } else {
        dot_accumulate(job);
    }
    faults_apply(options->faults, ON_SUMS, job);

    if (job->op.type == FLOAT32) {
        finish_floats(job);
    } else {
        finish_integers(job);
    }
    faults_apply(options->faults, ON_RESULTS, job);

    free(job->operands[0]);
    free(job->operands[1]);
    free(job->bias);
    free(job->padding);
    free(job->multipliers);
    free(job->sums);
}
