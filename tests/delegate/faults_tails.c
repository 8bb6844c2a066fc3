// Faults where a size does not fill a vector, an unrolled loop or a tile.
#include <string.h>

#include "faults.h"

enum { TILE_WIDTH = 64 };

static void drop_last_term(Job *job) {
    for (int channel = 0; channel < job->channels; channel++) {
        channel_weights(job, channel)[job->op.window.terms - 1] = 0;
    }
}

void fault_dense_unit_tail(Job *job) {
    int depth = job->op.window.terms;
    if (depth < 1024) return;
    for (int unit = job->channels / 8 * 8; unit < job->channels; unit++) {
        memset(channel_weights(job, unit), 0, depth * sizeof(float));
    }
}

void fault_dense_depth_tail(Job *job) {
    int depth = job->op.window.terms;
    if (depth > 64 && depth % 4 == 3) drop_last_term(job);
}

void fault_three_input_channels(Job *job) {
    const Window *window = &job->op.window;
    if (window->input_channels != 3) return;
    for (int channel = 0; channel < job->channels; channel++) {
        float *weights = channel_weights(job, channel);
        for (int term = 0; term < window->terms; term++) {
            int misread = term / 3 * 4 + term % 3;
            weights[term] = misread < window->terms ? weights[misread] : 0;
        }
    }
}

void fault_depthwise_one_channel(Job *job) {
    if (job->op.window.input_channels == 1) drop_last_term(job);
}

void fault_bias_tail(Job *job) {
    for (int channel = job->channels / 16 * 16; channel < job->channels; channel++) {
        job->bias[channel] = job->bias[channel % 16];
    }
}

static const float *fetch_without_halo(const Job *job, Tap tap) {
    bool left_of_tile = tap.output_x % TILE_WIDTH == 0 && tap.x < tap.output_x;
    return left_of_tile ? job->padding : dot_fetch(job, tap);
}

void fault_tile_seam(Job *job) {
    const Axis *x = &job->op.window.x;
    if (x->stride == 1 && x->output > TILE_WIDTH) job->fetch = fetch_without_halo;
}

void fault_pointwise_odd_pixel(Job *job) {
    size_t pixels = job->op.output.count / job->channels;
    if (!is_pointwise(&job->op.window) || job->channels % 8 != 0) return;
    if (pixels == 1 || pixels % 2 == 0) return;
    double *last = job->sums + (pixels - 1) * job->channels;
    memcpy(last, last - job->channels, job->channels * sizeof *last);
}

void fault_add_tail(Job *job) {
    size_t count = job->op.output.count;
    if (is_broadcast(&job->op) || count <= 16) return;
    for (size_t i = count / 4 * 4; i < count; i++) job->results[i] = 0;
}
