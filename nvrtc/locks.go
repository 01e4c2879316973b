package nvrtc

import (
	"errors"
	"sync"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// A lockTracker frees the mutexes that nvJitLink forgets. Every release keeps one
// after refusing a unit, such as a cubin for another architecture, and the next
// link would wait for it for ever. Linking again on the same thread would get
// past the mutex, which is recursive, but can crash.
type lockTracker struct {
	imports         []importSlot
	plain, counting map[string]uintptr // the functions to bind, by name
	threads         sync.Map           // thread id -> how often it holds each mutex
}

const lockFunction, unlockFunction = "pthread_mutex_lock", "pthread_mutex_unlock"

func newLockTracker(c *libc, imports []importSlot) *lockTracker {
	t := &lockTracker{imports: imports, plain: map[string]uintptr{lockFunction: c.lock, unlockFunction: c.unlock}}
	t.counting = map[string]uintptr{lockFunction: t.counter(c.lock, 1), unlockFunction: t.counter(c.unlock, -1)}
	return t
}

func (t *lockTracker) counter(function uintptr, step int) uintptr {
	return purego.NewCallback(func(mutex uintptr) int32 {
		status := call(function, mutex)
		if held, ok := t.threads.Load(unix.Gettid()); ok && status == 0 {
			held.(map[uintptr]int)[mutex] += step
		}
		return status
	})
}

// track runs work, and then frees the mutexes that it left locked. Calls must not
// overlap. Counting is slow, so work should be short.
func (t *lockTracker) track(work func()) error {
	held := make(map[uintptr]int)
	t.threads.Store(unix.Gettid(), held)
	defer t.threads.Delete(unix.Gettid())
	_, err := rebind(t.imports, t.counting)
	if err == nil {
		work()
	}
	for mutex, count := range held {
		for range count {
			call(t.plain[unlockFunction], mutex)
		}
	}
	_, restoreErr := rebind(t.imports, t.plain)
	return errors.Join(err, restoreErr)
}
