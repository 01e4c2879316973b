// Package lease makes locks of leases: it waits for one, renews it and releases it.
package lease

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/handover"
	"github.com/kernelc/kernelc/internal/base/stall"
)

// DefaultTTL is how long a lease outlives a holder that has died.
const DefaultTTL = 10 * time.Second

// ErrNone is the error of a Source that works, but has no leases to give.
var ErrNone = errors.New("there are no leases")

// Process names this process, as in cache.Lease.
func Process() string {
	host, _ := os.Hostname()
	return fmt.Sprintf("%d@%s", os.Getpid(), url.PathEscape(host))
}

// A Source grants leases. Its methods are those of a [Queue], and must return by
// themselves if the other side stalls. Take may choose another TTL, and a longer wait.
type Source interface {
	Take(ctx context.Context, key cache.Key, want cache.Lease, wait time.Duration) (cache.Lease, error)
	Release(ctx context.Context, key cache.Key, holder string) error
}

// A Locker is a [cache.Locker] on a Source.
type Locker struct {
	Source Source
	// Server names the source in logs.
	Server string
	// LockWait is the longest wait for a holder who does not renew.
	LockWait time.Duration
	// WarnAfter is how long a wait may last without a warning.
	WarnAfter time.Duration
	Log       *slog.Logger
}

// NewLocker returns a Locker. A zero lockWait means 30 seconds, and a nil log discards.
func NewLocker(source Source, server string, lockWait time.Duration, log *slog.Logger) *Locker {
	return &Locker{
		Source:    source,
		Server:    server,
		LockWait:  cmp.Or(lockWait, 30*time.Second),
		WarnAfter: stall.Ordinary,
		Log:       cmp.Or(log, slog.New(slog.DiscardHandler)),
	}
}

// Lock takes the lease on key, and renews it until unlock is called. It waits as
// long as another holder keeps renewing, and logs who that is. It returns without
// the lease if that holder has been silent for LockWait, or if there are no leases.
func (l *Locker) Lock(ctx context.Context, key cache.Key) (unlock func(), err error) {
	defer stall.Vouch(ctx)()
	want := cache.Lease{Holder: rand.Text(), Process: Process(), TTL: DefaultTTL}
	start, reminder := time.Now(), stall.NewReminder(l.WarnAfter)
	var other *cache.Lease // the lease for which this call waits, as it was last seen
	handover.Report(ctx, false)

	// The first attempt does not wait, so that even a brief holder is seen.
	for wait := time.Duration(0); ; wait = pollInterval {
		held, err := l.Source.Take(ctx, key, want, wait)
		switch {
		case errors.Is(err, ErrNone):
			return func() {}, nil
		case err != nil:
			return nil, err
		case held.Holder == want.Holder:
			// A holder who had been silent for long did not give the lease up: it ran out.
			handover.Report(ctx, other != nil && other.Idle < cmp.Or(other.TTL, held.TTL)/2)
			return l.hold(context.WithoutCancel(ctx), key, held), nil
		case handover.Observed(ctx) && other != nil && other.Process != held.Process && other.Idle < other.TTL/2:
			// The lease was given up, and another waiter has it. Taking it in turn would cost each two writes.
			handover.Report(ctx, true)
			return func() {}, nil
		case held.Idle >= l.LockWait:
			l.Log.DebugContext(ctx, "the holder of a lease is silent", "key", key, "idle", held.Idle)
			return func() {}, nil
		}
		other = &held
		if level, due := reminder.Due(time.Since(start)); due {
			pid, host, _ := strings.Cut(held.Process, "@")
			l.Log.Log(ctx, level, "waiting for another process", "host", host, "pid", pid, "server", l.Server)
		}
	}
}

// hold renews a lease in the background and returns the function that ends it.
// Failures are left to the lease's expiry: the worst outcome is a second compile.
func (l *Locker) hold(ctx context.Context, key cache.Key, mine cache.Lease) func() {
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		tick := time.NewTicker(max(min(mine.TTL, l.LockWait)/4, 25*time.Millisecond))
		defer tick.Stop()
		for {
			select {
			case <-stop:
				return
			case <-tick.C:
				// Never cancelled: a renewal that arrived after the release
				// would take the lease again.
				_, _ = l.Source.Take(ctx, key, mine, 0)
			}
		}
	}()
	return sync.OnceFunc(func() {
		close(stop)
		<-stopped
		_ = l.Source.Release(ctx, key, mine.Holder)
	})
}
