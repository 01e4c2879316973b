// A user of NVRTC that does what its arguments say, in order, and prints all that it
// learns. With -DLINKED it is linked against the library, and otherwise it uses dlsym.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void *scope = RTLD_DEFAULT;

#ifdef LINKED
#define FUNCTION(name) ({ extern int nvrtc##name(); nvrtc##name; })
#else
#define FUNCTION(name) ((int (*)())dlsym(scope, "nvrtc" #name))
#endif
#define OPTIONAL(name) ((int (*)())dlsym(scope, "nvrtc" #name))

enum { MAX = 32 };
struct list {
	int count;
	const char *items[MAX];
};
static struct job {
	const char *name, *source;
	struct list header_names, headers, expressions, options;
	int misuse, callback;
} job;

static void add(struct list *list, const char *item) { list->items[list->count++] = item; }

// The buffers have their exact size, so that a sanitizer sees a byte too many.
static void show(FILE *out, const char *kind, int (*get_size)(), int (*get)(), void *program) {
	if (!get_size)
		return;
	size_t size = 0;
	int status = get_size(program, &size);
	char *data = malloc(size);
	fprintf(out, "%s: %d %zu %d ", kind, status, size, get(program, data));
	unsigned long sum = 0;
	for (size_t i = 0; i < size; i++)
		sum = sum * 1099511628211ul + data[i];
	fprintf(out, "%lx\n", sum);
	if (strcmp(kind, "log") == 0 || strcmp(kind, "ptx") == 0)
		fprintf(out, "%.*s\n", (int)size, data);
	free(data);
}

static void show_all(FILE *out, void *program, const struct job *j) {
	show(out, "log", FUNCTION(GetProgramLogSize), FUNCTION(GetProgramLog), program);
	show(out, "ptx", FUNCTION(GetPTXSize), FUNCTION(GetPTX), program);
	show(out, "cubin", OPTIONAL(GetCUBINSize), OPTIONAL(GetCUBIN), program); // as a program that supports CUDA 10 does
	show(out, "ltoir", FUNCTION(GetLTOIRSize), FUNCTION(GetLTOIR), program);
	show(out, "optixir", FUNCTION(GetOptiXIRSize), FUNCTION(GetOptiXIR), program);
	show(out, "nvvm", OPTIONAL(GetNVVMSize), OPTIONAL(GetNVVM), program);
	show(out, "tileir", OPTIONAL(GetTileIRSize), OPTIONAL(GetTileIR), program);
	for (int i = 0; i < j->expressions.count; i++) {
		const char *lowered = "";
		int status = FUNCTION(GetLoweredName)(program, j->expressions.items[i], &lowered);
		fprintf(out, "lowered: %d %s\n", status, lowered);
	}
	size_t heap = 0;
	if (OPTIONAL(GetPCHCreateStatus))
		fprintf(out, "pch: %d %d\n", OPTIONAL(GetPCHCreateStatus)(program), OPTIONAL(GetPCHHeapSizeRequired)(program, &heap));
}

static void misuse(FILE *out, void *program, const struct job *j) {
	const char *lowered = NULL, *kept = NULL, *other[] = {"-arch=compute_80"};
	size_t size;
	void *none = NULL;
	FUNCTION(GetLoweredName)(program, j->expressions.items[0], &kept);
	fprintf(out, "%d ", FUNCTION(GetPTXSize)(program, NULL));
	fprintf(out, "%d ", FUNCTION(GetCUBIN)(program, NULL));
	fprintf(out, "%d ", FUNCTION(GetPTXSize)(NULL, &size));
	fprintf(out, "%d ", FUNCTION(GetLoweredName)(program, "never added", &lowered));
	fprintf(out, "%d ", FUNCTION(GetLoweredName)(program, NULL, &lowered));
	fprintf(out, "%d ", FUNCTION(AddNameExpression)(program, "late"));
	fprintf(out, "%d ", FUNCTION(CompileProgram)(NULL, 0, NULL));
	fprintf(out, "%d ", FUNCTION(CompileProgram)(program, -1, NULL));
	fprintf(out, "%d ", FUNCTION(CompileProgram)(program, 1, other));
	fprintf(out, "%d ", FUNCTION(CreateProgram)(NULL, "", "", 0, NULL, NULL));
	fprintf(out, "%d ", FUNCTION(CreateProgram)(&none, NULL, "", 0, NULL, NULL));
	fprintf(out, "%d ", FUNCTION(CreateProgram)(&none, "", "", 1, NULL, NULL));
	fprintf(out, "%d ", FUNCTION(DestroyProgram)(NULL));
	fprintf(out, "%d %s\n", FUNCTION(DestroyProgram)(&none), kept);
	show_all(out, program, j);
}

static int cancel(void *payload, void *unused) { return 1; }

