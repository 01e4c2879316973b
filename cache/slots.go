package cache

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/kernelc/kernelc/internal/base/lockfile"
	"github.com/kernelc/kernelc/internal/base/rawfs"
)

// SlotsConfig describes Slots. The zero value is the cap that all of a user's
// processes on a node share.
type SlotsConfig struct {
	// Count is the number of slots. Zero means one for each of the machine's
	// cores, whatever this process is bound to, but no more than fit in its
	// memory or its control group's. A slot takes a GiB until Used says otherwise.
	Count int

	// Path is the directory in which processes meet. Empty means
	// kernelc-UID-slots under /dev/shm or /tmp; $TMPDIR is ignored, since it
	// often differs between jobs.
	Path string

	// LockWait and Logger are as in DirConfig.
	LockWait time.Duration
	Logger   *slog.Logger

	_ [0]func() // leaves room for fields that cannot be compared
}

// Slots caps how many compiles run at once on a node, across processes. Slots
// are locks, with a Dir's rules for dead and frozen holders. Where they cannot
// be had, the cap holds within this process only, after one warning.
type Slots struct {
	cfg   SlotsConfig
	locks lockfile.Locker

	setup  sync.Once
	paths  []string
	memory uint64        // that the slots share, or 0 if their number is fixed
	taken  chan struct{} // a semaphore for the slots that this process holds or waits for
	poller chan struct{} // its goroutines queue here, so that only one polls
	warn   sync.Once
}

// NewSlots returns the cap that cfg describes. It touches no file.
func NewSlots(cfg SlotsConfig) *Slots {
	cfg.Logger = orDiscard(cfg.Logger)
	s := &Slots{cfg: cfg, poller: make(chan struct{}, 1)}
	s.locks = lockfile.Locker{
		Sys: rawfs.Real(), Mkdir: func() error { return os.MkdirAll(s.cfg.Path, 0o700) }, Remove: os.RemoveAll,
		Wait: cmp.Or(max(cfg.LockWait, 0), defaultLockWait), MaxPoll: 25 * time.Millisecond,
		Logger: cfg.Logger, WarnAfter: time.Minute, Queue: true,
	}
	return s
}

func (s *Slots) prepare() {
	var err error
	if s.cfg.Path == "" {
		s.cfg.Path, err = privateTemp(s.locks.Sys, []string{"/dev/shm", "/tmp"}, "-slots", s.cfg.Logger)
	}
	count := s.cfg.Count
	if count <= 0 && err == nil {
		s.memory = machineMemory()
		count = slotsFor(machineCores(), s.memory, leastShare)
	} else if count <= 0 {
		count = slotsFor(machineCores(), machineMemory(), usualShare)
	}
	s.taken = make(chan struct{}, count)
	if err != nil {
		s.warnOnce(err)
		return
	}
	// Going downwards leaves the low slots to processes that may use only those.
	for i := count - 1; i >= 0; i-- {
		s.paths = append(s.paths, fmt.Sprintf("%s/%d%s", s.cfg.Path, i, lockSuffix))
	}
}

// Acquire waits for a free slot. The only error is that of ctx. Calling release
// again does nothing.
func (s *Slots) Acquire(ctx context.Context) (release func(), err error) {
	s.setup.Do(s.prepare)
	if err := enter(ctx, s.taken); err != nil {
		return nil, err
	}
	unlock, err := s.lock(ctx)
	if err != nil {
		if ctx.Err() != nil {
			<-s.taken
			return nil, ctx.Err()
		}
		s.warnOnce(err)
		unlock = func() {}
	}
	return sync.OnceFunc(func() {
		unlock()
		<-s.taken
	}), nil
}

func (s *Slots) lock(ctx context.Context) (unlock func(), err error) {
	if len(s.paths) == 0 {
		return func() {}, ctx.Err()
	}
	if err := enter(ctx, s.poller); err != nil {
		return nil, err
	}
	defer func() { <-s.poller }()

	// Only the process that holds the gate lock may take a slot. Otherwise one with a long
	// batch would take back each slot that it frees before anybody else looks.
	// The gate is quickly taken over, since all it guards is fairness.
	gate := s.locks
	gate.Wait = min(gate.Wait, lockfile.Grace)
	leave, err := gate.Acquire(ctx, s.cfg.Path+"/gate"+lockSuffix)
	if err != nil {
		return nil, err
	}
	defer leave()
	return s.locks.Acquire(ctx, s.paths[len(s.paths)-s.Count():]...)
}

func (s *Slots) warnOnce(err error) {
	s.warn.Do(func() { s.cfg.Logger.Warn("cannot cap compiles across processes; capping this one only", "error", err) })
}

func enter(ctx context.Context, semaphore chan<- struct{}) error {
	select {
	case semaphore <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
