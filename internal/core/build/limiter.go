package build

import (
	"context"

	"golang.org/x/sync/semaphore"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/timeline"
	"github.com/kernelc/kernelc/internal/base/turns"
)

// A Limiter bounds the simultaneous compiles of one process, and says where they run.
type Limiter struct {
	jobs    int
	running *semaphore.Weighted
	cpus    []int
}

// NewLimiter returns a Limiter for compiles on cpus, or for nil, wherever this process may run.
func NewLimiter(jobs int, cpus []int) *Limiter {
	return &Limiter{jobs, semaphore.NewWeighted(int64(jobs)), cpus}
}

// Width is how many requests to serve at a time. It exceeds the number of
// compiles, since many requests only wait for a tier or for another process.
func (l *Limiter) Width() int { return 2*l.jobs + 2 }

// Slots is how many compiles can run at a time, on a node with the given cap.
func (l *Limiter) Slots(node *cache.Slots) int { return min(l.jobs, node.Count()) }

// acquire waits for a request's turn in its batch, then for room in this process, and then on the node.
func (l *Limiter) acquire(ctx context.Context, node *cache.Slots) (release func(), err error) {
	defer timeline.Step(ctx, "wait for a core")()
	turns.Take(ctx, func() { release, err = l.enter(ctx, node) })
	return release, err
}

func (l *Limiter) enter(ctx context.Context, node *cache.Slots) (release func(), err error) {
	if err := l.running.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	free, err := node.Acquire(ctx)
	if err != nil {
		l.running.Release(1)
		return nil, err
	}
	return func() { free(); l.running.Release(1) }, nil
}
