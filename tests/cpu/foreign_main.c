// Runs one kernel on the generated pool, outside Python, so that it can be built for another processor.
// Standard input holds the kernel's number, its frame and then each operand as (offset of its corner, size,
// bytes). Each operand is placed just before a no-access page. The result's bytes go to standard output.
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __x86_64__
#define SLACK 32  // qemu 7 reads the lanes that vmaskmov masks off; the hardware does not
#else
#define SLACK 0
#endif

extern int64_t pool_settings[], launch(int64_t *frame);
extern void *const kernels[];

static int64_t word(void) {
  int64_t value;
  if (fread(&value, sizeof value, 1, stdin) != 1) abort();
  return value;
}

int main(void) {
  int64_t number = word(), frame[FRAME_WORDS], page = sysconf(_SC_PAGESIZE), sizes[4];
  char *bytes[4];
  for (int i = 0; i < FRAME_WORDS; i++) frame[i] = word();
  for (int i = 0; i < 4; i++) {
    int64_t corner = word(), size = sizes[i] = word(), mapped = (size / page + 2) * page;
    char *region = mmap(0, mapped + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    bytes[i] = region + mapped - size - SLACK;
    if (mprotect(region + mapped, page, PROT_NONE) || fread(bytes[i], 1, size, stdin) != size) abort();
    frame[i] = (int64_t)(bytes[i] + corner);
  }
  frame[KERNEL_WORD] = (int64_t)kernels[number];
  pthread_key_create((pthread_key_t *)pool_settings, free);
  return launch(frame) || fwrite(bytes[2], 1, sizes[2], stdout) != sizes[2];
}
