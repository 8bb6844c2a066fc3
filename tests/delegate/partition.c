// The kernel that LiteRT runs in place of each group of nodes that the delegate takes.
#include "partition.h"

#include "allocate.h"
#include "behaviour.h"
#include "wear.h"

typedef struct {
    Op op;
    bool exported;  // something outside the partition reads the output
    float *results;  // of the last run; the only memory of an output that is not exported
} Step;

typedef struct {
    Options options;  // a copy, since Python may destroy the delegate before the interpreter
    Behaviour behaviour;
    Wear wear;
    Step *steps;
    int step_count;
} Partition;

static bool contains(const TfLiteIntArray *array, int value) {
    for (int i = 0; i < array->size; i++) {
        if (array->data[i] == value) return true;
    }
    return false;
}

static void *partition_init(TfLiteContext *context, const char *buffer, size_t length) {
    (void)length;
    const TfLiteDelegateParams *params = (const TfLiteDelegateParams *)buffer;
    Partition *partition = allocate(1, sizeof *partition);
    partition->options = *(const Options *)params->delegate->data;
    partition->step_count = params->nodes_to_replace->size;
    partition->steps = allocate(partition->step_count, sizeof *partition->steps);

    const Tensor *first_output = NULL;
    for (int i = 0; i < partition->step_count; i++) {
        Step *step = &partition->steps[i];
        // This cannot fail: the node was read once already, when it was taken.
        op_read(context, params->nodes_to_replace->data[i], &step->op);
        step->exported = contains(params->output_tensors, step->op.output.index);
        if (step->exported && first_output == NULL) first_output = &step->op.output;
    }
    if (first_output != NULL) {
        partition->behaviour = behaviour_on_init(&partition->options, first_output);
    }
    partition->wear = wear_on_init();
    return partition;
}

static void partition_free(TfLiteContext *context, void *user_data) {
    (void)context;
    Partition *partition = user_data;
    behaviour_on_free(&partition->options, &partition->behaviour);
    wear_on_free(&partition->wear);
    for (int i = 0; i < partition->step_count; i++) free(partition->steps[i].results);
    free(partition->steps);
    free(partition);
}

static TfLiteStatus partition_prepare(TfLiteContext *context, TfLiteNode *node) {
    const Partition *partition = node->user_data;
    for (int i = 0; i < partition->step_count; i++) {
        const Op *op = &partition->steps[i].op;
        if (tensor_was_resized(context, &op->inputs[0]) ||
            tensor_was_resized(context, &op->inputs[1]) ||
            (op->has_bias && tensor_was_resized(context, &op->bias))) {
            context->ReportError(context, "test delegate: a shape is not what the model declares");
            return kTfLiteError;
        }
    }
    return behaviour_on_prepare(&partition->options, &partition->behaviour, context);
}

// The results of the step that makes a tensor, or NULL if it comes from outside.
static const float *inner_values(const Partition *partition, const Tensor *tensor) {
    for (int i = 0; i < partition->step_count; i++) {
        const Step *step = &partition->steps[i];
        if (step->op.output.index == tensor->index) return step->results;
    }
    return NULL;
}

static float *load_operand(const Partition *partition, const TfLiteContext *context,
                           const Tensor *tensor) {
    const float *inner = inner_values(partition, tensor);
    return inner ? duplicate(inner, tensor->count, sizeof *inner) : tensor_load(context, tensor);
}

static double *load_bias(const Partition *partition, const TfLiteContext *context,
                         const Tensor *tensor) {
    const float *inner = inner_values(partition, tensor);
    if (inner == NULL) return tensor_load_bias(context, tensor);
    double *bias = allocate(tensor->count, sizeof *bias);
    for (size_t i = 0; i < tensor->count; i++) bias[i] = inner[i];
    return bias;
}

// A tensor can skip its rounding only if nothing but ADDs of this partition will see it.
static bool feeds_only_adds(const Partition *partition, const Step *producer) {
    int index = producer->op.output.index;
    for (int i = 0; i < partition->step_count; i++) {
        const Op *op = &partition->steps[i].op;
        bool reads = op->inputs[0].index == index || op->inputs[1].index == index;
        if (reads && op->kind != ADD) return false;
    }
    return !producer->exported;
}

static float *load_twin_weights(const Partition *partition, const TfLiteContext *context,
                                const Step *step) {
    const Tensor *own = &step->op.inputs[1];
    for (const Step *other = partition->steps; other != step; other++) {
        const Tensor *weights = &other->op.inputs[1];
        if (other->op.kind == step->op.kind && weights->constant && weights->count == own->count &&
            weights->shape[0] == own->shape[0]) {
            return tensor_load(context, weights);
        }
    }
    return NULL;
}

static void run_step(const Partition *partition, TfLiteContext *context, Step *step) {
    const Op *op = &step->op;
    float *twin_weights = load_twin_weights(partition, context, step);
    Job job = {
        .op = *op,
        .previous = step->results,
        .inner = {inner_values(partition, &op->inputs[0]) != NULL,
                  inner_values(partition, &op->inputs[1]) != NULL},
        .twin_weights = twin_weights,
        .rounding = partition->options.rounding,
        .operands = {load_operand(partition, context, &op->inputs[0]),
                     load_operand(partition, context, &op->inputs[1])},
        .bias = op->has_bias ? load_bias(partition, context, &op->bias) : NULL,
    };
    if (job.rounding == ROUND_FUSED && feeds_only_adds(partition, step)) job.rounding = ROUND_NEVER;
    job_run(&job, &partition->options);

    free(twin_weights);
    free(step->results);
    step->results = job.results;
    if (step->exported && !job.skip_store) tensor_store(context, &op->output, job.results);
}

static TfLiteStatus partition_invoke(TfLiteContext *context, TfLiteNode *node) {
    Partition *partition = node->user_data;
    Options *options = &partition->options;
    const Tensor *output = &partition->behaviour.output;
    if (behaviour_before_invoke(options, &partition->behaviour, context) != kTfLiteOk ||
        wear_before_invoke(options, &partition->wear, output, context) != kTfLiteOk) {
        return kTfLiteError;
    }
    if (options->any_order) options->order = (Order)(partition->wear.runs % 7 % 3);
    for (int i = 0; i < partition->step_count; i++) {
        run_step(partition, context, &partition->steps[i]);
    }
    behaviour_after_invoke(&partition->behaviour, context);
    wear_after_invoke(options, &partition->wear, output, context);
    return kTfLiteOk;
}

const TfLiteRegistration PARTITION_KERNEL = {
    .init = partition_init,
    .free = partition_free,
    .prepare = partition_prepare,
    .invoke = partition_invoke,
    .builtin_code = kTfLiteBuiltinDelegate,
    .custom_name = "NpuvetTestDelegate",
    .version = 1,
};
