// The entry points of a LiteRT external delegate that stands in for an NPU's driver in the tests.
//
//     cc -std=c11 -O2 -Wall -Wextra -Werror -shared -fPIC tests/delegate/*.c -lm
#include "allocate.h"
#include "behaviour.h"
#include "partition.h"

static bool takes(const Options *options, TfLiteContext *context, int node_index) {
    Op op;
    return op_read(context, node_index, &op) && (options->taken_ops & op.kind) &&
           !behaviour_refuses(options, &op);
}

static TfLiteStatus take_nodes(TfLiteContext *context, TfLiteDelegate *delegate) {
    const Options *options = delegate->data;
    behaviour_on_graph(options);

    TfLiteIntArray *plan;
    if (context->GetExecutionPlan(context, &plan) != kTfLiteOk) return kTfLiteError;
    TfLiteIntArray *taken = allocate(1, sizeof *taken + plan->size * sizeof(int));
    for (int i = 0; i < plan->size; i++) {
        if (takes(options, context, plan->data[i])) taken->data[taken->size++] = plan->data[i];
    }
    TfLiteStatus status =
        context->ReplaceNodeSubsetsWithDelegateKernels(context, PARTITION_KERNEL, taken, delegate);
    free(taken);
    return status;
}

static TfLiteDelegate *fail_to_create(void (*report_error)(const char *), const char *message) {
    if (report_error != NULL) report_error(message);
    return NULL;
}

TfLiteDelegate *tflite_plugin_create_delegate(const char *const *keys, const char *const *values,
                                              size_t count, void (*report_error)(const char *)) {
    Options options;
    char error[4096];
    if (!options_parse(&options, keys, values, count, error, sizeof error)) {
        return fail_to_create(report_error, error);
    }
    if (!behaviour_on_create(&options)) {
        return fail_to_create(report_error, "test delegate: cannot open the device");
    }

    TfLiteDelegate *delegate = allocate(1, sizeof *delegate);
    delegate->data = duplicate(&options, 1, sizeof options);
    delegate->Prepare = take_nodes;
    // Without this, LiteRT first prepares every node for the CPU, whose kernels reject a
    // convolution that has no bias. With it, nodes are taken on the shapes that the model declares.
    delegate->flags = kTfLiteDelegateFlagsAllowDynamicTensors;
    return delegate;
}

void tflite_plugin_destroy_delegate(TfLiteDelegate *delegate) {
    if (delegate == NULL) return;
    free(delegate->data);
    free(delegate);
}

// Lets tests enumerate the faults. NULL past the end.
const char *npuvet_test_fault_name(int index) {
    return index >= 0 && index < FAULT_COUNT ? FAULT_NAMES[index] : NULL;
}
