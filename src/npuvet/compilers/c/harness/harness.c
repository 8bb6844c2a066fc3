/* Answers an agent's requests by calling the network, in the same way on every board. */
#include "harness.h"

#include <string.h>

#define MARK 0x7675706Eu

npuvet_group npuvet_groups[GROUPS];
const char *npuvet_last_error = "";

void npuvet_reply(uint32_t kind, const uint32_t *values, size_t count, const void *data,
                  size_t bytes) {
  const uint32_t head[] = {MARK, kind, count, bytes};
  npuvet_board_send(head, sizeof head);
  npuvet_board_send(values, count * sizeof *values);
  npuvet_board_send(data, bytes);
}

void npuvet_stop(uint32_t kind, uint32_t first, uint32_t second, const char *text) {
  const uint32_t values[] = {first, second};
  if (*npuvet_last_error) npuvet_reply(RECORD, NULL, 0, npuvet_last_error, strlen(npuvet_last_error));
  npuvet_reply(kind, values, COUNT(values), text, strlen(text));
  npuvet_board_exit();
}

void npuvet_require(int32_t status, const char *step) {
  if (status) npuvet_stop(FAILED, status, 0, step);
}

/* Never inlined, so that it adds the same instructions to whatever it times. */
__attribute__((noinline, noclone)) int32_t npuvet_timed(int32_t (*work)(void), uint32_t clocks[4]) {
  npuvet_board_clock(clocks);
  const int32_t status = work();
  npuvet_board_clock(clocks + 2);
  return status;
}

int npuvet_provide(int group) {
  static const char *const roles[] = {"input", "output", "activation buffer", "state buffer"};
  const npuvet_group *members = &npuvet_groups[group];
  int needed = 0;
  for (uint32_t i = 0; i < members->count; i++) {
    if (members->data[i]) continue;
    const uint32_t room = members->sizes[i].room;
    members->data[i] = memset(npuvet_guarded(roles[group], i, room), 0, room);
    needed = 1;
  }
  return needed;
}

static void open_network(void) {
  for (npuvet_group *group = npuvet_groups; group < npuvet_groups + GROUPS; group++) {
    npuvet_board_receive(&group->count, sizeof group->count);
    group->sizes = npuvet_allocate(group->count * sizeof *group->sizes);
    group->data = npuvet_allocate(group->count * sizeof *group->data);
    npuvet_board_receive(group->sizes, group->count * sizeof *group->sizes);
  }
  npuvet_interface_open();
  npuvet_check_guards();
}

static void run_network(void) {
  const npuvet_group *inputs = &npuvet_groups[INPUTS], *outputs = &npuvet_groups[OUTPUTS];
  /* The poison comes first, since an output may share its storage with an input. */
  for (uint32_t i = 0; i < outputs->count; i++)
    npuvet_board_receive(outputs->data[i], outputs->sizes[i].bytes);
  for (uint32_t i = 0; i < inputs->count; i++)
    npuvet_board_receive(inputs->data[i], inputs->sizes[i].bytes);

  uint32_t clocks[4];
  const int32_t status = npuvet_timed(npuvet_interface_run, clocks);
  npuvet_check_guards();
  npuvet_require(status, "run");

  npuvet_reply(DONE, clocks, COUNT(clocks), NULL, 0);
  for (uint32_t i = 0; i < outputs->count; i++)
    npuvet_board_send(outputs->data[i], outputs->sizes[i].bytes);
  /* The agent has the originals to compare with, and a small board has no room for a copy. */
  for (uint32_t i = 0; i < inputs->count; i++)
    if (inputs->sizes[i].is_constant) npuvet_board_send(inputs->data[i], inputs->sizes[i].bytes);
}

void npuvet_serve(void) {
  for (;;) {
    uint32_t request;
    npuvet_board_receive(&request, sizeof request);
    switch (request) {
      case ASK_RUN: run_network(); continue;
      case ASK_MEMORY: npuvet_board_tell_memory(); continue;
      case ASK_DESCRIBE: npuvet_interface_describe(); break;
      case ASK_OPEN: open_network(); break;
      case ASK_CLOSE: npuvet_interface_close(); npuvet_check_guards(); break;
    }
    npuvet_reply(DONE, NULL, 0, NULL, 0);
  }
}
