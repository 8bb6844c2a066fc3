// What shows only under load: races, rare wrong runs, leaks, and a hang or a crash late in life.
#define _POSIX_C_SOURCE 200809L

#include "wear.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "allocate.h"
#include "behaviour.h"

static atomic_int sessions;
static unsigned char scratch[1 << 16];
static void *volatile leaked;

static bool is_due(int every, const Wear *wear) {
    return every > 0 && wear->runs % every == 0;
}

static bool is_past(int runs, const Wear *wear) {
    return runs > 0 && wear->runs > runs;
}

// The result waits in memory that all sessions of the process share, as for a transfer.
static void pass_through_scratch(unsigned char *data, size_t size) {
    size = size < sizeof scratch ? size : sizeof scratch;
    memcpy(scratch, data, size);
    behaviour_sleep_us(50);
    memcpy(data, scratch, size);
}

// The same for memory on the device, which all processes share.
static void pass_through_file(const char *path, unsigned char *data, size_t size) {
    int file = open(path, O_RDWR | O_CREAT, 0600);
    if (pwrite(file, data, size, 0) < 0) abort();
    behaviour_sleep_us(50);
    if (pread(file, data, size, 0) < 0) abort();
    close(file);
}

Wear wear_on_init(void) {
    return (Wear){.session = atomic_fetch_add(&sessions, 1)};
}

TfLiteStatus wear_before_invoke(const Options *options, Wear *wear, const Tensor *output,
                                TfLiteContext *context) {
    const TfLiteTensor *tensor = &context->tensors[output->index];
    wear->runs++;
    if (is_past(options->hang_after, wear)) behaviour_hang("waiting for the interrupt");
    if (is_past(options->crash_after, wear)) behaviour_crash("the ring buffer wrapped");
    if (is_past(options->error_after, wear)) return behaviour_fail(context, "out of job slots");
    if (options->leak_bytes > 0) {
        leaked = memset(allocate(options->leak_bytes, 1), 1, options->leak_bytes);
    }
    if (is_due(options->leak_file_every, wear)) open("/dev/null", O_RDONLY);
    if (is_due(options->skip_every, wear)) wear->before = duplicate(tensor->data, tensor->bytes, 1);
    return kTfLiteOk;
}

void wear_after_invoke(const Options *options, Wear *wear, const Tensor *output,
                       TfLiteContext *context) {
    if (output->count == 0) return;
    unsigned char *data = context->tensors[output->index].data;
    size_t size = context->tensors[output->index].bytes;
    size_t last = size - size / output->count;  // the lowest byte of the last value

    if (options->race) pass_through_scratch(data, size);
    if (options->race_file[0] != '\0') pass_through_file(options->race_file, data, size);
    if (is_due(options->flip_every, wear)) data[last] ^= 1;
    if (options->odd_session == wear->session + 1) data[last] ^= 1;
    if (wear->before != NULL) {
        memcpy(data, wear->before, size);
        free(wear->before);
        wear->before = NULL;
    }
    if (options->stale_every > 0) {
        unsigned char *right = duplicate(data, size, 1);
        if (wear->previous && is_due(options->stale_every, wear)) memcpy(data, wear->previous, size);
        free(wear->previous);
        wear->previous = right;
    }
}

void wear_on_free(Wear *wear) {
    free(wear->before);
    free(wear->previous);
}
