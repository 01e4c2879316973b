package collective

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"
)

// maxFailures bounds the failures that every rank is told of in full.
const maxFailures = 256

// A Tally is what some ranks did and met.
type Tally struct {
	Compiled int
	// Failures has each distinct one once, in order of the first rank to meet it.
	Failures []Failure
	// Subjects has what failed. In the job's tally, Failed counts them instead.
	Subjects map[ID]bool
	Failed   int
	Speakers Speakers
}

// Speakers has, for each matter that ranks would warn of, the first of those ranks.
type Speakers map[string]int

func (s Speakers) merge(other Speakers) Speakers {
	for matter, rank := range other {
		if s == nil {
			s = Speakers{}
		}
		if first, ok := s[matter]; !ok || rank < first {
			s[matter] = rank
		}
	}
	return s
}

// A Failure is something that went wrong. Two with the same ID are the same.
type Failure struct {
	ID     ID
	Detail []byte
	// Others counts the ranks that met it besides the first.
	Others int
}

// Add notes a failure of one rank. A zero subject stands for the rank itself.
func (t *Tally) Add(f Failure, subject ID) {
	if !slices.ContainsFunc(t.Failures, func(known Failure) bool { return known.ID == f.ID }) {
		t.Failures = append(t.Failures, f)
	}
	if subject == (ID{}) {
		return
	}
	if t.Subjects == nil {
		t.Subjects = map[ID]bool{}
	}
	t.Subjects[subject] = true
}

// A poll is the state of some ranks.
type poll struct {
	Busy      bool
	Cancelled *Cancelled
	Tally     Tally
}

func mergePolls(polls []poll) (all poll) {
	sum, index := &all.Tally, map[ID]int{}
	sum.Subjects = map[ID]bool{}
	for _, p := range polls {
		all.Busy = all.Busy || p.Busy
		all.Cancelled = cmp.Or(all.Cancelled, p.Cancelled)
		sum.Compiled += p.Tally.Compiled
		sum.Speakers = sum.Speakers.merge(p.Tally.Speakers)
		maps.Copy(sum.Subjects, p.Tally.Subjects)
		for _, f := range p.Tally.Failures {
			if i, known := index[f.ID]; known {
				sum.Failures[i].Others += 1 + f.Others
			} else if len(sum.Failures) < maxFailures {
				index[f.ID] = len(sum.Failures)
				sum.Failures = append(sum.Failures, f)
			}
		}
	}
	return all
}

func finishPoll(p poll) poll {
	if p.Tally.Failed, p.Tally.Subjects = len(p.Tally.Subjects), nil; p.Busy {
		p.Tally = Tally{}
	}
	return p
}

// await runs work on every rank, and returns once all have finished theirs. An
// idle rank goes straight to the next poll and sleeps there until the busy ones
// come. If any is cancelled, so is the work of all. tally may be nil.
func (r *run) await(work func(ctx context.Context), tally func() Tally) Tally {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work(r.work)
	}()
	defer func() {
		if r.net.err != nil {
			r.cancel(r.net.err)
		}
		<-done
	}()
	for {
		mine := poll{Busy: true}
		timer := time.NewTimer(r.Poll)
		select {
		case <-done:
			if mine.Busy = false; tally != nil {
				mine.Tally = tally()
			}
		case <-timer.C:
		}
		timer.Stop()
		if err := r.ctx.Err(); err != nil {
			mine.Cancelled = &Cancelled{Rank: r.Rank, Host: r.Host, Timeout: errors.Is(err, context.DeadlineExceeded)}
		}
		all := reduce(&r.net, mine, mergePolls, finishPoll)
		if all.Cancelled != nil {
			r.cancel(all.Cancelled)
		}
		if r.net.err != nil || !all.Busy {
			return all.Tally
		}
	}
}
