package collective

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kernelc/kernelc/internal/base/timeline"
)

// maxFailures bounds the failures that every rank is told of in full.
const maxFailures = 256

// A Tally is what some ranks compiled, and what failed on them.
type Tally struct {
	Compiled int
	// Failures has each distinct one once, in order of the first rank to meet it.
	Failures []Failure
	// FailedTasks may have repeats. In the job's tally it is empty, and Failed counts the
	// distinct ones.
	FailedTasks []ID
	Failed      int
	// FirstToWarn has, for each topic that ranks want to warn of, the lowest of those ranks.
	FirstToWarn map[string]int
}

// A Failure is something that went wrong. Two with the same ID are the same.
type Failure struct {
	ID     ID
	Detail []byte
	// Others counts the ranks that met it besides the first.
	Others int
}

// Add notes a failure of one rank. task is zero if the rank as a whole failed.
func (t *Tally) Add(f Failure, task ID) {
	if !slices.ContainsFunc(t.Failures, func(known Failure) bool { return known.ID == f.ID }) {
		t.Failures = append(t.Failures, f)
	}
	if task != (ID{}) {
		t.FailedTasks = append(t.FailedTasks, task)
	}
}

// A poll says whether some ranks are still working, and whether one was cancelled. The
// last has their tally.
type poll struct {
	Busy      bool
	Cancelled *Cancelled
	Tally     Tally
	// While building, Room says that some leader has a core to spare, and Surplus that
	// some has work that could move.
	Room, Surplus bool
}

func mergePolls(polls []poll) (all poll) {
	sum, index := &all.Tally, map[ID]int{}
	sum.FirstToWarn = map[string]int{}
	for _, p := range polls {
		all.Busy, all.Room, all.Surplus = all.Busy || p.Busy, all.Room || p.Room, all.Surplus || p.Surplus
		all.Cancelled = cmp.Or(all.Cancelled, p.Cancelled)
		sum.Compiled += p.Tally.Compiled
		for topic, rank := range p.Tally.FirstToWarn {
			if first, ok := sum.FirstToWarn[topic]; !ok || rank < first {
				sum.FirstToWarn[topic] = rank
			}
		}
		sum.FailedTasks = append(sum.FailedTasks, p.Tally.FailedTasks...)
		for _, f := range p.Tally.Failures {
			if i, known := index[f.ID]; known {
				sum.Failures[i].Others += 1 + f.Others
			} else if len(sum.Failures) < maxFailures {
				index[f.ID] = len(sum.Failures)
				sum.Failures = append(sum.Failures, f)
			}
		}
	}
	slices.SortFunc(sum.FailedTasks, func(a, b ID) int { return bytes.Compare(a[:], b[:]) })
	sum.FailedTasks = slices.Compact(sum.FailedTasks)
	return all
}

func finishPoll(p poll) poll {
	p.Tally.Failed, p.Tally.FailedTasks = len(p.Tally.FailedTasks), nil
	if p.Busy {
		p.Tally = Tally{}
	}
	return p
}

// await runs work on every rank, and returns once all have finished theirs. tally may be nil.
func (r *run) await(stage string, work func(ctx context.Context), tally func() Tally) Tally {
	defer r.stage(stage)()
	done := make(chan struct{})
	go func() {
		defer close(done)
		work(r.work)
	}()
	defer r.finish(done)
	for {
		all := r.poll(done, func(mine *poll) {
			if !mine.Busy && tally != nil {
				mine.Tally = tally()
			}
		})
		if r.net.err != nil || !all.Busy {
			return all.Tally
		}
	}
}

// poll is one round of a stage, in which this rank's work ends by closing done. An
// idle rank goes straight to the poll and sleeps there until the busy ones come. If
// any is cancelled, so is the work of all.
func (r *run) poll(done <-chan struct{}, fill func(mine *poll)) poll {
	var mine poll
	select {
	case <-done:
		defer timeline.Step(r.ctx, "wait for other ranks")()
	case <-time.After(r.Poll):
		mine.Busy = true
	}
	fill(&mine)
	if err := r.ctx.Err(); err != nil {
		mine.Cancelled = &Cancelled{Rank: r.Rank, Host: r.Host, Timeout: errors.Is(err, context.DeadlineExceeded)}
	}
	all := reduce(&r.net, mine, mergePolls, finishPoll)
	if all.Cancelled != nil {
		r.cancel(all.Cancelled)
	}
	return all
}

// finish waits for this rank's work, which it cuts short if the network has failed.
func (r *run) finish(done <-chan struct{}) {
	if r.net.err != nil {
		r.cancel(r.net.err)
	}
	<-done
}
