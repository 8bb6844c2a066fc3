/* The board that is an ordinary process. Its arguments are the numbers of its two pipes. */
#include <pthread.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "harness.h"

/* Generators put whole tensors on the stack. Pages that are never touched cost nothing. */
#define STACK_BYTES (256 << 20)
#define GAP_BYTES (64 << 20)

static FILE *requests, *replies;

/* The leak checker stops the process with ptrace, which many containers forbid. Freed memory that
   is held back for long would look like a leak to a soak. */
const char *__asan_default_options(void) { return "detect_leaks=0:quarantine_size_mb=1"; }

void npuvet_board_send(const void *data, size_t bytes) {
  if (bytes) fwrite(data, 1, bytes, replies);
}

void npuvet_board_receive(void *data, size_t bytes) {
  if (fflush(replies) || fread(data, 1, bytes, requests) < bytes) _exit(0);
}

void npuvet_board_clock(uint32_t reading[2]) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  reading[0] = now.tv_sec;
  reading[1] = now.tv_nsec;
}

void npuvet_board_tell_memory(void) { npuvet_reply(DONE, NULL, 0, NULL, 0); }

void npuvet_board_exit(void) {
  fflush(replies);
  _exit(0);
}

static FILE *pipe_of(const char *number, const char *mode) {
  int descriptor = -1;
  sscanf(number, "%d", &descriptor);
  return fdopen(descriptor, mode);
}

static void *serve(void *nothing) {
  npuvet_reply(DONE, NULL, 0, NULL, 0);
  npuvet_serve();
  return nothing;
}

int main(int count, char **arguments) {
  if (count != 3) return 2;
  requests = pipe_of(arguments[1], "r");
  replies = pipe_of(arguments[2], "w");
  setvbuf(stdout, NULL, _IONBF, 0);

  pthread_attr_t how;
  pthread_t thread;
  pthread_attr_init(&how);
  pthread_attr_setstacksize(&how, STACK_BYTES);
  pthread_attr_setguardsize(&how, GAP_BYTES);
  if (pthread_create(&thread, &how, serve, NULL)) serve(NULL);
  return pthread_join(thread, NULL);
}
