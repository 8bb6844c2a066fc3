// Faults that depend on what the device did before, or that leave the output as it was.
#include <math.h>

#include "behaviour.h"
#include "faults.h"

static void keep_previous_from(Job *job, size_t first) {
    if (job->previous == NULL) return;
    for (size_t i = first; i < job->op.output.count; i++) job->results[i] = job->previous[i];
}

void fault_stale_output(Job *job) {
    keep_previous_from(job, 0);
}

void fault_stale_last_row(Job *job) {
    size_t count = job->op.output.count;
    size_t row = (size_t)job->op.window.x.output * job->channels;
    if (count > 1024) keep_previous_from(job, count - row);
}

void fault_unwritten_output(Job *job) {
    job->skip_store = true;
}

void fault_nan_after_compiles(Job *job) {
    if (behaviour_graphs_prepared() < 20) return;
    for (size_t i = 0; i < job->op.output.count; i++) job->results[i] = NAN;
}
