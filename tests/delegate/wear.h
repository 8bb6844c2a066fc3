// What shows only under load: races, rare wrong runs, leaks, and a hang or a crash late in life.
#ifndef WEAR_H
#define WEAR_H

#include "options.h"

// One partition's history.
typedef struct {
    int session;  // how many partitions the process had made before it
    int runs;
    unsigned char *before, *previous;  // the output as this run found it, and as the last left it
} Wear;

Wear wear_on_init(void);
TfLiteStatus wear_before_invoke(const Options *, Wear *, const Tensor *output, TfLiteContext *);
void wear_after_invoke(const Options *, Wear *, const Tensor *output, TfLiteContext *);
void wear_on_free(Wear *wear);

#endif
