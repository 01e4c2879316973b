// Package stall keeps a long wait from being silent or endless: it is named in
// a warning at growing intervals, and ends at a limit if there is one.
package stall

import (
	"context"
	"fmt"
	"log/slog"
	"time"
)

// A Policy says how long something may take.
type Policy struct {
	// Warn is the time of the first warning. Each further one comes after twice as long.
	Warn time.Duration
	// Limit is when to give up, or zero for never.
	Limit time.Duration
	Log   *slog.Logger
}

type policyKey struct{}

// With returns a context that carries p to the code that does the waiting.
// Package mpi applies it to the ranks that a collective waits for.
func With(ctx context.Context, p Policy) context.Context {
	return context.WithValue(ctx, policyKey{}, p)
}

// From returns the policy that a context carries.
func From(ctx context.Context) (p Policy, ok bool) {
	p, ok = ctx.Value(policyKey{}).(Policy)
	return p, ok
}

// Watch calls warn at the policy's intervals until stop is called. The context
// that it returns ends at the policy's limit, with overdue as its cause.
func (p Policy) Watch(ctx context.Context, warn func(elapsed time.Duration), overdue error) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	var limit <-chan time.Time
	if p.Limit > 0 {
		limit = time.After(p.Limit)
	}
	start, stopped := time.Now(), make(chan struct{})
	go func() {
		defer close(stopped)
		for due := p.Warn; ; due *= 2 {
			select {
			case <-time.After(due - time.Since(start)):
				warn(due)
			case <-limit:
				cancel(overdue)
				return
			case <-ctx.Done():
				return
			}
		}
	}()
	return ctx, func() { cancel(nil); <-stopped }
}

// A RankError says that a collective call gave up on a rank, at its policy's limit.
type RankError struct {
	Rank   int // in the job
	Host   string
	Silent time.Duration
	// Relayed is set on all ranks but the one that gave up first, so that a job can print the error once.
	Relayed bool
}

func (e *RankError) Error() string {
	return fmt.Sprintf("rank %d on %s has shown no sign of life for %v, which is the timeout: it is stopped, or has not reached the call",
		e.Rank, e.Host, e.Silent)
}

// Ordinary is how long a compile, or the wait for another's, may take without a warning.
const Ordinary = 30 * time.Second

// A Reminder chooses the log levels for a wait that polls.
type Reminder struct {
	next    time.Duration
	started bool
}

// NewReminder returns a Reminder whose first warning is due after the given time.
func NewReminder(first time.Duration) *Reminder { return &Reminder{next: first} }

// Due reports whether a wait of this length should be logged now: as information
// at once, and then as a warning at growing intervals.
func (r *Reminder) Due(waited time.Duration) (level slog.Level, due bool) {
	if waited >= r.next {
		r.next, r.started = 2*waited, true
		return slog.LevelWarn, true
	}
	due, r.started = !r.started, true
	return slog.LevelInfo, due
}
