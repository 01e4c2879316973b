// The helper is a kernelc process that serves one process of the program. It is started
// at the first compile, and ends when its control socket is closed. Each compile has a
// socket of its own, which is sent over that one, so threads do not wait for each other.
#include "standin.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

// A helper that is at work says so every second. PATIENCE is how many seconds it may
// be silent. Counting ticks, not time, forgives a pause of the whole job.
#ifndef PATIENCE
#define PATIENCE 30
#endif

enum {
	MAX_STARTS = 3,
	EXIT_WAIT_MS = 5000, // for the helper to save its counters and finish its uploads
	STACK_SIZE = 64 << 10,
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
void lock(void) { pthread_mutex_lock(&mutex); }
void unlock(void) { pthread_mutex_unlock(&mutex); }

static int control = -1;
static ino_t control_inode;
static int starts;
static bool warned;

static ino_t inode_of(int fd) {
	struct stat status;
	return syscall(SYS_fstat, fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

// A program may close descriptors that it does not know, and use their numbers again.
static bool connected(void) { return control >= 0 && inode_of(control) == control_inode; }

static void disconnect(void) {
	if (connected())
		close(control);
	control = -1;
}

// The two ends stay clear of the standard descriptors, even if those are closed.
static bool make_pair(int ends[2]) {
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
		return false;
	for (int i = 0; i < 2; i++) {
		if (ends[i] <= STDERR_FILENO) {
			int low = ends[i];
			ends[i] = fcntl(low, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
			close(low);
		}
	}
	if (ends[0] >= 0 && ends[1] >= 0)
		return true;
	close(ends[0] >= 0 ? ends[0] : ends[1]);
	return false;
}

// The helper must be no child of the program, which would get its SIGCHLD or wait for it.
// So a go-between starts it and ends, and that one sends no signal. Both share the
// program's memory while the calling thread sleeps, as under posix_spawn.
struct launch {
	char *path, **env;
	int socket, error;
	char stacks[2][STACK_SIZE] __attribute__((aligned(16)));
};

__attribute__((no_sanitize_address)) static int become_helper(void *argument) {
	struct launch *l = argument;
	char *args[] = {"kernelc", "libnvrtc", NULL};
	// A terminal's signals are for the program. A new session would also get its own share of the processor.
	syscall(SYS_setpgid, 0, 0);
	syscall(SYS_dup3, l->socket, STDIN_FILENO, 0);
	syscall(SYS_close, STDOUT_FILENO);
	syscall(SYS_execve, l->path, args, l->env);
	l->error = errno;
	return 127;
}

__attribute__((no_sanitize_address)) static int go_between(void *argument) {
	struct launch *l = argument;
	int child = clone(become_helper, l->stacks[1] + STACK_SIZE, CLONE_VM | CLONE_VFORK | SIGCHLD, l);
	if (child < 0)
		l->error = errno;
	else if (l->error)
		syscall(SYS_wait4, child, NULL, 0, NULL);
	return 0;
}

// Returns the environment without the preloaded libraries, which are meant for the program.
static char **helper_environment(void) {
	size_t count = 0, kept = 0;
	while (environ[count])
		count++;
	char **env = calloc(count + 1, sizeof *env);
	for (size_t i = 0; env && i < count; i++) {
		if (strncmp(environ[i], "LD_PRELOAD=", strlen("LD_PRELOAD=")) != 0)
			env[kept++] = environ[i];
	}
	return env;
}

// Returns 0 or an error number.
static int launch(char *path, int socket) {
	struct launch *l = calloc(1, sizeof *l);
	char **env = helper_environment();
	int error = ENOMEM;
	if (l && env) {
		l->path = path, l->env = env, l->socket = socket;
		sigset_t all, before;
		sigfillset(&all);
		sigprocmask(SIG_SETMASK, &all, &before); // no handler may run in the two
		int child = clone(go_between, l->stacks[0] + STACK_SIZE, CLONE_VM | CLONE_VFORK, l);
		error = child < 0 ? errno : l->error;
		if (child > 0)
			waitpid(child, NULL, __WALL);
		sigprocmask(SIG_SETMASK, &before, NULL);
	}
	free(l), free(env);
	return error;
}

// The caller holds the lock.
static void warn(const char *problem, const char *cause) {
	const char *parts[] = {"kernelc: warning: NVRTC compiles without the cache: ", problem, cause, "\n"};
	struct iovec line[4];
	for (int i = 0; i < 4; i++)
		line[i] = (struct iovec){(void *)parts[i], strlen(parts[i])};
	if (!warned)
		warned = writev(STDERR_FILENO, line, 4) >= 0;
}

static bool start(void) {
	char *path = getenv("KERNELC_RUN");
	int ends[2];
	if (!path || !*path || starts >= MAX_STARTS || !make_pair(ends))
		return false;
	starts++;
	int error = launch(path, ends[1]);
	close(ends[1]);
	if (error) {
		close(ends[0]);
		warn("cannot start the kernelc that KERNELC_RUN names: ", strerror(error));
		return false;
	}
	control = ends[0], control_inode = inode_of(control);
	return true;
}

static bool send_socket(int socket) {
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(sizeof socket)];
	} rights = {.space = {0}};
	rights.header = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof socket), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
	memcpy(CMSG_DATA(&rights.header), &socket, sizeof socket);
	struct iovec byte = {"", 1};
	struct msghdr message = {.msg_iov = &byte, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights};
	return sendmsg(control, &message, MSG_NOSIGNAL | MSG_DONTWAIT) == 1;
}

// Returns a socket for one request, or -1. The caller holds the lock, so no forked child gets the helper's end.
static int open_call(void) {
	int ends[2];
	if (!make_pair(ends))
		return -1;
	bool sent = connected() && send_socket(ends[1]);
	if (!sent) {
		disconnect();
		sent = start() && send_socket(ends[1]);
	}
	close(ends[1]);
	if (!sent)
		close(ends[0]);
	return sent ? ends[0] : -1;
}

static long milliseconds(void) {
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

// Waits for an event, however often the program's signals interrupt.
static bool await(int socket, short event, long limit_ms) {
	struct pollfd wanted = {.fd = socket, .events = event};
	for (long end = milliseconds() + limit_ms; limit_ms > 0; limit_ms = end - milliseconds()) {
		if (poll(&wanted, 1, limit_ms) > 0)
			return true;
	}
	return false;
}

enum outcome { ANSWERED, LOST, SILENT };

static bool ready(int socket, short event) {
	for (int tick = 0; tick < PATIENCE; tick++) {
		if (await(socket, event, 1000))
			return true;
	}
	return false;
}

static enum outcome exchange(int socket, const struct buffer *request, struct buffer *reply) {
	for (size_t sent = 0; sent < request->size;) {
		if (!ready(socket, POLLOUT))
			return SILENT;
		ssize_t n = send(socket, request->data + sent, request->size - sent, MSG_NOSIGNAL | MSG_DONTWAIT);
		if (n < 0 && errno != EAGAIN)
			return LOST;
		sent += n > 0 ? n : 0;
	}
	shutdown(socket, SHUT_WR);
	while (reserve(reply, 64 << 10)) {
		if (!ready(socket, POLLIN))
			return SILENT;
		// The signs of life are zeros before the reply, so its first byte is read alone.
		ssize_t n = recv(socket, reply->data + reply->size, reply->size > 0 ? reply->capacity - reply->size : 1, MSG_DONTWAIT);
		if (n == 0 || (n < 0 && errno != EAGAIN))
			return n == 0 && reply->size > 0 ? ANSWERED : LOST;
		if (n > 0 && reply->data[0] != 0)
			reply->size += n;
	}
	return LOST;
}

bool ask_kernelc(const struct buffer *request, struct buffer *reply) {
	int cancellation;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	lock();
	int socket = open_call();
	unlock();
	enum outcome outcome = socket < 0 ? LOST : exchange(socket, request, reply);
	if (socket >= 0)
		close(socket);
	if (socket >= 0 && outcome != ANSWERED) {
		lock();
		warn("its kernelc process ", outcome == SILENT ? "does not answer" : "has ended");
		if (outcome == SILENT) // another would hang in the same place
			disconnect(), starts = MAX_STARTS;
		unlock();
	}
	pthread_setcancelstate(cancellation, NULL);
	return outcome == ANSWERED;
}

// A forked child that compiles gets a helper of its own.
static void in_child(void) {
	starts -= connected(); // the parent's has not failed
	disconnect();
	unlock();
}

// This is pthread_atfork, which itself is only in a static part of the C library.
int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void), void *owner);

__attribute__((constructor)) static void at_load(void) { __register_atfork(lock, unlock, in_child, NULL); }

// A launcher kills what is left of a job, so the program waits a moment for its helper.
__attribute__((destructor)) static void at_exit(void) {
	if (pthread_mutex_trylock(&mutex) != 0)
		return;
	if (connected() && shutdown(control, SHUT_WR) == 0)
		await(control, POLLIN, EXIT_WAIT_MS);
	disconnect();
	starts = MAX_STARTS;
	unlock();
}
