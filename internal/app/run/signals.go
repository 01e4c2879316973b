//go:build cgo

package run

/*
#include <signal.h>
#include <string.h>

static sigset_t ignored, blocked;
static int saved;

// Constructors run before Go's runtime, and glibc gives them the program's arguments.
__attribute__((constructor)) static void save_signals(int argc, char **argv) {
	saved = argc > 1 && strcmp(argv[1], "run") == 0 && sigprocmask(SIG_SETMASK, NULL, &blocked) == 0;
	for (int number = 1; saved && number < NSIG; number++) {
		struct sigaction action;
		if (sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
			sigaddset(&ignored, number);
	}
}

static void restore_signals(void) {
	for (int number = 1; number < NSIG; number++) {
		if (sigismember(&ignored, number) == 1)
			signal(number, SIG_IGN);
	}
	if (saved)
		sigprocmask(SIG_SETMASK, &blocked, NULL);
}
*/
import "C"

// restoreSignals ignores and blocks, on the calling thread, the signals that this process was
// started with. Go takes over most of them, and exec would then give those their default action.
func restoreSignals() { C.restore_signals() }
