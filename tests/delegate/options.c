// Parses the strings given to load_delegate into Options.
#include "options.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Each list is in the order of its enum.
static const char *const ROUNDINGS[] = {
    "twice_away", "twice_up", "once_away", "once_up", "float32", "multiplier16", "fused", NULL,
};
static const char *const ORDERS[] = {"forward", "reverse", "lanes", NULL};
static const char *const FORMATS[] = {"fp32", "fp16", "bf16", "tf32", NULL};
static const char *const DEATHS[] = {"hang", "crash", "error", "create", NULL};
static const char *const OPS[] = {"conv2d", "depthwise_conv2d", "fully_connected", "add", NULL};
static const char *const SWITCH[] = {"0", "1", NULL};

// One option as it is parsed. It is good for as long as `error` is empty.
typedef struct {
    const char *key, *value;
    char *error;
    size_t error_size;
} Setting;

static void append_error(const Setting *setting, const char *text) {
    size_t used = strlen(setting->error);
    snprintf(setting->error + used, setting->error_size - used, "%s", text);
}

static void reject(const Setting *setting, const char *reason) {
    snprintf(setting->error, setting->error_size, "test delegate: bad option %s=%s: %s",
             setting->key, setting->value, reason);
}

// The index of a word that need not end the string. An unknown word is rejected, and gives 0.
static int look_up(const Setting *setting, const char *word, size_t length,
                   const char *const *names) {
    for (int i = 0; names[i] != NULL; i++) {
        if (strlen(names[i]) == length && strncmp(names[i], word, length) == 0) return i;
    }
    reject(setting, "choose from ");
    for (int i = 0; names[i] != NULL; i++) {
        if (i > 0) append_error(setting, ", ");
        append_error(setting, names[i]);
    }
    return 0;
}

static int parse_choice(const Setting *setting, const char *const *names) {
    return look_up(setting, setting->value, strlen(setting->value), names);
}

static void parse_list(const Setting *setting, const char *const *names, bool *chosen) {
    const char *word = setting->value;
    while (true) {
        size_t length = strcspn(word, "+");
        chosen[look_up(setting, word, length, names)] = true;
        if (word[length] == '\0') return;
        word += length + 1;
    }
}

static unsigned parse_ops(const Setting *setting) {
    if (strcmp(setting->value, "all") == 0) return ALL_OPS;
    if (strcmp(setting->value, "none") == 0) return 0;
    bool chosen[sizeof OPS / sizeof *OPS] = {false};
    parse_list(setting, OPS, chosen);
    if (setting->error[0] != '\0') append_error(setting, ", joined by '+'; or all; or none");

    unsigned ops = 0;
    for (int i = 0; OPS[i] != NULL; i++) ops |= (unsigned)chosen[i] << i;
    return ops;
}

static int parse_number(const Setting *setting) {
    char *end;
    long long number = strtoll(setting->value, &end, 10);
    if (end != setting->value && *end == '\0' && number >= 0 && number <= INT_MAX) {
        return (int)number;
    }
    reject(setting, "give a whole number, 0 or more");
    return 0;
}

static void parse_path(const Setting *setting, char *path, size_t size) {
    size_t length = strlen(setting->value);
    if (length == 0 || length >= size) {
        reject(setting, "the path is empty or too long");
        return;
    }
    memcpy(path, setting->value, length + 1);
}

// The field of an option that takes a number, or NULL for any other key.
static int *number_field(Options *options, const char *key) {
    const struct {
        const char *key;
        int *field;
    } numbers[] = {
        {"crash_at", &options->crash_at},
        {"abort_at", &options->abort_at},
        {"hang_at", &options->hang_at},
        {"hang_load_at", &options->hang_load_at},
        {"crash_free_at", &options->crash_free_at},
        {"error_at", &options->error_at},
        {"prepare_error_at", &options->prepare_error_at},
        {"refuse_at", &options->refuse_at},
        {"wrong_at", &options->wrong_at},
        {"flake_at", &options->flake_at},
        {"die_after", &options->die_after},
        {"delay_ms", &options->delay_ms},
        {"flip_every", &options->flip_every},
        {"stale_every", &options->stale_every},
        {"skip_every", &options->skip_every},
        {"leak_file_every", &options->leak_file_every},
        {"hang_after", &options->hang_after},
        {"crash_after", &options->crash_after},
        {"error_after", &options->error_after},
        {"leak_bytes", &options->leak_bytes},
        {"odd_session", &options->odd_session},
    };
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        if (strcmp(numbers[i].key, key) == 0) return numbers[i].field;
    }
    return NULL;
}

static void parse_setting(const Setting *setting, Options *options) {
    const char *key = setting->key;
    int *number = number_field(options, key);
    if (number != NULL) {
        *number = parse_number(setting);
    } else if (strcmp(key, "rounding") == 0) {
        options->rounding = (Rounding)parse_choice(setting, ROUNDINGS);
    } else if (strcmp(key, "order") == 0) {
        options->order = (Order)parse_choice(setting, ORDERS);
    } else if (strcmp(key, "precision") == 0) {
        options->format = (Format)parse_choice(setting, FORMATS);
    } else if (strcmp(key, "take") == 0) {
        options->taken_ops = parse_ops(setting);
    } else if (strcmp(key, "fault") == 0) {
        parse_list(setting, FAULT_NAMES, options->faults);
    } else if (strcmp(key, "dead_file") == 0) {
        parse_path(setting, options->dead_file, sizeof options->dead_file);
    } else if (strcmp(key, "dead") == 0) {
        options->death = (Death)parse_choice(setting, DEATHS);
    } else if (strcmp(key, "race_file") == 0) {
        parse_path(setting, options->race_file, sizeof options->race_file);
    } else if (strcmp(key, "race") == 0) {
        options->race = parse_choice(setting, SWITCH);
    } else if (strcmp(key, "any_order") == 0) {
        options->any_order = parse_choice(setting, SWITCH);
    } else if (strcmp(key, "chatter") == 0) {
        options->chatter = parse_choice(setting, SWITCH);
    } else {
        reject(setting, "unknown key");
    }
}

bool options_parse(Options *options, const char *const *keys, const char *const *values,
                   size_t count, char *error, size_t error_size) {
    *options = (Options){.taken_ops = ALL_OPS};
    error[0] = '\0';
    for (size_t i = 0; i < count; i++) {
        parse_setting(&(Setting){keys[i], values[i], error, error_size}, options);
        if (error[0] != '\0') return false;
    }
    if (options->die_after > 0 && options->dead_file[0] == '\0') {
        snprintf(error, error_size, "test delegate: die_after needs dead_file=PATH");
        return false;
    }
    return true;
}