static void compile(FILE *out, const struct job *j) {
	void *program = NULL;
	fprintf(out, "create: %d\n", FUNCTION(CreateProgram)(&program, j->source, j->name, j->headers.count, j->headers.items, j->header_names.items));
	for (int i = 0; i < j->expressions.count; i++)
		fprintf(out, "add: %d\n", FUNCTION(AddNameExpression)(program, j->expressions.items[i]));
	if (j->callback)
		fprintf(out, "callback: %d\n", OPTIONAL(SetFlowCallback)(program, cancel, NULL));
	if (j->misuse)
		show_all(out, program, j);
	fprintf(out, "compile: %d\n", FUNCTION(CompileProgram)(program, j->options.count, j->options.items));
	show_all(out, program, j);
	if (j->misuse)
		misuse(out, program, j);
	int status = FUNCTION(DestroyProgram)(&program);
	fprintf(out, "destroy: %d %p\n", status, program);
	fflush(out);
}

// Each thread compiles one of two variants, and returns what it would have printed.
static void *in_thread(void *number) {
	struct job mine = job;
	add(&mine.options, (long)number % 2 ? "-DN=1" : "-DN=2");
	char *text;
	size_t size;
	FILE *out = open_memstream(&text, &size);
	compile(out, &mine);
	fclose(out);
	return text;
}

static void in_threads(int count) {
	pthread_t threads[MAX];
	for (long i = 0; i < count; i++)
		pthread_create(&threads[i], NULL, in_thread, (void *)i);
	for (int i = 0; i < count; i++) {
		void *text;
		pthread_join(threads[i], &text);
		fputs(text, stdout);
		free(text);
	}
}

static volatile sig_atomic_t child_signals;
static void count_signal(int number) { child_signals++; }

int client(int argc, char **argv) {
	signal(SIGCHLD, count_signal);
	for (int i = 1; i < argc; i++) {
		const char *step = argv[i];
		fflush(stdout);
#define IS(word) (strcmp(step, word) == 0)
		if (IS("open") || IS("global")) {
			void *library = dlopen(argv[++i], RTLD_NOW | (IS("global") ? RTLD_GLOBAL : RTLD_LOCAL));
			if (!library)
				return fprintf(stderr, "%s\n", dlerror());
			scope = IS("global") ? RTLD_DEFAULT : library;
		} else if (IS("next")) {
			scope = RTLD_NEXT;
		} else if (IS("plugin")) { // the rest is for a copy of this program that is a library
			int (*inner)(int, char **) = dlsym(dlopen(argv[i + 1], RTLD_NOW | RTLD_LOCAL), "client");
			return inner(argc - i - 1, argv + i + 1);
		} else if (IS("source")) {
			job = (struct job){.source = argv[++i]};
		} else if (IS("name")) {
			job.name = argv[++i];
		} else if (IS("header")) {
			add(&job.header_names, argv[++i]);
			add(&job.headers, argv[++i]);
		} else if (IS("expression")) {
			add(&job.expressions, argv[++i]);
		} else if (IS("misuse") || IS("callback")) {
			job.misuse = IS("misuse"), job.callback = IS("callback");
		} else if (IS("compile")) {
			compile(stdout, &job);
		} else if (IS("threads")) {
			in_threads(atoi(argv[++i]));
		} else if (IS("fork")) { // the child does the rest, and then the parent does
			int status = 0;
			pid_t child = fork();
			if (child > 0 && (waitpid(child, &status, 0) < 0 || status != 0))
				return 1;
		} else if (IS("reopen")) { // as a daemon does
			for (int fd = 3; fd < 64; fd++)
				close(fd);
			for (int n = 0; n < 8; n++)
				open(argv[i + 1], O_WRONLY | O_CREAT, 0600);
			i++;
		} else if (IS("children")) {
			printf("children: %d, signals: %d\n", waitpid(-1, NULL, WNOHANG) >= 0, child_signals);
		} else if (IS("loader")) {
			void *found = dlsym(scope, "nvrtcCompileProgram");
			printf("found: %d, error: %d, ", found != NULL, dlerror() != NULL);
			printf("RTLD_NEXT sees what a plugin needs: %d, ", dlsym(RTLD_NEXT, "nvrtcVersion") != NULL);
			printf("RTLD_DEFAULT sees a plugin's own: %d\n", dlsym(RTLD_DEFAULT, "client") != NULL);
		} else if (IS("shell")) {
			if (system(argv[++i]) != 0)
				return 1;
		} else if (IS("cd")) {
			if (chdir(argv[++i]) != 0)
				return 1;
		} else {
			add(&job.options, step);
		}
	}
	return 0;
}

#ifdef ASAN_DEFAULTS
const char *__asan_default_options(void) { return "protect_shadow_gap=0"; } // which CUDA needs
#endif

int main(int argc, char **argv) { return client(argc, argv); }
