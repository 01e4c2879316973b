// The stand-in for libnvrtc. `kernelc run` preloads it into a program and all of its children.
//
// It loads no NVRTC. The program does that by its own rules, and the stand-in steps
// in only where a function of that library is bound (bind.c). Each nvrtcProgram is
// the real library's own. Only its compile is left to a kernelc process (helper.c),
// whose answer then serves the functions that ask for results (program.c).
//
// It is linked with no version of any symbol of the C library, so that one build
// loads under every glibc from 2.17 on. Call nothing that 2.17 lacks, such as stat.
#pragma once
#define _GNU_SOURCE

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

#define EXPORT __attribute__((visibility("default")))

// The values of nvrtcResult that the stand-in gives itself.
enum { SUCCESS = 0, ERROR_COMPILATION = 6, ERROR_INTERNAL = 11 };

// The results of a compile. Each has the functions nvrtcGetKIND and nvrtcGetKINDSize.
#define KINDS(X, slot) X(slot, ProgramLog) X(slot, PTX) X(slot, CUBIN) X(slot, LTOIR) X(slot, NVVM) X(slot, OptiXIR) X(slot, TileIR)

#define KIND_CONSTANT(slot, kind) KIND_##kind,
enum kind { KINDS(KIND_CONSTANT, ) KIND_COUNT };

// The functions that are wrapped, each with its parameters and its arguments. All others
// give the same whether or not a program has been compiled, and are left alone.
#define FUNCTIONS(X, slot)                                                                                                    \
	X(slot, CreateProgram,                                                                                                \
	  (void **handle, const char *source, const char *name, int count, const char *const *headers, const char *const *names), \
	  (handle, source, name, count, headers, names))                                                                      \
	X(slot, DestroyProgram, (void **handle), (handle))                                                                    \
	X(slot, AddNameExpression, (void *handle, const char *expression), (handle, expression))                              \
	X(slot, SetFlowCallback, (void *handle, void *callback, void *payload), (handle, callback, payload))                  \
	X(slot, CompileProgram, (void *handle, int count, const char *const *options), (handle, count, options))              \
	X(slot, GetLoweredName, (void *handle, const char *expression, const char **lowered), (handle, expression, lowered))

#define SPREAD(...) __VA_ARGS__
#define FUNCTION_FIELD(slot, name, parameters, arguments) int(*name) parameters;

// A library is a real NVRTC. It never changes, and is never unloaded or freed.
struct library {
	FUNCTIONS(FUNCTION_FIELD, )
	int (*get_size[KIND_COUNT])(void *handle, size_t *size);
	int (*get[KIND_COUNT])(void *handle, char *data);

	char path[PATH_MAX]; // empty if the file could not be found
	struct stat status;  // of the file, when the library was first seen
	bool intercepted;    // another library defines one of its functions
	int number;          // among the libraries of the process
	const struct library *next;
};

// A binding says which library the caller of a wrapper meant: either it is known, or
// the caller was linked against a version of NVRTC's symbols.
struct binding {
	const struct library *library;
	const char *version;
	const void *caller;
};

// bind.c

extern const char *const kind_names[KIND_COUNT];
// Returns NULL if no such library is loaded.
const struct library *library_of(struct binding binding);
// Reports whether the library's path still leads to the file that was loaded.
bool library_is_on_disk(const struct library *library);

// program.c

#define FUNCTION_PROTOTYPE(slot, name, parameters, arguments) int on_##name(struct binding binding, SPREAD parameters);
FUNCTIONS(FUNCTION_PROTOTYPE, )
int on_get_size(struct binding binding, enum kind kind, void *handle, size_t *size);
int on_get(struct binding binding, enum kind kind, void *handle, char *data);

// wire.c has the encoding of Go's package wire.

// A buffer grows as it is written to. Once memory has run out, it stays broken.
struct buffer {
	char *data;
	size_t size, capacity;
	bool broken;
};

// A span is bytes that belong to someone else. A reader that meets a fault sets data to NULL.
struct span {
	const char *data;
	size_t size;
};

bool reserve(struct buffer *b, size_t more);
void put_raw(struct buffer *b, const void *data, size_t size);
void put_int(struct buffer *b, size_t n);
void put_string(struct buffer *b, const char *text);
void put_strings(struct buffer *b, size_t count, const char *const *texts);
void release(struct buffer *b);
size_t take_int(struct span *reader);
struct span take_bytes(struct span *reader);
// Reads a list of keys and values, and returns the value of key. Its data is NULL if there is none.
struct span take_value(struct span *reader, const char *key);

// helper.c

// One lock guards all that threads share. It is never held across a call of NVRTC or
// of the loader, or while kernelc compiles.
void lock(void);
void unlock(void);
// Sends a request to this process's kernelc, and reads its reply. False means that kernelc failed.
bool ask_kernelc(const struct buffer *request, struct buffer *reply);
