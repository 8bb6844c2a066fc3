/* The board that is a Cortex-M under QEMU: start-up, faults, and semihosting to the agent. */
#include <string.h>

#include "harness.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define CFSR REGISTER(0xE000ED28)
#define MMFAR REGISTER(0xE000ED34)
#define BFAR REGISTER(0xE000ED38)
#define CPACR REGISTER(0xE000ED88)
#define MPU_CTRL REGISTER(0xE000ED94)
#define MPU_RBAR REGISTER(0xE000ED9C)
#define MPU_RASR REGISTER(0xE000EDA0)

enum { SYS_OPEN = 1, SYS_WRITE = 5, SYS_READ = 6, SYS_GET_CMDLINE = 0x15, SYS_EXIT = 0x18 };
enum { FOR_READING = 1, FOR_WRITING = 5, FOR_APPENDING = 9 };
enum { NO_ACCESS = 0, READ_WRITE = 3, READ_ONLY = 6 };

#define PAINT 0x5AC3A53Cu
#define FRAME_BYTES 32 /* what an exception pushes */

/* From the linker script. The address of a size is its value. */
extern uint32_t npuvet_stack_start[], npuvet_stack_end[], npuvet_handler_stack_end[];
extern char npuvet_data_start[], npuvet_data_end[], npuvet_data_source[];
extern char npuvet_bss_start[], npuvet_bss_end[], npuvet_heap_start[], npuvet_heap_end[];
extern char npuvet_flash_start[], npuvet_flash_power[], npuvet_ram_power[];
extern void (*const npuvet_constructors_start[])(void), (*const npuvet_constructors_end[])(void);
extern volatile uint32_t npuvet_fine_clock, npuvet_coarse_clock, npuvet_coarse_divider;
extern char npuvet_coarse_division[];

static int32_t requests, replies, console;
static char *heap_top = npuvet_heap_start;

static int32_t semihost(uint32_t operation, const void *argument) {
  register uint32_t r0 __asm__("r0") = operation;
  register const void *r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
  return r0;
}

static int32_t open_file(const char *name, uint32_t mode) {
  return semihost(SYS_OPEN, (const uint32_t[]){(uint32_t)name, mode, strlen(name)});
}

/* The command line is the paths of the two pipes. */
static void open_pipes(void) {
  char line[48];
  semihost(SYS_GET_CMDLINE, (uint32_t[]){(uint32_t)line, sizeof line});
  char *second = line;
  while (*second != ' ') second++;
  *second++ = 0;
  requests = open_file(line, FOR_READING);
  replies = open_file(second, FOR_WRITING);
  console = open_file(":tt", FOR_APPENDING);
}

static void transfer(uint32_t operation, int32_t file, const void *data, size_t bytes) {
  const uint32_t end = (uint32_t)data + bytes;
  while (bytes) {
    const size_t left = semihost(operation, (const uint32_t[]){file, end - bytes, bytes});
    if (left >= bytes) npuvet_board_exit();
    bytes = left;
  }
}

void npuvet_board_send(const void *data, size_t bytes) { transfer(SYS_WRITE, replies, data, bytes); }

void npuvet_board_receive(void *data, size_t bytes) { transfer(SYS_READ, requests, data, bytes); }

void npuvet_board_exit(void) {
  for (;;) semihost(SYS_EXIT, (const void *)0x20026);
}

/* The fine clock wraps within seconds, and the coarse one tells how often it has. */
void npuvet_board_clock(uint32_t reading[2]) {
  reading[0] = npuvet_fine_clock;
  reading[1] = npuvet_coarse_clock;
}

void npuvet_board_tell_memory(void) {
  const uint32_t *deepest = npuvet_stack_start;
  while (deepest < npuvet_stack_end && *deepest == PAINT) deepest++;
  const uint32_t used[] = {heap_top - npuvet_heap_start, (npuvet_stack_end - deepest) * 4};
  npuvet_reply(DONE, used, COUNT(used), NULL, 0);
}

