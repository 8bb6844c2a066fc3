// Allocation that cannot fail, which spares every caller an error path that no test would reach.
#ifndef ALLOCATE_H
#define ALLOCATE_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The memory is zeroed.
static inline void *allocate(size_t count, size_t size) {
    void *memory = calloc(count > 0 ? count : 1, size);
    if (memory == NULL) {
        fputs("test delegate: out of memory\n", stderr);
        abort();
    }
    return memory;
}

static inline void *duplicate(const void *source, size_t count, size_t size) {
    return memcpy(allocate(count, size), source, count * size);
}

#endif
