// A program reaches NVRTC's functions in two ways, and both lead to the wrappers here.
//
// It may look them up with dlsym. That is replaced by a function which hands out a
// wrapper wherever the real one found NVRTC's function.
//
// Or it is linked against them. Those references carry a version, such as
// libnvrtc.so.13, and the wrappers are exported under that version alone. So a program
// that only asks whether there is an NVRTC, with dlsym or a weak symbol, sees no change.
#include "standin.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#if defined(__x86_64__)
#define FIRST_GLIBC "GLIBC_2.2.5"
#else
#define FIRST_GLIBC "GLIBC_2.17"
#endif

// A sanitizer's runtime calls dlsym before it is ready for instrumented code.
#define EARLY __attribute__((no_sanitize_address, no_sanitize_thread))

#define KIND_NAME(slot, kind) #kind,
const char *const kind_names[KIND_COUNT] = {KINDS(KIND_NAME, )};

typedef void *dlsym_function(void *, const char *);

// Returns the dlsym that the program would call without the stand-in.
EARLY static dlsym_function *next_dlsym(void) {
	static dlsym_function *known;
	dlsym_function *next = __atomic_load_n(&known, __ATOMIC_RELAXED);
	if (!next) {
		dlsym_function *glibc = dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC);
		next = glibc(RTLD_NEXT, "dlsym");
		__atomic_store_n(&known, next, __ATOMIC_RELAXED);
	}
	return next;
}

static bool stat_path(const char *path, struct stat *status) { return syscall(SYS_newfstatat, AT_FDCWD, path, status, 0) == 0; }

bool library_is_on_disk(const struct library *library) {
	const struct stat *was = &library->status;
	struct stat is;
	return stat_path(library->path, &is) && is.st_dev == was->st_dev && is.st_ino == was->st_ino && is.st_size == was->st_size;
}

