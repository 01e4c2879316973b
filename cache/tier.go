package cache

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/internal/base/handover"
)

// How long a Store other than a Dir may take over a call without reporting
// progress. Lock gets longer, since it may be waiting for another's compile.
const (
	storeTimeout = 15 * time.Second
	lockTimeout  = 5 * time.Minute
)

// A Tier makes a Store safe to depend on. When the store is full, read-only,
// absent or hung, the Tier logs one warning, and then misses, drops the record
// or goes without the lock. It keeps trying, so a store that can only be read
// still gives hits and one that recovers is used again.
//
// Get, Put and Lock return when their context ends, even if the store ignores it.
// A Dir counts as hung after 5 seconds without progress, and the stores of the
// packages remote, s3 and redis judge their own. Any other store has 15 seconds
// for Get or Put, and 5 minutes for Lock. A Tier never closes its store.
type Tier struct {
	name     string
	store    Store
	dir      *Dir // store, if it is one
	watchdog *watchdog
	// lockWatchdog is separate, so that a store whose locks hang still gives hits.
	lockWatchdog *watchdog
	logger       *slog.Logger

	warned    atomic.Bool
	checkedFS atomic.Bool // local is known
	local     atomic.Bool // dir is on a local disk, where reads do not hang
}

// NewTier wraps store. The name appears in the warning. A nil logger discards it.
func NewTier(name string, store Store, logger *slog.Logger) *Tier {
	t := &Tier{name: name, store: store, watchdog: &watchdog{timeout: storeTimeout}, logger: orDiscard(logger)}
	t.lockWatchdog = &watchdog{timeout: lockTimeout}
	if dir, ok := store.(*Dir); ok {
		t.dir, t.watchdog, t.lockWatchdog = dir, dir.watchdog, dir.watchdog
	}
	return t
}

// Name returns the name given to NewTier.
func (t *Tier) Name() string { return t.name }

// Get implements Store. The error is ErrNotFound, ErrDamaged, ErrNewerFormat or that of ctx.
func (t *Tier) Get(ctx context.Context, key Key) (data []byte, err error) {
	data, err = t.Read(ctx, key)
	switch {
	case err == nil || isMiss(err):
		return data, err
	case ctx.Err() != nil:
		return nil, ctx.Err()
	}
	return nil, ErrNotFound
}

// Read is Get for a caller that must not take a failure for an absent record, as
// one that is about to write. It logs the store's failure, and also returns it.
func (t *Tier) Read(ctx context.Context, key Key) (data []byte, err error) {
	if t.local.Load() && t.watchdog.hung.Load() == 0 {
		data, err = t.store.Get(ctx, key) // A watchdog would cost more than the read.
	} else {
		data, err = watch(ctx, t.watchdog, func(ctx context.Context) ([]byte, error) {
			t.checkFS()
			return t.store.Get(ctx, key)
		}, nil)
	}
	if err == nil || isMiss(err) {
		return data, err
	}
	return nil, cmp.Or(t.logFailure(ctx, "read", err), err)
}

func (t *Tier) checkFS() {
	if t.dir != nil && !t.checkedFS.Swap(true) {
		fs, _, err := fileSystemAt(t.dir.sys, t.dir.Path())
		t.local.Store(err == nil && fs.kind == localDisk)
	}
}

// Put implements Store. The only error is that of ctx.
func (t *Tier) Put(ctx context.Context, key Key, data []byte) error {
	if t.Write(ctx, key, data) == nil {
		return nil
	}
	return ctx.Err()
}

// Write is Put for a caller that must know why a record was dropped. It logs the
// store's failure, and also returns it.
func (t *Tier) Write(ctx context.Context, key Key, data []byte) error {
	data = bytes.Clone(data) // The call may outlive ours.
	err := t.watchdog.run(ctx, func(ctx context.Context) error { return t.store.Put(ctx, key, data) })
	return cmp.Or(t.logFailure(ctx, "write", err), err)
}

// Lock implements Locker. It returns at once if the store cannot lock. The only
// error is that of ctx.
func (t *Tier) Lock(ctx context.Context, key Key) (unlock func(), err error) {
	locker, ok := t.store.(Locker)
	if !ok || t.watchdog.hung.Load() > 0 {
		return func() {}, ctx.Err()
	}
	unlock, err = watch(ctx, t.lockWatchdog, func(ctx context.Context) (func(), error) {
		return locker.Lock(ctx, key)
	}, func(unlock func()) { unlock() })
	if err != nil {
		handover.Report(ctx, false)
		return func() {}, t.logFailure(ctx, "lock", err)
	}
	release := sync.OnceFunc(unlock)
	return func() {
		ctx := context.WithoutCancel(ctx)
		err := t.watchdog.run(ctx, func(context.Context) error { release(); return nil })
		if err != nil {
			go release() // The watchdog may have refused the call, and the lock must not be kept alive for ever.
		}
		_ = t.logFailure(ctx, "unlock", err)
	}, nil
}

// logFailure logs the store's failure, and returns an error only if ctx has ended.
func (t *Tier) logFailure(ctx context.Context, op string, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	level := slog.LevelDebug
	if !t.warned.Swap(true) {
		level = slog.LevelWarn
	}
	logger := t.logger.With("tier", t.name)
	if t.dir != nil {
		logger = logger.With("path", t.dir.Path())
	}
	logger.Log(ctx, level, "cannot "+op+" the cache; carrying on", "error", err, "advice", advice(err))
	return nil
}

func advice(err error) string {
	switch {
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		return "free some space, or lower the cache's limits and prune it"
	case errors.Is(err, unix.EROFS), errors.Is(err, unix.EACCES), errors.Is(err, unix.EPERM):
		return "check its permissions, unless it is meant to be read-only"
	}
	return "run kernelc doctor"
}
