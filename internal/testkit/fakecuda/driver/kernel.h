// How a library of emulated kernels describes them to the stand-in driver. It
// exports fake_kernels, an array that ends with a null function.
#include <stddef.h>

enum { FAKE_MAX_PARAMS = 32 };

struct fake_kernel {
  void *function;
  // run returns nonzero if the kernel trapped.
  int (*run)(const struct fake_kernel *, const unsigned grid[3], const unsigned block[3], const char *args);
  size_t *slept; // the nanoseconds that the latest run passed to __nanosleep
  size_t count, offset[FAKE_MAX_PARAMS], size[FAKE_MAX_PARAMS];
};
