// Faults in the limits that a fused activation puts on the results.
#include <math.h>

#include "faults.h"

void fault_relu_n1_as_relu(Job *job) {
    // A float tensor's zero point is 0.
    if (job->op.activation == kTfLiteActReluN1To1) job->low = job->op.output.zero_point;
}

void fault_relu6_unbounded(Job *job) {
    bool strided = job->op.window.y.stride > 1 || job->op.window.x.stride > 1;
    if (job->op.activation == kTfLiteActRelu6 && strided) job->high = INFINITY;
}

void fault_relu_ignores_zero_point(Job *job) {
    if (job->op.activation == kTfLiteActRelu) job->low = 0;
}

void fault_narrow_output_range(Job *job) {
    job->low = fmax(job->low, -127);
}
