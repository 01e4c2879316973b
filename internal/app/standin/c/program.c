// What the wrappers do. The real library sees every call but a compile that kernelc
// serves, and the questions that its reply answers. If anything else is asked of such
// a program, the real library first catches up on the compile, and then answers itself.
//
// As with NVRTC, threads may use different programs at once, but not the same one.
// protocol.go has the grammar of requests and replies.
#include "standin.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PROTOCOL "kernelc libnvrtc 1"

enum verdict { PASSED_ON = 1, SERVED, REFUSED };

struct program {
	const struct library *library;
	void *handle;
	struct program *next;

	// The parts of a request. texts has the name, the source and the headers.
	struct buffer texts, expressions;
	size_t expression_count;
	bool has_callback, compiled;

	// The reply, and within it the tables of results by kind and of lowered names.
	struct buffer reply;
	struct span results, lowered;
	// The options of the compile that the real library has yet to see, each with its NUL.
	struct buffer options;
	int option_count;
	bool behind;
};

static struct program *programs;

// Returns the link that leads to a program, or to NULL. The caller holds the lock.
static struct program **link_to(const void *handle) {
	struct program **link = &programs;
	while (*link && (*link)->handle != handle)
		link = &(*link)->next;
	return link;
}

static struct program *find(const void *handle) {
	lock();
	struct program *p = *link_to(handle);
	unlock();
	return p;
}

static void forget(const void *handle) {
	lock();
	struct program **link = link_to(handle), *p = *link;
	if (p)
		*link = p->next;
	unlock();
	if (p) {
		release(&p->texts), release(&p->expressions), release(&p->reply), release(&p->options);
		free(p);
	}
}

static void catch_up(struct program *p) {
	const char **options = p->behind ? calloc(p->option_count + 1, sizeof *options) : NULL;
	if (!options)
		return;
	const char *option = p->options.data;
	for (int i = 0; i < p->option_count; i++, option += strlen(option) + 1)
		options[i] = option;
	p->behind = false;
	p->library->CompileProgram(p->handle, p->option_count, options);
	free(options);
}

// Returns the library that is to answer a call itself. p is NULL for a program that the stand-in does not know.
static const struct library *real(struct binding binding, struct program *p) {
	if (!p)
		return library_of(binding);
	catch_up(p);
	return p->library;
}

#define CALL(library, function, ...) ((library) && (library)->function ? (library)->function(__VA_ARGS__) : ERROR_INTERNAL)

int on_CreateProgram(struct binding binding, void **handle, const char *source, const char *name, int count,
		     const char *const *headers, const char *const *names) {
	const struct library *library = library_of(binding);
	int status = CALL(library, CreateProgram, handle, source, name, count, headers, names);
	if (status != SUCCESS)
		return status;
	forget(*handle); // an earlier one at this address may have been destroyed unseen
	struct program *p = calloc(1, sizeof *p);
	if (!p)
		return status;
	p->library = library, p->handle = *handle;
	put_string(&p->texts, name ? name : "");
	put_string(&p->texts, source);
	put_strings(&p->texts, count, names);
	put_strings(&p->texts, count, headers);
	lock();
	p->next = programs, programs = p;
	unlock();
	return status;
}

int on_DestroyProgram(struct binding binding, void **handle) {
	struct program *p = handle ? find(*handle) : NULL;
	const struct library *library = p ? p->library : library_of(binding);
	if (p)
		forget(*handle); // first, since another thread's next program may get the address
	return CALL(library, DestroyProgram, handle);
}

int on_AddNameExpression(struct binding binding, void *handle, const char *expression) {
	struct program *p = find(handle);
	const struct library *library = real(binding, p);
	int status = CALL(library, AddNameExpression, handle, expression);
	if (p && status == SUCCESS) {
		put_string(&p->expressions, expression);
		p->expression_count++;
	}
	return status;
}

int on_SetFlowCallback(struct binding binding, void *handle, void *callback, void *payload) {
	struct program *p = find(handle);
	const struct library *library = real(binding, p);
	if (p)
		p->has_callback = true;
	return CALL(library, SetFlowCallback, handle, callback, payload);
}

