// Faults that take elements from, or put them in, the wrong place.
#include "allocate.h"
#include "faults.h"

static void repeat_start(float *values, size_t count, size_t period) {
    for (size_t i = period; i < count; i++) values[i] = values[i - period];
}

void fault_add_rank_3_and_4(Job *job) {
    for (int operand = 0; operand < 2; operand++) {
        Tensor *tensor = &job->op.inputs[operand];
        if (tensor->rank == 3 && job->op.inputs[1 - operand].rank == 4) {
            tensor->shape[tensor->rank++] = 1;
        }
    }
}

void fault_add_rank_5(Job *job) {
    if (!is_broadcast(&job->op)) return;
    for (int operand = 0; operand < 2; operand++) {
        Tensor *tensor = &job->op.inputs[operand];
        for (int axis = 0; axis < tensor->rank - 4; axis++) tensor->shape[axis] = 1;
    }
}

void fault_constant_first_value(Job *job) {
    for (int operand = 0; operand < 2; operand++) {
        const Tensor *tensor = &job->op.inputs[operand];
        if (tensor->constant && tensor->rank < job->op.output.rank) {
            repeat_start(job->operands[operand], tensor->count, 1);
        }
    }
}

void fault_strides_swapped(Job *job) {
    Window *window = &job->op.window;
    int stride_y = window->y.stride;
    window->y.stride = window->x.stride;
    window->x.stride = stride_y;
}

void fault_kernel_transposed(Job *job) {
    const Window *window = &job->op.window;
    int height = window->y.kernel, width = window->x.kernel;
    if (height <= width) return;
    size_t depth = (size_t)(window->input_channels / window->groups);
    for (int channel = 0; channel < job->channels; channel++) {
        float *weights = channel_weights(job, channel);
        float *stored = duplicate(weights, window->terms, sizeof *stored);
        for (int tap = 0; tap < height * width; tap++) {
            int misread = tap % width * height + tap / width;
            memcpy(weights + tap * depth, stored + misread * depth, depth * sizeof *stored);
        }
        free(stored);
    }
}

void fault_depth_multiplier_order(Job *job) {
    int inputs = job->op.window.input_channels;
    int multiples = job->channels / inputs;
    if (multiples <= 2) return;
    double *sums = duplicate(job->sums, job->op.output.count, sizeof *sums);
    for (size_t row = 0; row < job->op.output.count; row += job->channels) {
        for (int channel = 0; channel < job->channels; channel++) {
            int misplaced = channel % multiples * inputs + channel / multiples;
            job->sums[row + misplaced] = sums[row + channel];
        }
    }
    free(sums);
}

void fault_dense_rank_3(Job *job) {
    const Tensor *input = &job->op.inputs[0];
    if (job->op.output.rank < 3) return;
    repeat_start(job->operands[0], input->count, input->count / job->op.output.shape[0]);
}

void fault_batch_slot_0(Job *job) {
    size_t count = job->op.output.count;
    repeat_start(job->results, count, count / job->op.window.batch);
}
