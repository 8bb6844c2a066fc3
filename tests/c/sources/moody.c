/* A function whose first input value picks what it does, and whose second tells how much. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

void *volatile lost;
void TVMPlatformAbort(int code);
void *TVMBackendAllocWorkspace(int device, int number, uint64_t bytes, int code, int bits);

__attribute__((noinline)) static void deep(int bytes) {
  volatile char *frame = __builtin_alloca(bytes);
  frame[0] = 1;
}

__attribute__((noinline)) static void wild(void) { *(volatile int *)0x70000004 = 1; }

int moody(const float *x, float *y) {
  volatile float *out = y;
  const int amount = x[1];
  int spins = amount;
  switch ((int)x[0]) {
    case 1: out[10 + amount] = 1; break;
    case 2: out[-1] = 1; break;
    case 3: *(volatile float *)x = 0; break;
    case 4: return -7;
    case 5: wild(); break;
    case 6: for (;;) out[0] = 1;
    case 7: deep(amount); break;
    case 8: TVMPlatformAbort(0x501); break;
    case 9: return 0;
    case 10: exit(0);
    case 11: ((volatile char *)TVMBackendAllocWorkspace(1, 0, 5, 0, 8))[5] = 0; break;
    case 12: *(volatile int *)(intptr_t)amount = 1; break;
#ifdef __arm__
    case 13: __asm__ volatile("1: subs %0, #1\n bne 1b" : "+r"(spins) : : "cc"); break;
#else
    case 14: lost = memset(malloc(amount), 1, amount); break;
#endif
  }
  for (int i = 0; i < 10; i++) out[i] = x[i];
  return 0;
}
