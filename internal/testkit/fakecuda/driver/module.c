// Modules and launches. An image is only checked; what runs is the host build of
// the same symbol, from a library kernels-*.so beside this one.
#include "fake.h"
#include "kernel.h"
#include <dlfcn.h>
#include <elf.h>
#include <glob.h>

struct CUmod_st {
  struct handle handle;
};

struct CUfunc_st {
  struct handle handle;
  CUmodule module;
  const struct fake_kernel *kernel;
  int dynamic_shared;
  bool large_clusters;
};

static struct handle *modules, *functions;

static CUresult check_image(const char *image) {
  if (!memcmp(image, "\x50\xed\x55\xba", 4)) return CUDA_SUCCESS;
  if (!memcmp(image, ELFMAG, SELFMAG)) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)image;
    int sm = (header->e_flags >> (header->e_ident[EI_ABIVERSION] >= 8 ? 8 : 0)) & 0xff;
    CHECK(sm / 10 == current->sm / 10 && sm <= current->sm, NO_BINARY_FOR_GPU);
    return CUDA_SUCCESS;
  }
  int major, minor, sm;
  const char *version = strstr(image, ".version"), *target = strstr(image, ".target");
  CHECK(version && sscanf(version, ".version %d.%d", &major, &minor) == 2, INVALID_PTX);
  CHECK(target && sscanf(target, ".target sm_%d", &sm) == 1, INVALID_PTX);
  // PTX 8.x came with CUDA 12.x, and PTX 9.x with CUDA 13.x.
  CHECK((major + 4) * 1000 + minor * 10 <= atoi(setting("version")), UNSUPPORTED_PTX_VERSION);
  CHECK(sm <= current->sm, INVALID_PTX);
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadDataEx(CUmodule *m, const void *image, unsigned count, CUjit_option *options, void **values) {
  ENTER(CONTEXT);
  CUresult result = check_image(image);
  if (result == CUDA_ERROR_INVALID_PTX && count == 2 && options[0] == CU_JIT_ERROR_LOG_BUFFER &&
      options[1] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
    snprintf(values[0], (size_t)values[1], "ptxas fatal: the target is higher than this device's");
  if (result) return result;
  *m = new_handle(&modules, sizeof **m);
  counts.modules++;
  return CUDA_SUCCESS;
}

#define ENTER_MODULE(m) ENTER(CONTEXT); CHECK(is_live(modules, m) && m->handle.context == current, INVALID_HANDLE)
#define ENTER_FUNCTION(f) ENTER_MODULE((is_live(functions, f) ? f->module : NULL))

CUresult cuModuleUnload(CUmodule m) {
  ENTER_MODULE(m);
  m->handle.destroyed = true;
  counts.modules--;
  return CUDA_SUCCESS;
}

// emulated finds a symbol, and the table of the library that has it.
static void *emulated(const char *symbol, const struct fake_kernel **table) {
  char pattern[4096];
  snprintf(pattern, sizeof pattern, "%s/kernels-*.so", home());
  glob_t found = {0};
  glob(pattern, 0, NULL, &found);
  void *address = NULL;
  for (size_t i = 0; i < found.gl_pathc && !address; i++) {
    void *library = dlopen(found.gl_pathv[i], RTLD_NOW);
    if (!library) fprintf(stderr, "stand-in driver: %s\n", dlerror()), abort();
    *table = dlsym(library, "fake_kernels");
    address = dlsym(library, symbol);
  }
  globfree(&found);
  return address;
}

CUresult cuModuleGetFunction(CUfunction *f, CUmodule m, const char *symbol) {
  ENTER_MODULE(m);
  const struct fake_kernel *k;
  void *address = emulated(symbol, &k);
  CHECK(address, NOT_FOUND);
  while (k->function && k->function != address) k++;
  CHECK(k->function, NOT_FOUND);
  *f = new_handle(&functions, sizeof **f);
  (*f)->module = m;
  (*f)->kernel = k;
  (*f)->dynamic_shared = 48 << 10;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *size, CUmodule m, const char *symbol) {
  ENTER_MODULE(m);
  const struct fake_kernel *table;
  void *variable = emulated(symbol, &table);
  Dl_info info;
  Elf64_Sym *entry;
  CHECK(variable && dladdr1(variable, &info, (void **)&entry, RTLD_DL_SYMENT), NOT_FOUND);
  *address = (uintptr_t)variable;
  add_global(variable, *size = entry->st_size);
  return CUDA_SUCCESS;
}

#ifndef NO_PARAM_INFO
CUresult cuFuncGetParamInfo(CUfunction f, size_t index, size_t *offset, size_t *size) {
  ENTER_FUNCTION(f);
  CHECK(index < f->kernel->count, INVALID_VALUE);
  *offset = f->kernel->offset[index];
  *size = f->kernel->size[index];
  return CUDA_SUCCESS;
}
#endif

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction f) {
  ENTER_FUNCTION(f);
  CHECK(attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK || attribute == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, INVALID_VALUE);
  *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0;
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction f, CUfunction_attribute attribute, int value) {
  ENTER_FUNCTION(f);
  if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) {
    f->large_clusters = value;
    return CUDA_SUCCESS;
  }
  CHECK(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value <= MAX_SHARED, INVALID_VALUE);
  f->dynamic_shared = value;
  return CUDA_SUCCESS;
}