/* What newlib asks of a system. Generated code seldom checks malloc, so running out ends it. */
void *_sbrk(ptrdiff_t bytes) {
  if (bytes > npuvet_heap_end - heap_top) npuvet_stop(NO_MEMORY, bytes, 0, "");
  heap_top += bytes;
  return heap_top - bytes;
}

int _write(int file, const char *text, int bytes) {
  transfer(SYS_WRITE, console, text, bytes);
  return bytes;
}

void _exit(int status) { npuvet_stop(EXITED, status, 0, ""); }

void abort(void) { npuvet_stop(ABORTED, 0, 0, "called abort"); }

/* On the handlers' own stack, so that it works when the network's has overflowed. */
static void fault(void) {
  const uint32_t *frame;
  uint32_t exception;
  __asm__ volatile("mrs %0, psp\n mrs %1, ipsr" : "=r"(frame), "=r"(exception));
  const uint32_t start = (uint32_t)npuvet_stack_start, pointer = (uint32_t)frame;
  const int is_readable = pointer >= start && pointer + FRAME_BYTES <= (uint32_t)npuvet_stack_end;
  const uint32_t facts[] = {exception, CFSR, MMFAR, BFAR, is_readable ? frame[6] : 0,
                            is_readable ? frame[5] : 0, pointer < start ? start - pointer : 0};
  open_pipes(); /* A wild write may have reached their handles. */
  npuvet_reply(FAULT, facts, COUNT(facts), NULL, 0);
  npuvet_board_exit();
}

static void allow(uint32_t region, uintptr_t start, uintptr_t power, uint32_t access) {
  MPU_RBAR = start | 0x10 | region;
  MPU_RASR = access << 24 | (power - 1) << 1 | 1;
}

/* The stack lies at the bottom of RAM, so a frame of any size that overflows it faults. */
static void protect_memory(void) {
  allow(0, (uintptr_t)npuvet_flash_start, (uintptr_t)npuvet_flash_power, READ_ONLY);
  allow(1, (uintptr_t)npuvet_stack_start, (uintptr_t)npuvet_ram_power, READ_WRITE);
  allow(2, 0x40000000, 29, READ_WRITE); /* peripherals */
  allow(3, 0, 10, NO_ACCESS);           /* null pointers, where flash starts at 0 */
  MPU_CTRL = 1;
  __asm__ volatile("dsb\n isb" ::: "memory");
}

__attribute__((naked)) static int32_t idle(void) { __asm__("bx lr"); }

/* 20,482 instructions more than `idle`, of those that every Cortex-M has. */
__attribute__((naked)) static int32_t known_loop(void) {
  __asm__(".syntax unified\n movs r0, #10\n lsls r0, #10\n 1: subs r0, #1\n bne 1b\n bx lr");
}

__attribute__((noinline)) static void greet(void) {
  uint32_t clocks[8];
  open_pipes();
  npuvet_coarse_divider = (uint32_t)npuvet_coarse_division;
  npuvet_timed(idle, clocks);
  npuvet_timed(known_loop, clocks + 4);
  npuvet_reply(DONE, clocks, COUNT(clocks), NULL, 0);
}

__attribute__((used)) static void npuvet_start(void) {
  memcpy(npuvet_data_start, npuvet_data_source, npuvet_data_end - npuvet_data_start);
  memset(npuvet_bss_start, 0, npuvet_bss_end - npuvet_bss_start);
  protect_memory();
  greet();
  for (void (*const *each)(void) = npuvet_constructors_start; each < npuvet_constructors_end; each++)
    (*each)();
  npuvet_serve();
}

void npuvet_reset(void) {
  CPACR |= 0xF << 20; /* the FPU */
  for (volatile uint32_t *word = npuvet_stack_start; word < npuvet_stack_end; word++) *word = PAINT;
  __asm__ volatile("msr psp, %0\n msr control, %1\n isb\n bl npuvet_start"
                   :
                   : "r"(npuvet_stack_end), "r"(2)
                   : "memory");
}

__attribute__((section(".npuvet_vectors"), used)) static const void *const vectors[16] = {
    npuvet_handler_stack_end, npuvet_reset, [2 ... 15] = fault};
