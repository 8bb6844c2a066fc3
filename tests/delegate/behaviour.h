// What a driver does besides arithmetic: it crashes, hangs, fails, dawdles and prints.
#ifndef BEHAVIOUR_H
#define BEHAVIOUR_H

#include "options.h"

// What decides how one partition behaves.
typedef struct {
    Tensor output;  // the first, if there are several
    bool wrong;
} Behaviour;

// One function for each event in a delegate's life, in the order of the events.
bool behaviour_on_create(const Options *options);  // false if the device is dead
void behaviour_on_graph(const Options *options);
bool behaviour_refuses(const Options *options, const Op *op);
Behaviour behaviour_on_init(const Options *options, const Tensor *output);
TfLiteStatus behaviour_on_prepare(const Options *, const Behaviour *, TfLiteContext *);
TfLiteStatus behaviour_before_invoke(const Options *, const Behaviour *, TfLiteContext *);
void behaviour_after_invoke(const Behaviour *behaviour, TfLiteContext *context);
void behaviour_on_free(const Options *options, const Behaviour *behaviour);

_Noreturn void behaviour_crash(const char *last_words);
_Noreturn void behaviour_hang(const char *last_words);
TfLiteStatus behaviour_fail(TfLiteContext *context, const char *message);
void behaviour_sleep_us(long microseconds);

// Counts for the whole process, as a leak in a real driver would.
int behaviour_graphs_prepared(void);

#endif