static int active_blocks(int threads, size_t shared) {
  int by_threads = 2048 / threads, by_shared = shared ? MAX_SHARED / shared : 32;
  return by_threads < by_shared ? by_threads : by_shared;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction f, int threads, size_t shared) {
  ENTER_FUNCTION(f);
  CHECK(threads > 0, INVALID_VALUE);
  *blocks = shared > f->dynamic_shared ? 0 : active_blocks(threads, shared);
  return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxPotentialBlockSize(int *grid, int *threads, CUfunction f, CUoccupancyB2DSize callback, size_t shared, int limit) {
  ENTER_FUNCTION(f);
  CHECK(!callback && !limit && shared <= f->dynamic_shared, INVALID_VALUE);
  *threads = 1024;
  *grid = MULTIPROCESSORS * active_blocks(*threads, shared);
  return CUDA_SUCCESS;
}

struct launch {
  CUfunction function;
  unsigned grid[3], block[3];
  char args[];
};

static CUresult run_launch(struct op *op) {
  struct launch *l = op->owned;
  const struct fake_kernel *k = l->function->kernel;
  CHECK(!l->function->module->handle.destroyed, INVALID_PC);
  CHECK(!k->run(k, l->grid, l->block, l->args), LAUNCH_FAILED);
  slept_ms += *k->slept / 1e6;
  return CUDA_SUCCESS;
}

static CUresult check_shape(const CUlaunchConfig *c, CUfunction f) {
  size_t blocks = (size_t)c->gridDimX * c->gridDimY * c->gridDimZ, threads = c->blockDimX * c->blockDimY * c->blockDimZ;
  CHECK(blocks && threads && threads <= 1024 && c->sharedMemBytes <= f->dynamic_shared, INVALID_VALUE);
  for (const CUlaunchAttribute *a = c->attrs; a < c->attrs + c->numAttrs; a++) {
    if (a->id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) {
      CHECK(a->value.cooperative == 1, INVALID_VALUE);
      CHECK(blocks <= MULTIPROCESSORS * active_blocks(threads, c->sharedMemBytes), COOPERATIVE_LAUNCH_TOO_LARGE);
      continue;
    }
    CHECK(a->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, INVALID_VALUE);
    unsigned size = a->value.clusterDim.x * a->value.clusterDim.y * a->value.clusterDim.z;
    CHECK(current->sm >= 90 && size && size <= (f->large_clusters ? 16 : 8) && blocks % size == 0, INVALID_CLUSTER_SIZE);
  }
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *c, CUfunction f, void **params, void **extra) {
  ENTER_FUNCTION(f);
  const struct fake_kernel *k = f->kernel;
  CUstream s = resolve(c->hStream);
  CHECK(s, INVALID_HANDLE);
  CHECK(!extra && (params || !k->count), INVALID_VALUE);
  CUresult result = check_shape(c, f);
  if (result) return result;
  size_t size = sizeof(struct launch) + (k->count ? k->offset[k->count - 1] + k->size[k->count - 1] : 0);
  struct launch *l = malloc(size);
  *l = (struct launch){f, {c->gridDimX, c->gridDimY, c->gridDimZ}, {c->blockDimX, c->blockDimY, c->blockDimZ}};
  for (size_t i = 0; i < k->count; i++) memcpy(l->args + k->offset[i], params[i], k->size[i]);
  TRY(enqueue(s, (struct op){.run = run_launch, .owned = l, .owned_size = size}));
  counts.launches++;
  return CUDA_SUCCESS;
}
