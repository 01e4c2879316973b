// Package retry paces the attempts at a request that may succeed if it is repeated.
package retry

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/kernelc/kernelc/internal/base/backoff"
)

// Attempts is the most that one request gets. If one attempt in ten fails, one
// request in 100,000 does, and a server that is down costs a third of a second.
const Attempts = 5

const (
	firstPause = 20 * time.Millisecond
	// budget bounds the sum of one request's pauses.
	budget = 10 * time.Second
)

// A Backoff belongs to one request. The zero value is ready to use.
type Backoff struct {
	failures int
	paused   time.Duration
}

// Wait pauses after a failed attempt, for at least the given time, and reports
// whether to make another. It returns false at once if the attempts are used up,
// or if the pause would outlast the budget or the deadline of ctx.
func (b *Backoff) Wait(ctx context.Context, atLeast time.Duration) bool {
	// The jitter keeps the ranks of a job, which fail together, from returning together.
	mean := max(firstPause<<b.failures, atLeast/8)
	pause := atLeast + mean/2 + rand.N(mean)
	b.failures++
	b.paused += pause
	if b.failures >= Attempts || b.paused > budget {
		return false
	}
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < pause {
		return false
	}
	return backoff.Sleep(ctx, pause) == nil
}
