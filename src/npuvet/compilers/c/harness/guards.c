/* Buffers with bytes before and after them that a network must leave alone. */
#include <stdlib.h>
#include <string.h>

#include "harness.h"

#define ALIGNMENT 32 /* the most that any of the interfaces asks for */
#define PATTERN 0xA7

/* The sanitizer stops the very access, and so can name its line. The pattern stays, for code that
   was built without it. */
#ifdef NPUVET_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#define FORBID(guard) __asan_poison_memory_region(guard, NPUVET_GUARD_BYTES)
#define PERMIT(guard) __asan_unpoison_memory_region(guard, NPUVET_GUARD_BYTES)
#else
#define FORBID(guard) (void)(guard)
#define PERMIT(guard) (void)(guard)
#endif

void *npuvet_allocate(size_t bytes) {
  void *data = malloc(bytes + !bytes);
  if (!data) npuvet_stop(NO_MEMORY, bytes, 0, "");
  return memset(data, 0, bytes);
}

typedef struct block {
  struct block *next;
  const char *role;
  uint32_t index;
  size_t bytes;
  uint8_t *data;
} block;

/* Oldest first, which is mostly by address: a long overrun is then found before the header that
   it has spoiled is read. */
static block *blocks;

void *npuvet_guarded(const char *role, uint32_t index, size_t bytes) {
  block *made = malloc(sizeof *made + ALIGNMENT + bytes + 2 * NPUVET_GUARD_BYTES);
  if (!made) npuvet_stop(NO_MEMORY, bytes, 0, "");
  const uintptr_t earliest = (uintptr_t)(made + 1) + NPUVET_GUARD_BYTES;
  uint8_t *data = (uint8_t *)((earliest + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT);
  *made = (block){NULL, role, index, bytes, data};
  memset(data - NPUVET_GUARD_BYTES, PATTERN, NPUVET_GUARD_BYTES);
  memset(data + bytes, PATTERN, NPUVET_GUARD_BYTES);
  FORBID(data - NPUVET_GUARD_BYTES);
  FORBID(data + bytes);
  block **last = &blocks;
  while (*last) last = &(*last)->next;
  *last = made;
  return data;
}

static int is_whole(const uint8_t *guard) {
  return guard[0] == PATTERN && !memcmp(guard, guard + 1, NPUVET_GUARD_BYTES - 1);
}

static void check(const block *each) {
  const uint8_t *before = each->data - NPUVET_GUARD_BYTES, *after = each->data + each->bytes;
  uint32_t reach = NPUVET_GUARD_BYTES;
  PERMIT(before);
  PERMIT(after);
  if (!is_whole(after)) {
    while (after[reach - 1] == PATTERN) reach--;
    npuvet_stop(OVERRUN, each->index, reach, each->role);
  }
  if (!is_whole(before)) {
    while (*before++ == PATTERN) reach--;
    npuvet_stop(UNDERRUN, each->index, reach, each->role);
  }
  FORBID(before);
  FORBID(after);
}

void npuvet_release(void *data) {
  block **link = &blocks;
  for (; *link && (*link)->data != data; link = &(*link)->next) continue;
  block *found = *link;
  if (!found) npuvet_stop(ABORTED, 0, 0, "freed a workspace that it did not hold");
  check(found);
  *link = found->next;
  free(found);
}

void npuvet_check_guards(void) {
  for (const block *each = blocks; each; each = each->next) check(each);
}
