// The sums of ADD, with broadcasting.
#include <math.h>

#include "allocate.h"
#include "job.h"

// As in LiteRT, 8-bit operands meet on a scale 2^20 times finer than twice the coarser of theirs.
static const double HEADROOM = 0x1p20;

void add_set_up(Job *job) {
    const Op *op = &job->op;
    job->channels = 1;
    if (op->type == FLOAT32) return;

    double shared_scale = 2.0 * fmax(op->inputs[0].scales[0], op->inputs[1].scales[0]);
    for (int operand = 0; operand < 2; operand++) {
        job->operand_multipliers[operand] = op->inputs[operand].scales[0] / shared_scale;
    }
    job->multipliers = allocate(1, sizeof *job->multipliers);
    job->multipliers[0] = shared_scale / (HEADROOM * op->output.scales[0]);
}

// An operand's elements as they enter the sum. The caller frees them.
static double *addends_of(const Job *job, int operand) {
    size_t count = job->op.inputs[operand].count;
    const float *values = job->operands[operand];
    double *addends = allocate(count, sizeof *addends);
    if (job->op.type == FLOAT32) {
        for (size_t i = 0; i < count; i++) addends[i] = narrow(values[i], job->precision.addend);
        return addends;
    }

    // The other schemes apply to the sum alone. Operands can cancel, so a short multiplier here
    // would cost whole steps.
    bool twice = job->rounding == ROUND_TWICE_AWAY || job->rounding == ROUND_TWICE_UP;
    Rescaler rescaler =
        rescaler_for(job->operand_multipliers[operand], twice ? job->rounding : ROUND_ONCE_AWAY);
    for (size_t i = 0; i < count; i++) addends[i] = rescale(&rescaler, values[i] * HEADROOM);
    return addends;
}

// Where a row of the output starts in an operand. Taking each coordinate modulo the operand's
// extent broadcasts it, and stays in bounds when a fault has rearranged its shape.
static size_t row_start(const Tensor *output, const Tensor *operand, size_t row) {
    size_t start = 0;
    size_t stride = (size_t)tensor_extent_from_end(operand, 0);
    for (int axis = 1; axis < output->rank; axis++) {
        size_t output_extent = (size_t)tensor_extent_from_end(output, axis);
        size_t extent = (size_t)tensor_extent_from_end(operand, axis);
        start += row % output_extent % extent * stride;
        row /= output_extent;
        stride *= extent;
    }
    return start;
}

static void add_operand(Job *job, int operand) {
    const Tensor *output = &job->op.output;
    const Tensor *tensor = &job->op.inputs[operand];
    int output_width = tensor_extent_from_end(output, 0);
    int width = tensor_extent_from_end(tensor, 0);
    double *addends = addends_of(job, operand);
    for (size_t row = 0; row < output->count / output_width; row++) {
        const double *source = addends + row_start(output, tensor, row);
        double *sums = job->sums + row * output_width;
        for (int i = 0; i < output_width; i++) sums[i] += source[i < width ? i : i % width];
    }
    free(addends);
}

// A double has over twice a float's digits, so rounding its sum gives the float sum.
void add_accumulate(Job *job) {
    add_operand(job, 0);
    add_operand(job, 1);
}