// Returns why a compile cannot be served, or "". kernelc is told even then, so that it can count it.
static const char *obstacle(const struct program *p) {
	if (p->compiled)
		return "the program was compiled before";
	if (p->has_callback)
		return "the program has a flow callback";
	if (p->library->intercepted)
		return "another library defines functions of NVRTC, as a tracer does";
	if (!library_is_on_disk(p->library))
		return "the library was replaced or removed after it was loaded";
	return "";
}

static void write_request(struct buffer *request, const struct program *p, int count, const char *const *options) {
	char dir[PATH_MAX];
	size_t variables = 0;
	while (environ && environ[variables])
		variables++;
	put_string(request, PROTOCOL);
	put_string(request, obstacle(p));
	put_string(request, p->library->path);
	put_string(request, getcwd(dir, sizeof dir) ? dir : "");
	put_raw(request, p->texts.data, p->texts.size);
	put_int(request, p->expression_count);
	put_raw(request, p->expressions.data, p->expressions.size);
	put_strings(request, count, options);
	put_strings(request, variables, (const char *const *)environ);
	request->broken |= p->texts.broken || p->expressions.broken;
}

// Keeps a whole reply that has results, and returns its verdict.
static enum verdict keep_reply(struct program *p, struct buffer *reply) {
	struct span reader = {reply->data, reply->size};
	size_t verdict = take_int(&reader);
	struct span results = reader;
	take_value(&reader, "");
	struct span lowered = reader;
	take_value(&reader, "");
	if (!reader.data || reader.size > 0 || (verdict != SERVED && verdict != REFUSED))
		return PASSED_ON;
	release(&p->reply);
	p->reply = *reply, p->results = results, p->lowered = lowered;
	*reply = (struct buffer){0};
	return verdict;
}

static enum verdict ask(struct program *p, int count, const char *const *options) {
	struct buffer request = {0}, reply = {0};
	write_request(&request, p, count, options);
	if (!request.broken && !p->compiled) {
		p->options.size = 0, p->option_count = count;
		for (int i = 0; i < count; i++)
			put_raw(&p->options, options[i], strlen(options[i]) + 1);
	}
	bool answered = !request.broken && !p->options.broken && ask_kernelc(&request, &reply);
	enum verdict verdict = answered ? keep_reply(p, &reply) : PASSED_ON;
	release(&request), release(&reply);
	return verdict;
}

int on_CompileProgram(struct binding binding, void *handle, int count, const char *const *options) {
	struct program *p = find(handle);
	const struct library *library = real(binding, p);
	switch (p && count >= 0 ? ask(p, count, options) : PASSED_ON) {
	case SERVED:
		p->compiled = p->behind = true;
		return SUCCESS;
	case REFUSED:
		return ERROR_COMPILATION;
	case PASSED_ON:
		break;
	}
	if (p) // the reply stays allocated, since the caller may hold lowered names
		p->compiled = true, p->results = p->lowered = (struct span){0};
	return CALL(library, CompileProgram, handle, count, options);
}

static struct span look_up(struct span table, const char *key) { return take_value(&table, key); }

static struct span result_of(const struct program *p, enum kind kind) { return p ? look_up(p->results, kind_names[kind]) : (struct span){0}; }

int on_get_size(struct binding binding, enum kind kind, void *handle, size_t *size) {
	struct program *p = find(handle);
	struct span result = result_of(p, kind);
	if (result.data && size) {
		*size = result.size;
		return SUCCESS;
	}
	const struct library *library = real(binding, p);
	return CALL(library, get_size[kind], handle, size);
}

int on_get(struct binding binding, enum kind kind, void *handle, char *data) {
	struct program *p = find(handle);
	struct span result = result_of(p, kind);
	if (result.data && data) {
		memcpy(data, result.data, result.size);
		return SUCCESS;
	}
	const struct library *library = real(binding, p);
	return CALL(library, get[kind], handle, data);
}

int on_GetLoweredName(struct binding binding, void *handle, const char *expression, const char **lowered) {
	struct program *p = find(handle);
	struct span name = p && expression && lowered ? look_up(p->lowered, expression) : (struct span){0};
	if (name.size > 0 && name.data[name.size - 1] == '\0') {
		*lowered = name.data;
		return SUCCESS;
	}
	const struct library *library = real(binding, p);
	return CALL(library, GetLoweredName, handle, expression, lowered);
}
