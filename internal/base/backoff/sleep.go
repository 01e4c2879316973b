package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// Sleep waits for d, unless ctx ends first, and returns ctx's error.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}

// Slowly is the pause between polls that cost somebody else, such as a file
// server. It never spins, and is random so that waiters do not poll in step.
// Being in proportion to the wait so far, it adds only a few percent to it.
func Slowly(ctx context.Context, waited, limit time.Duration) error {
	pause := max(min(waited/16, limit), time.Millisecond)
	return Sleep(ctx, pause/2+rand.N(pause/2))
}

// Attempts is the most that one request gets. If one attempt in ten fails, one
// request in 100,000 does, and a server that is down costs a third of a second.
const Attempts = 5

const (
	firstPause = 20 * time.Millisecond
	// budget bounds the sum of one request's pauses.
	budget = 10 * time.Second
)

// A Retry paces the attempts at one request that may succeed if it is repeated.
// The zero value is ready to use.
type Retry struct {
	failures int
	paused   time.Duration
}

// Wait pauses after a failed attempt, for at least the given time, and reports
// whether to make another. It returns false at once if the attempts are used up,
// or if the pause would outlast the budget or the deadline of ctx.
func (r *Retry) Wait(ctx context.Context, atLeast time.Duration) bool {
	// The jitter keeps the ranks of a job, which fail together, from returning together.
	mean := max(firstPause<<r.failures, atLeast/8)
	pause := atLeast + mean/2 + rand.N(mean)
	r.failures++
	r.paused += pause
	if r.failures >= Attempts || r.paused > budget {
		return false
	}
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < pause {
		return false
	}
	return Sleep(ctx, pause) == nil
}
