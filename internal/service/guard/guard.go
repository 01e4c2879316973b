// Package guard makes the requests of a store on a network. It repeats those
// that fail in passing, and fails at once while the store is known to be down.
package guard

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kernelc/kernelc/internal/base/backoff"
	"github.com/kernelc/kernelc/internal/base/stall"
	"github.com/kernelc/kernelc/internal/base/transfer"
)

// Patience is how long a store may go without progress. It is less than kernelcd's
// clients have for kernelcd, so that they do not blame it for a frozen store.
const Patience = 2 * time.Second

const probeInterval = 250 * time.Millisecond

// A Refusal is an error with which the store has answered.
type Refusal struct {
	Err error
	// Transient says that the store may well agree a moment later.
	Transient bool
}

func (r *Refusal) Error() string { return r.Err.Error() }
func (r *Refusal) Unwrap() error { return r.Err }

// An Attempt makes a request once. It returns by itself if the store stalls, with
// transfer.ErrStalled. Any error but a *Refusal counts as one of the connection.
type Attempt func(context.Context) error

// A Guard is safe for concurrent use.
type Guard struct {
	name  string
	probe Attempt

	down    atomic.Pointer[error]
	probing atomic.Bool
	life    context.Context // ends at Close
	close   context.CancelFunc
	mu      sync.Mutex // orders the start of a prober and Close
	prober  sync.WaitGroup
}

// New returns a guard whose errors begin with name. probe is any cheap request.
func New(name string, probe Attempt) *Guard {
	g := &Guard{name: name, probe: probe}
	g.life, g.close = context.WithCancel(context.Background())
	return g
}

// Close stops the probing, and makes later calls fail.
func (g *Guard) Close() {
	g.mu.Lock()
	g.close()
	g.mu.Unlock()
	g.prober.Wait()
}

// Do makes a request.
func (g *Guard) Do(ctx context.Context, attempt Attempt) error {
	switch down := g.down.Load(); {
	case ctx.Err() != nil:
		return ctx.Err()
	case g.life.Err() != nil:
		return g.named(fs.ErrClosed)
	case down != nil:
		return g.named(*down)
	}
	defer stall.Vouch(ctx)()
	err := attempt(ctx)
	for retry := new(backoff.Retry); transient(err) && retry.Wait(ctx, 0); {
		err = attempt(ctx)
	}
	switch {
	case err == nil:
		return nil
	case ended(ctx):
		return ctx.Err()
	case !answered(err):
		g.suspect(err)
	}
	return g.named(err)
}

func (g *Guard) named(err error) error {
	if errors.Is(err, transfer.ErrStalled) {
		return fmt.Errorf("%s made no progress for %v", g.name, Patience)
	}
	return fmt.Errorf("%s: %w", g.name, err)
}

// ended reports whether ctx has ended. A connection may notice a deadline a moment
// before the context does, and the store must not be blamed for that.
func ended(ctx context.Context) bool {
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		<-ctx.Done()
	}
	return ctx.Err() != nil
}

func transient(err error) bool {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return refusal.Transient
	}
	return err != nil && transfer.Transient(err)
}

func answered(err error) bool {
	_, refused := errors.AsType[*Refusal](err)
	return err == nil || refused
}

// suspect probes the store until it answers. No caller waits for a probe.
func (g *Guard) suspect(err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.life.Err() != nil || g.probing.Swap(true) {
		return
	}
	g.down.Store(&err)
	g.prober.Go(func() {
		defer g.probing.Store(false)
		for {
			err := g.probe(g.life)
			if answered(err) {
				g.down.Store(nil)
				return
			}
			g.down.Store(&err)
			if backoff.Sleep(g.life, probeInterval) != nil {
				return
			}
		}
	})
}
