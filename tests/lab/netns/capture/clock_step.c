// Preloaded, it sets the wall clock of one process: by the seconds in the file that CLOCK_STEP_FILE names.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static int (*real_clock_gettime)(clockid_t, struct timespec*);
static const volatile int64_t* step;

__attribute__((constructor)) static void open_step(void) {
  real_clock_gettime = (int (*)(clockid_t, struct timespec*))dlsym(RTLD_NEXT, "clock_gettime");
  const char* path = getenv("CLOCK_STEP_FILE");
  const int file = path != NULL ? open(path, O_RDONLY) : -1;
  step = mmap(NULL, sizeof *step, PROT_READ, MAP_SHARED, file, 0);
  if (step == MAP_FAILED) abort();
  close(file);
}

__attribute__((visibility("default"))) int clock_gettime(clockid_t clock, struct timespec* now) {
  if (real_clock_gettime == NULL) open_step();
  const int result = real_clock_gettime(clock, now);
  if (clock == CLOCK_REALTIME) now->tv_sec += *step;
  return result;
}
