// Settings, faults, devices and contexts.
#include "fake.h"
#include <dlfcn.h>
#include <libgen.h>
#include <pthread.h>

struct counts counts;
__thread CUcontext current;
bool stalled;
double slept_ms;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct CUctx_st devices[MAX_DEVICES];
static CUcontext visible[MAX_DEVICES];
static int visible_count;
static struct { char function[64]; int code, skip; } failure;

const char *home(void) {
  static char *dir;
  Dl_info self;
  if (!dir && dladdr(&counts, &self)) dir = dirname(strdup(self.dli_fname));
  return dir;
}

// setting returns the value of a line NAME=VALUE of the file beside the library.
const char *setting(const char *name) {
  static char text[4096] = "\n";
  char key[4096];
  if (!text[1]) {
    snprintf(key, sizeof key, "%s/settings", home());
    FILE *file = fopen(key, "re");
    if (!file || !fread(text + 1, 1, sizeof text - 2, file)) abort();
    fclose(file);
  }
  snprintf(key, sizeof key, "\n%s=", name);
  return strstr(text, key) + strlen(key);
}

void fake_fail(const char *spec) {
  pthread_mutex_lock(&lock);
  sscanf(spec, "%63s %d %d", failure.function, &failure.code, &failure.skip);
  pthread_mutex_unlock(&lock);
}

void fake_stall(int on) {
  pthread_mutex_lock(&lock);
  stalled = on;
  pthread_mutex_unlock(&lock);
}

void fake_counts(struct counts *out) {
  pthread_mutex_lock(&lock);
  *out = counts;
  pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void read_environment(void) {
  if (getenv("FAKECUDA_FAIL")) fake_fail(getenv("FAKECUDA_FAIL"));
}

CUresult enter(const char *function, enum need need) {
  pthread_mutex_lock(&lock);
  if (failure.code && !strncmp(function, failure.function, strlen(failure.function)) && failure.skip-- <= 0)
    return failure.code;
  CHECK(need < INIT || visible_count, NOT_INITIALIZED);
  CHECK(need < CONTEXT || current, INVALID_CONTEXT);
  CHECK(need < CONTEXT || current->retained, CONTEXT_IS_DESTROYED);
  return need == CONTEXT ? current->fault : CUDA_SUCCESS;
}

void leave(CUresult *unused) { pthread_mutex_unlock(&lock); }

void *new_handle(struct handle **list, size_t size) {
  struct handle *h = calloc(1, size);
  *h = (struct handle){.next = *list, .context = current};
  return *list = h;
}

bool is_live(struct handle *list, const void *handle) {
  while (list && list != handle) list = list->next;
  return list && !list->destroyed;
}

// The bytes of device i's UUID are all 0x10+i, or 0xa0+i as a MIG instance.
static int uuid_byte(int index, bool instance) { return (instance && atoi(setting("mig")) ? 0xa0 : 0x10) + index; }

// selected returns the device that one item of CUDA_VISIBLE_DEVICES names, or -1.
static int selected(const char *item, int count) {
  for (int i = 0; i < count; i++) {
    char name[64];
    sprintf(name, "%d", i);
    if (!strcmp(item, name)) return i;
    sprintf(name, "%s-%02x", atoi(setting("mig")) ? "MIG" : "GPU", uuid_byte(i, true));
    if (!strncmp(item, name, strlen(name))) return i;
  }
  return -1;
}

CUresult cuInit(unsigned flags) {
  ENTER(NOTHING);
  CHECK(flags == 0, INVALID_VALUE);
  if (visible_count) return CUDA_SUCCESS;
  int count = 0;
  for (char *p = (char *)setting("archs"); *p != '\n' && count < MAX_DEVICES; count++)
    devices[count] = (struct CUctx_st){.index = count, .sm = strtol(p, &p, 10), .legacy.handle.context = &devices[count]};
  const char *list = getenv("CUDA_VISIBLE_DEVICES");
  for (int i = 0; !list && i < count; i++) visible[visible_count++] = &devices[i];
  // Like the driver, stop at the first item that names nothing.
  char *copy = strdup(list ? list : ""), *rest = copy;
  for (int i; rest && list && visible_count < count && (i = selected(strsep(&rest, ","), count)) >= 0;)
    visible[visible_count++] = &devices[i];
  free(copy);
  return visible_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version) {
  ENTER(NOTHING);
  *version = atoi(setting("version"));
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
#define NAME(e) case CUDA_ERROR_##e: *name = "CUDA_ERROR_" #e; return CUDA_SUCCESS;
  switch (error) {
    NAME(INVALID_VALUE) NAME(OUT_OF_MEMORY) NAME(NO_DEVICE) NAME(INVALID_CONTEXT) NAME(INVALID_HANDLE)
    NAME(NO_BINARY_FOR_GPU) NAME(UNSUPPORTED_PTX_VERSION) NAME(NOT_FOUND) NAME(LAUNCH_FAILED)
    default: *name = NULL; return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuGetErrorString(CUresult error, const char **text) {
  *text = "refused by the stand-in driver";
  return CUDA_SUCCESS;
}

#define ENTER_DEVICE(d) ENTER(INIT); CHECK(d >= 0 && d < visible_count, INVALID_DEVICE)

CUresult cuDeviceGetCount(int *count) {
  ENTER(INIT);
  *count = visible_count;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  ENTER_DEVICE(ordinal);
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice d) {
  ENTER_DEVICE(d);
  snprintf(name, size, "Stand-in sm_%d", visible[d]->sm);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *id, int size, CUdevice d) {
  ENTER_DEVICE(d);
  snprintf(id, size, "FFFF:%02X:00.0", 0xa0 + visible[d]->index);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice d) {
  ENTER_DEVICE(d);
  memset(uuid, uuid_byte(visible[d]->index, false), sizeof *uuid);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice d) {
  ENTER_DEVICE(d);
  memset(uuid, uuid_byte(visible[d]->index, true), sizeof *uuid);
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *size, CUdevice d) {
  ENTER_DEVICE(d);
  *size = atoll(setting("memory"));
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice d) {
  ENTER_DEVICE(d);
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = visible[d]->sm / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = visible[d]->sm % 10; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = MULTIPROCESSORS; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = MAX_SHARED; break;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: *value = 16 << 10; break;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice d) {
  ENTER_DEVICE(d);
  (*context = visible[d])->retained++;
  counts.contexts++;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice d) {
  ENTER_DEVICE(d);
  CHECK(visible[d]->retained, INVALID_CONTEXT);
  visible[d]->retained--;
  counts.contexts--;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  ENTER(INIT);
  *context = current;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  ENTER(INIT);
  CHECK(!context || (context >= devices && context < devices + MAX_DEVICES), INVALID_CONTEXT);
  current = context;
  return CUDA_SUCCESS;
}
