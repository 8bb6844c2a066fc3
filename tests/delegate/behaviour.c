// What a driver does besides arithmetic: it crashes, hangs, fails, dawdles and prints.
#define _POSIX_C_SOURCE 200809L

#include "behaviour.h"

#include <errno.h>
#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static atomic_int graphs_prepared;
static atomic_int flaky_partitions;

static bool picks(int last_dimension, const Tensor *output) {
    return output->rank > 0 && output->shape[output->rank - 1] == last_dimension;
}

static bool is_dead(const Options *options) {
    return options->dead_file[0] != '\0' && access(options->dead_file, F_OK) == 0;
}

_Noreturn void behaviour_crash(const char *last_words) {
    fprintf(stderr, "[driver] %s\n", last_words);
    // A store through NULL would be undefined, and the compiler may drop it.
    raise(SIGSEGV);
    abort();
}

_Noreturn void behaviour_hang(const char *last_words) {
    fprintf(stderr, "[driver] %s\n", last_words);
    while (true) pause();
}

TfLiteStatus behaviour_fail(TfLiteContext *context, const char *message) {
    context->ReportError(context, "test delegate: %s", message);
    return kTfLiteError;
}

void behaviour_sleep_us(long microseconds) {
    struct timespec left = {microseconds / 1000000, microseconds % 1000000 * 1000};
    while (nanosleep(&left, &left) != 0 && errno == EINTR) continue;
}

// These lines would confuse a runner that took a driver's output for its own.
static void chatter(const Options *options) {
    if (!options->chatter) return;
    puts("[driver] ready.");
    puts("[ RUN      ] driver");
    puts("[       OK ] driver");
    puts("[  FAILED  ] driver");
    fflush(stdout);
}

bool behaviour_on_create(const Options *options) {
    chatter(options);
    return !(options->death == DEAD_CREATE && is_dead(options));
}

void behaviour_on_graph(const Options *options) {
    int ordinal = atomic_fetch_add(&graphs_prepared, 1) + 1;
    if (ordinal != options->die_after) return;
    FILE *file = fopen(options->dead_file, "w");
    if (file == NULL) {
        perror("test delegate: cannot create dead_file");
        return;
    }
    fclose(file);
}

int behaviour_graphs_prepared(void) {
    return atomic_load(&graphs_prepared);
}

bool behaviour_refuses(const Options *options, const Op *op) {
    return picks(options->refuse_at, &op->output);
}

// Flakes are counted here because LiteRT may prepare a partition more than once.
Behaviour behaviour_on_init(const Options *options, const Tensor *output) {
    bool flakes =
        picks(options->flake_at, output) && atomic_fetch_add(&flaky_partitions, 1) % 2 == 0;
    return (Behaviour){.output = *output, .wrong = flakes || picks(options->wrong_at, output)};
}

TfLiteStatus behaviour_on_prepare(const Options *options, const Behaviour *behaviour,
                                  TfLiteContext *context) {
    const Tensor *output = &behaviour->output;
    chatter(options);
    if (picks(options->abort_at, output)) {
        // Left unflushed on purpose: the line is lost unless the runner has unbuffered stdout.
        printf("[driver] assertion failed while compiling the graph\n");
        abort();
    }
    if (picks(options->hang_load_at, output)) behaviour_hang("compiling the graph");
    if (picks(options->prepare_error_at, output)) {
        return behaviour_fail(context, "cannot compile the graph");
    }
    return kTfLiteOk;
}

TfLiteStatus behaviour_before_invoke(const Options *options, const Behaviour *behaviour,
                                     TfLiteContext *context) {
    const Tensor *output = &behaviour->output;
    chatter(options);
    if (options->delay_ms > 0) behaviour_sleep_us(options->delay_ms * 1000L);
    if (is_dead(options)) {
        if (options->death == DEAD_HANG) behaviour_hang("the device does not answer");
        if (options->death == DEAD_CRASH) behaviour_crash("the device is gone");
        if (options->death == DEAD_ERROR) return behaviour_fail(context, "the device is dead");
    }
    if (picks(options->crash_at, output)) behaviour_crash("bad address in the command stream");
    if (picks(options->hang_at, output)) behaviour_hang("waiting for the interrupt");
    if (picks(options->error_at, output)) {
        return behaviour_fail(context, "the device rejected the job");
    }
    return kTfLiteOk;
}

void behaviour_after_invoke(const Behaviour *behaviour, TfLiteContext *context) {
    if (!behaviour->wrong) return;
    void *data = context->tensors[behaviour->output.index].data;
    if (behaviour->output.type != FLOAT32) {
        *(uint8_t *)data ^= 0x80;  // 128 steps, whatever the value
        return;
    }
    // An error far above the largest result is outside any allowance.
    float *values = data;
    float largest = 1;
    for (size_t i = 0; i < behaviour->output.count; i++) largest = fmaxf(largest, fabsf(values[i]));
    values[0] = isfinite(values[0]) ? values[0] + 1000 * largest : 0;
}

void behaviour_on_free(const Options *options, const Behaviour *behaviour) {
    if (picks(options->crash_free_at, &behaviour->output)) behaviour_crash("buffer released twice");
}
