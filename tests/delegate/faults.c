// Hands a job to the enabled faults that concern it.
#include "faults.h"

#define FAULT_NAME(name, ...) #name,
const char *const FAULT_NAMES[FAULT_COUNT + 1] = {FAULTS(FAULT_NAME) NULL};

typedef struct {
    void (*apply)(Job *);
    Stage stage;
    unsigned ops, types;
} Hook;

#define FAULT_HOOK(name, stage, ops, types, description) {fault_##name, stage, ops, types},
static const Hook HOOKS[FAULT_COUNT] = {FAULTS(FAULT_HOOK)};

void faults_apply(const bool enabled[FAULT_COUNT], Stage stage, Job *job) {
    for (int i = 0; i < FAULT_COUNT; i++) {
        const Hook *hook = &HOOKS[i];
        bool concerned = (hook->ops & job->op.kind) && (hook->types & job->op.type);
        if (enabled[i] && hook->stage == stage && concerned) hook->apply(job);
    }
}
