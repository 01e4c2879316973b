// What the parts of the stand-in driver share. It is built against the real
// cuda.h, so a signature or constant that differs from the driver's is an error.
#define _GNU_SOURCE
#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#undef cuDeviceGetUuid
#undef cuEventElapsedTime

enum { MAX_DEVICES = 16, MAX_MEMBERS = 16, MULTIPROCESSORS = 4, MAX_SHARED = 100 << 10 };

// A handle is one of a list that only grows, so a stale one is always recognised.
struct handle {
  struct handle *next;
  CUcontext context;
  bool destroyed;
};

struct CUstream_st {
  struct handle handle;
  bool blocking;
  struct op *first, *last;
  uint64_t queued, done, polled; // counts of operations
  CUgraph capture;               // what its work goes into, or NULL
  uint64_t seen[MAX_MEMBERS];    // for each member of the capture, its last operation that comes before this stream's next
};

// A graph is its operations in the order of their capture, which respects every wait.
struct CUgraph_st {
  struct handle handle;
  struct op *first, *last;
  CUstream members[MAX_MEMBERS]; // the origin first
  int member_count;
  uint64_t length;
  bool spoiled;
};

struct CUctx_st {
  int index, sm, retained; // index is among all devices, visible or not
  size_t used;
  CUresult fault; // sticky, as after a real kernel's
  struct CUstream_st legacy;
  struct handle *graphs;
};

struct op {
  struct op *next;
  CUresult (*run)(struct op *);
  void *dst, *src, *owned; // owned is freed with the operation
  size_t size, owned_size;
};

// The order of the fields is that of fakecuda.Counts.
extern struct counts {
  int64_t contexts, allocations, imports, pinned_bytes, streams, events, modules, graphs, launches;
} counts;

extern __thread CUcontext current;
extern bool stalled;
extern double slept_ms; // by all kernels so far

const char *setting(const char *name);
const char *home(void);
void *new_handle(struct handle **list, size_t size);
bool is_live(struct handle *list, const void *handle);
CUstream resolve(CUstream stream); // NULL unless it is a live stream of the current context
CUresult enqueue(CUstream stream, struct op op);
void capture(CUstream stream, struct op op);
CUresult capture_wait(CUstream stream, CUgraph graph, const uint64_t *seen);
CUresult forbid_capture(CUstream stream); // for a call that cannot be captured; NULL is the whole context
CUresult finish(CUstream stream);
void expose_memory(bool accessible);
void add_global(void *address, size_t size);

// Every entry point begins with one of these: they take the one lock until it
// returns, and fail as the test has asked.
enum need { NOTHING, INIT, CONTEXT };
CUresult enter(const char *function, enum need need);
void leave(CUresult *unused);
#define ENTER(need)                                                          \
  __attribute__((cleanup(leave))) CUresult entered = enter(__func__, need); \
  if (entered) return entered
#define CHECK(condition, error) \
  if (!(condition)) return CUDA_ERROR_##error
#define TRY(call) \
  for (CUresult failed = call; failed;) return failed
