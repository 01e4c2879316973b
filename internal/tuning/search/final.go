package search

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/tuning/measure"
	"github.com/kernelc/kernelc/internal/tuning/record"
)

// The times of a search are taken minutes apart and on several GPUs, beside compiles
// that keep the host busy. So the best few are measured again at the end, in turns
// and on the leader's GPU, and that alone decides among them.

const (
	maxFinalists = 8
	// margin is how many times the best time a finalist may have taken.
	margin = 1.25
	// Each finalist gets turnCount turns, or fewer if its kernel is slow.
	turnCount, slowTurnCount = 5, 3
	slowKernel               = 10 * time.Millisecond
)

// ErrNoWinner means that every variant that was tried was rejected.
var ErrNoWinner = errors.New("no variant works")

// callFinalists returns the plan that gives the leader their code.
func (l *leader) callFinalists() (p plan, _ error) {
	ranked := l.ledger.ranked()
	if len(ranked) == 0 {
		return p, fmt.Errorf("%s on %s: %w%s", l.subject.Label, l.task.Target.Model, ErrNoWinner, l.ledger.rejections())
	}
	l.stage, l.finalists, l.finals = compilingFinalists, nil, map[wire.Digest][]time.Duration{}
	l.builds = map[wire.Digest]built{}
	for _, t := range ranked {
		if _, twin := l.finals[t.Digest]; !twin && len(l.finalists) < maxFinalists && float64(t.Time) <= margin*float64(ranked[0].Time) {
			l.finalists, l.finals[t.Digest] = append(l.finalists, t), nil
			p.Compile = append(p.Compile, job{Rank: l.timers[0], Variant: t.Variant})
			// A node offers only what one of its ranks asks for, and the leader's should not compile it again.
			if builder := l.builders[t.Key()]; builder != l.timers[0] {
				p.Compile = append(p.Compile, job{Rank: builder, Variant: t.Variant})
			}
		}
	}
	return p, nil
}

// checkFinalist rejects one whose code is not what was measured, as after an edit during the search.
func (l *leader) checkFinalist(b built) {
	for _, t := range l.finalists {
		if t.Key() == b.Key() && t.Digest != b.Digest {
			t.Status, t.Time, t.Digest = record.NotCompiled, 0, wire.Digest{}
			t.Reason = cmp.Or(b.Reason, "its code changed during the search, or differs between the nodes")
			return
		}
	}
	l.builds[b.Digest] = b
}

// turns has each round of turns begin with another finalist.
func (l *leader) turns() (jobs []job) {
	count := turnCount
	if l.finalists[0].Time > slowKernel {
		count = slowTurnCount
	}
	for turn := range count {
		for i := range l.finalists {
			if t := l.finalists[(turn+i)%len(l.finalists)]; t.Status == record.Timed {
				jobs = append(jobs, job{Rank: l.timers[0], Variant: t.Variant})
			}
		}
	}
	return jobs
}

// hearFinal rejects for good a finalist that fails in any turn, as one with a race may.
func (l *leader) hearFinal(result measured) {
	if result.Status == record.Timed {
		l.finals[result.Digest] = append(l.finals[result.Digest], result.Time)
	} else {
		l.ledger.reject(result)
	}
}

// judgeFinalists puts the winner first, and reports whether any finalist is left.
func (l *leader) judgeFinalists() bool {
	l.finalists = slices.DeleteFunc(l.finalists, func(t *record.Trial) bool { return t.Status != record.Timed })
	for _, t := range l.ledger.trials {
		if times := l.finals[t.Digest]; t.Status == record.Timed && len(times) > 0 {
			t.Final = measure.Median(times)
		}
	}
	slices.SortStableFunc(l.finalists, func(a, b *record.Trial) int { return cmp.Compare(a.Final, b.Final) })
	return len(l.finalists) > 0
}
