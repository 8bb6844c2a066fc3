// The delegate's options: which sound device it is, which faults it has, and when it misbehaves.
#ifndef OPTIONS_H
#define OPTIONS_H

#include "faults.h"

typedef enum { DEAD_HANG, DEAD_CRASH, DEAD_ERROR, DEAD_CREATE } Death;

struct Options {
    Rounding rounding;
    Order order;
    Format format;
    unsigned taken_ops;  // a set of OpKind
    bool faults[FAULT_COUNT];

    // Each picks the partitions whose output has this last dimension. 0 picks none.
    int crash_at, abort_at, hang_at, hang_load_at, crash_free_at;
    int error_at, prepare_error_at, refuse_at, wrong_at, flake_at;

    char dead_file[4096];
    Death death;
    int die_after;
    int delay_ms;
    bool chatter;

    // Under load. Each counts one session's runs, and 0 is never.
    int flip_every, stale_every, skip_every, leak_file_every;
    int hang_after, crash_after, error_after;
    int leak_bytes;   // in each run
    int odd_session;  // the one, counted from 1, whose last bit is always another
    bool race;
    char race_file[4096];
    bool any_order;  // whether the order of summing changes from run to run
};

// On a bad option, writes what is wrong with it to `error` and returns false.
bool options_parse(Options *options, const char *const *keys, const char *const *values,
                   size_t count, char *error, size_t error_size);

#endif
