// Faults in the padding of convolutions.
#include "faults.h"

void fault_pad_with_zero(Job *job) {
    for (int channel = 0; channel < job->op.window.input_channels; channel++) {
        job->padding[channel] = (float)-job->op.inputs[0].zero_point;
    }
}

static const float *fetch_without_far_padding(const Job *job, Tap tap) {
    const Window *window = &job->op.window;
    if (tap.y >= window->y.input) tap.y = window->y.input - 1;
    if (tap.x >= window->x.input) tap.x = window->x.input - 1;
    return dot_fetch(job, tap);
}

void fault_uneven_same_edge(Job *job) {
    const Axis *y = &job->op.window.y, *x = &job->op.window.x;
    bool fast_path = y->kernel == 3 && x->kernel == 3 && y->stride == 2 && x->stride == 2;
    bool uneven = y->pad_after != y->pad_before || x->pad_after != x->pad_before;
    if (fast_path && uneven) job->fetch = fetch_without_far_padding;
}

void fault_scratch_overrun(Job *job) {
    const Window *window = &job->op.window;
    if (window->y.stride != 2 || window->x.stride != 2 || window->input_channels % 16 != 0) return;
    for (int channel = 0; channel < window->input_channels; channel++) {
        job->operands[0][channel] = channel_weights(job, channel)[window->terms - 1];
    }
}

void fault_even_kernel_padding(Job *job) {
    Axis *y = &job->op.window.y;
    if (y->kernel % 2 == 0 && y->stride == 1) y->pad_before = y->pad_after;
}

static void pad_as_if_undilated(Axis *axis) {
    if (axis->stride == 1 && axis->pad_after > 0) axis->pad_before = (axis->kernel - 1) / 2;
}

void fault_dilated_padding(Job *job) {
    pad_as_if_undilated(&job->op.window.y);
    pad_as_if_undilated(&job->op.window.x);
}
