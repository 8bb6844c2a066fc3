/* The three parts of the program around a network: the harness, an interface and a board. */
#ifndef NPUVET_HARNESS_H
#define NPUVET_HARNESS_H

#include <stddef.h>
#include <stdint.h>

/* device/c/ has the same three lists. */
enum { ASK_DESCRIBE = 1, ASK_OPEN, ASK_RUN, ASK_MEMORY, ASK_CLOSE };
enum { DONE = 1, RECORD, FAILED, MISCOUNTED, OVERRUN, UNDERRUN, ABORTED, EXITED, NO_MEMORY, FAULT };
enum { INPUTS, OUTPUTS, ACTIVATIONS, STATES, GROUPS };

#define COUNT(array) (sizeof(array) / sizeof(*(array)))

typedef struct {
  uint32_t bytes;
  uint32_t room; /* what its buffer must hold, which may be more */
  uint32_t is_constant;
} npuvet_size;

typedef struct {
  uint32_t count;
  npuvet_size *sizes;
  void **data;
} npuvet_group;

/* The harness. */
extern npuvet_group npuvet_groups[GROUPS];
extern const char *npuvet_last_error;
void npuvet_serve(void);
void npuvet_reply(uint32_t kind, const uint32_t *values, size_t count, const void *data,
                  size_t bytes);
_Noreturn void npuvet_stop(uint32_t kind, uint32_t first, uint32_t second, const char *text);
void npuvet_require(int32_t status, const char *step);
int32_t npuvet_timed(int32_t (*work)(void), uint32_t clocks[4]);
/* Gives a zeroed buffer to each member of a group that has none. Tells whether any needed one. */
int npuvet_provide(int group);

/* Buffers between guard bytes. */
void *npuvet_allocate(size_t bytes);
void *npuvet_guarded(const char *role, uint32_t index, size_t bytes);
void npuvet_release(void *data);
void npuvet_check_guards(void);

/* An interface. After `open`, every input and output has its data. */
void npuvet_interface_describe(void);
void npuvet_interface_open(void);
int32_t npuvet_interface_run(void);
void npuvet_interface_close(void);

/* A board. `receive` ends the program when the agent has gone. */
void npuvet_board_send(const void *data, size_t bytes);
void npuvet_board_receive(void *data, size_t bytes);
void npuvet_board_clock(uint32_t reading[2]);
void npuvet_board_tell_memory(void);
_Noreturn void npuvet_board_exit(void);

#endif
