package store

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/errs"
	"github.com/kernelc/kernelc/internal/base/handover"
	"github.com/kernelc/kernelc/internal/base/timeline"
	"github.com/kernelc/kernelc/internal/base/turns"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/core/entry"
)

// Work describes the compile that a caller has in mind.
type Work struct {
	// ID is the same for callers that would produce the same entry.
	ID wire.Digest
	// MayBuild is false for a caller that only looks, and so needs no lock on a far tier.
	MayBuild bool
	// Private says that nothing will be stored, so that there is nothing to wait for.
	Private bool
	// Patience, if not zero, is the longest wait for another process's compile.
	Patience time.Duration
}

// A Claim is the right to do some work while others wait for the result.
type Claim struct {
	unlocks []func()
	flight  *flight // nil once the others have been let go
}

// FindOrClaim looks for an entry in tiers, and copies a hit to the nearer ones.
// It takes each tier's lock before it goes on to the next, so that one goroutine
// of a process, one process of a node and one node of a site get to the end. The
// caller must release the claim, whatever the result.
//
// Those who wait for a claim look again when it is released. If they still find
// nothing, the work gives nothing to share, and so they all go on at once: a
// source with a typo costs a job two compiles' time, and not one for each rank.
func (s *Store) FindOrClaim(ctx context.Context, w *entry.Want, work Work, tiers []*Tier) (r Result, c *Claim, err error) {
	// A compile error names paths, so goroutines share one only where those are the same.
	key := wire.Labelled("flight")
	key.Digest(work.ID)
	key.Digest(w.SearchPath.ID())
	c = new(Claim)
	if work.Private {
		return Result{Miss: entry.New}, c, ctx.Err()
	}
	if c.flight, err = s.flights.join(ctx, key.Sum()); err != nil {
		return r, c, err
	}

	r = s.Find(ctx, w, s.Memory)
	found := func(i int) bool {
		defer timeline.Step(ctx, "look in "+tiers[i].Name)()
		r = s.Find(ctx, w, tiers[i]).After(r)
		if r.Entry != nil {
			Publish(ctx, r.Entry, tiers[:i]...)
		}
		return r.Entry != nil
	}
	for i := 0; i < len(tiers) && r.Entry == nil; i++ {
		// Most requests that reach a far tier hit there, and need no lock.
		far := !slices.Contains(s.Node, tiers[i])
		locks := c.flight != nil && (work.MayBuild || !far)
		if !locks {
			found(i)
			continue
		}
		if far && found(i) {
			break
		}
		waited := c.lock(ctx, tiers[i], tiers[:i], work)
		if !found(i) && waited {
			c.Release(nil)
		}
	}
	if r.Entry == nil {
		err = ctx.Err()
	}
	return r, c, err
}

// heldByAnother is how long a lock may take before the requests behind this one in its batch go ahead.
const heldByAnother = 50 * time.Millisecond

// lock takes a tier's lock, and reports whether another process had its turn first.
func (c *Claim) lock(ctx context.Context, t *Tier, nearer []*Tier, work Work) (waited bool) {
	wait := ctx
	if work.Patience > 0 {
		var cancel context.CancelFunc
		wait, cancel = context.WithTimeout(ctx, work.Patience)
		defer cancel()
	}
	// Two tiers may be one directory or one server, and a request that holds one's
	// lock must not wait for it in the other. So the key has the tier's name, and
	// has it once more for each nearer tier that goes by the same name.
	key := wire.Labelled("lock")
	key.String(t.Name)
	key.Digest(work.ID)
	for _, other := range nearer {
		if other.Name == t.Name {
			key.String(other.Name)
		}
	}
	defer timeline.Step(ctx, "wait for the lock in "+t.Name)()
	defer time.AfterFunc(heldByAnother, func() { turns.Yield(ctx) }).Stop()
	wait, released := handover.Observe(wait)
	unlock, err := t.Lock(wait, key.Sum())
	if err != nil {
		return errors.Is(err, context.DeadlineExceeded)
	}
	c.unlocks = append(c.unlocks, func() { unlockWithin(ctx, unlock) })
	return released()
}

// Release lets the others go on. err is how the work ended. Calling it again does nothing.
func (c *Claim) Release(err error) {
	for _, unlock := range slices.Backward(c.unlocks) {
		unlock()
	}
	if c.flight != nil {
		c.flight.end(err)
	}
	c.unlocks, c.flight = nil, nil
}

// flights is to goroutines what a tier's locks are to processes. Unlike with
// singleflight, the waiters do not take the result but look for it, since their
// files may differ, and one caller's cancellation is not another's.
type flights struct{ active sync.Map } // of wire.Digest to *flight

type flight struct {
	end  func(error)
	done chan struct{}
	err  error
}

func (f *flight) await(ctx context.Context) error {
	defer timeline.Step(ctx, "wait for the same request")()
	turns.Yield(ctx)
	select {
	case <-f.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// join returns a flight that the caller must end, or nil if another goroutine
// has done the work meanwhile. If that met a compile error or its time
// limit, so does the caller.
func (f *flights) join(ctx context.Context, key wire.Digest) (*flight, error) {
	mine := &flight{done: make(chan struct{})}
	mine.end = func(err error) {
		f.active.Delete(key)
		mine.err = err
		close(mine.done)
	}
	for {
		value, taken := f.active.LoadOrStore(key, mine)
		if !taken {
			return mine, nil
		}
		ahead := value.(*flight)
		if err := ahead.await(ctx); err != nil {
			return nil, err
		}
		if _, refused := errors.AsType[*cuda.CompileError](ahead.err); refused || errors.Is(ahead.err, errs.ErrTimeout) {
			return nil, ahead.err
		}
		if _, broken := errors.AsType[*cuda.ToolchainError](ahead.err); broken || ahead.err == nil {
			return nil, nil
		}
	}
}