// Opens the loaded file that holds an address.
static void *open_at(const void *address, Dl_info *info) {
	return address && dladdr(address, info) ? dlopen(info->dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

// Returns the nvrtcCompileProgram of the library that defines a function, unless that is no
// NVRTC 12 or 13. It could be a tracer, or a library with NVRTC linked into it.
static void *compile_beside(const void *function) {
	Dl_info info, other;
	void *file = open_at(function, &info);
	if (!file)
		return NULL;
	void *compile = dlvsym(file, "nvrtcCompileProgram", "libnvrtc.so.13");
	if (!compile)
		compile = dlvsym(file, "nvrtcCompileProgram", "libnvrtc.so.12");
	bool own = compile && dladdr(compile, &other) && other.dli_fbase == info.dli_fbase;
	dlclose(file);
	return own ? compile : NULL;
}

// Looks a function up in a library, and notes if the process has one of that name which is
// not NVRTC's. Such a one may call the real function, which knows nothing of a served compile.
static void *read_function(struct library *library, void *file, const char *name) {
	void *first = next_dlsym()(RTLD_DEFAULT, name);
	library->intercepted |= first && !compile_beside(first);
	return next_dlsym()(file, name);
}

// Finds the file of a loaded library. The loader's name for it may lead elsewhere by now, so the
// kernel is asked first. That adds " (deleted)" to the path of a file that was replaced or removed.
static bool find_file(const Dl_info *info, char *path) {
	char start[24], line[PATH_MAX + 128], *mapped = NULL;
	int length = snprintf(start, sizeof start, "%08lx-", (unsigned long)info->dli_fbase);
	FILE *maps = fopen("/proc/self/maps", "re");
	while (maps && !mapped && fgets(line, sizeof line, maps))
		mapped = strncmp(line, start, length) == 0 ? strchr(line, '/') : NULL;
	if (maps)
		fclose(maps);
	if (mapped)
		mapped[strcspn(mapped, "\n")] = '\0';
	return realpath(mapped ? mapped : info->dli_fname, path);
}

// A wrapper has no argument to say which library it is for, so the first few libraries
// of a process each have a set of their own. dlsym leaves any further ones alone.
enum { SLOTS = 4 };
static const struct library *slots[SLOTS];
static const struct library *libraries;

static const struct library *find_library(const void *compile) {
	const struct library *library = libraries;
	while (library && (void *)library->CompileProgram != compile)
		library = library->next;
	return library;
}

static struct library *read_library(void *compile) {
	Dl_info info;
	void *file = open_at(compile, &info); // never closed, since its functions are kept
	struct library *library = file ? calloc(1, sizeof *library) : NULL;
	if (!library)
		return NULL;
#define READ_FUNCTION(slot, name, parameters, arguments) library->name = read_function(library, file, "nvrtc" #name);
#define READ_KIND(slot, kind)                                                                  \
	library->get_size[KIND_##kind] = read_function(library, file, "nvrtcGet" #kind "Size"); \
	library->get[KIND_##kind] = read_function(library, file, "nvrtcGet" #kind);
	FUNCTIONS(READ_FUNCTION, )
	KINDS(READ_KIND, )
	library->CompileProgram = compile;
	if (!find_file(&info, library->path) || !stat_path(library->path, &library->status))
		library->path[0] = '\0';
	return library;
}

// Returns the library whose nvrtcCompileProgram is at an address.
static const struct library *library_at(void *compile) {
	lock();
	const struct library *library = find_library(compile);
	unlock();
	struct library *fresh = library ? NULL : read_library(compile);
	if (!fresh)
		return library;

	lock();
	library = find_library(compile);
	if (!library) {
		fresh->next = libraries;
		fresh->number = libraries ? libraries->number + 1 : 0;
		if (fresh->number < SLOTS)
			slots[fresh->number] = fresh;
		library = libraries = fresh;
	}
	unlock();
	if (library != fresh)
		free(fresh);
	return library;
}

// Finds nvrtcCompileProgram as the loader would for a reference with a version, which
// a definition that has none also satisfies.
static void *find_compile(void *scope, const char *version) {
	void *compile = dlvsym(scope, "nvrtcCompileProgram", version);
	if (compile)
		return compile;
	compile = next_dlsym()(scope, "nvrtcCompileProgram");
	bool of_another = compile == dlvsym(scope, "nvrtcCompileProgram", "libnvrtc.so.12") ||
			  compile == dlvsym(scope, "nvrtcCompileProgram", "libnvrtc.so.13");
	return of_another ? NULL : compile;
}

static void *find_compile_and_close(void *file, const char *version) {
	if (!file)
		return NULL;
	void *compile = find_compile(file, version);
	dlclose(file);
	return compile;
}

const struct library *library_of(struct binding binding) {
	if (binding.library)
		return binding.library;
	// The loader searches the global scope, and then the libraries that the caller needs.
	// A tail call hides the caller, but the version is also the library's usual name.
	Dl_info info;
	void *compile = find_compile(RTLD_NEXT, binding.version);
	if (!compile)
		compile = find_compile_and_close(open_at(binding.caller, &info), binding.version);
	if (!compile)
		compile = find_compile_and_close(dlopen(binding.version, RTLD_LAZY | RTLD_NOLOAD), binding.version);
	const struct library *library = compile ? library_at(compile) : NULL;
	dlerror(); // the failures were not the program's
	return library;
}

// The wrappers for linked programs, such as linked13_GetPTX for nvrtcGetPTX@libnvrtc.so.13.

#define LINKED(major, name, parameters, function, ...)                                                                   \
	__asm__(".symver linked" #major "_" #name ", nvrtc" #name "@libnvrtc.so." #major);                                \
	EXPORT int linked##major##_##name parameters {                                                                   \
		return function((struct binding){NULL, "libnvrtc.so." #major, __builtin_return_address(0)}, __VA_ARGS__); \
	}
#define LINKED_FUNCTION(major, name, parameters, arguments) LINKED(major, name, parameters, on_##name, SPREAD arguments)
#define LINKED_KIND(major, kind)                                                                         \
	LINKED(major, Get##kind##Size, (void *handle, size_t *size), on_get_size, KIND_##kind, handle, size) \
	LINKED(major, Get##kind, (void *handle, char *data), on_get, KIND_##kind, handle, data)

FUNCTIONS(LINKED_FUNCTION, 12)
FUNCTIONS(LINKED_FUNCTION, 13)
KINDS(LINKED_KIND, 12)
KINDS(LINKED_KIND, 13)

// The wrappers that dlsym hands out, such as in0_GetPTX, and a table of them.

#define SLOT(slot, name, parameters, function, ...) \
	static int in##slot##_##name parameters { return function((struct binding){slots[slot], NULL, NULL}, __VA_ARGS__); }
#define EACH_SLOT(X, ...) X(0, __VA_ARGS__) X(1, __VA_ARGS__) X(2, __VA_ARGS__) X(3, __VA_ARGS__)
#define SLOT_FUNCTION(_, name, parameters, arguments) EACH_SLOT(SLOT, name, parameters, on_##name, SPREAD arguments)
#define SLOT_KIND(_, kind)                                                                                 \
	EACH_SLOT(SLOT, Get##kind##Size, (void *handle, size_t *size), on_get_size, KIND_##kind, handle, size) \
	EACH_SLOT(SLOT, Get##kind, (void *handle, char *data), on_get, KIND_##kind, handle, data)

FUNCTIONS(SLOT_FUNCTION, )
KINDS(SLOT_KIND, )

#define ROW(name) {"nvrtc" #name, {in0_##name, in1_##name, in2_##name, in3_##name}},
#define FUNCTION_ROW(_, name, parameters, arguments) ROW(name)
#define KIND_ROWS(_, kind) ROW(Get##kind##Size) ROW(Get##kind)

static const struct row {
	const char *name;
	void *wrappers[SLOTS];
} rows[] = {FUNCTIONS(FUNCTION_ROW, ) KINDS(KIND_ROWS, )};

// Returns what the real dlsym would find for a caller. A plugin also sees the libraries that it needs.
static void *find_for(const void *caller, void *scope, const char *name) {
	if (scope != RTLD_DEFAULT && scope != RTLD_NEXT)
		return next_dlsym()(scope, name);
	Dl_info info;
	void *plugin = open_at(caller, &info); // NULL for the executable
	void *function = scope == RTLD_DEFAULT || !plugin ? next_dlsym()(RTLD_DEFAULT, name) : NULL;
	if (plugin) {
		function = function ? function : next_dlsym()(plugin, name);
		dlclose(plugin);
	}
	return function;
}

// Returns the wrapper for what dlsym would find, or NULL if there is none.
__attribute__((noinline)) static void *find_wrapper(const void *caller, void *scope, const char *name) {
	for (const struct row *row = rows; row < rows + sizeof rows / sizeof *rows; row++) {
		if (strcmp(row->name, name) != 0)
			continue;
		void *compile = compile_beside(find_for(caller, scope, name));
		const struct library *library = compile ? library_at(compile) : NULL;
		dlerror();
		return library && library->number < SLOTS ? row->wrappers[library->number] : NULL;
	}
	return NULL;
}

// The real dlsym goes by its return address to tell what RTLD_NEXT and RTLD_DEFAULT
// mean. So it must be reached by a tail call, which takes -O2.
EARLY EXPORT void *dlsym(void *scope, const char *name) {
	bool maybe_ours = name[0] == 'n' && name[1] == 'v' && name[2] == 'r';
	void *wrapper = maybe_ours ? find_wrapper(__builtin_return_address(0), scope, name) : NULL;
	return wrapper ? wrapper : next_dlsym()(scope, name);
}

// For programs that use kernelc's own library, which loads NVRTC to fill the cache.
EXPORT void *kernelc_plain_dlsym(void *scope, const char *name) { return next_dlsym()(scope, name); }

// Without this, a program built with gcc's AddressSanitizer refuses to start behind any preloaded library.
EARLY EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
