package search

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/base/errs"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/tuning/guide"
	"github.com/kernelc/kernelc/internal/tuning/record"
	"github.com/kernelc/kernelc/internal/tuning/space"
)

// DefaultVariants is the budget for a space that is too large to be searched whole.
const DefaultVariants = 1000

// leastTried is how many variants a budget of time lets fail before it ends a search without a winner.
const leastTried = 16

// The stages of a search, each named for what its compiles are for.
type stage int

const (
	starting stage = iota
	compilingReference
	exploring
	compilingFinalists
	timingFinalists
	finished
)

// A leader makes the plans of a group, and is the only one to know how its search stands.
type leader struct {
	task    *Task
	subject record.Subject
	tiers   record.Tiers
	timers  []int
	cores   int
	meter   meter
	stage   stage
	stored  *record.Choice // if there is no need to search

	guide     *guide.Guide
	first     space.Point
	size      int // zero for a space that is too large to list
	budget    record.Effort
	usedUp    record.Effort // the parts of the budget that could buy nothing more
	ledger    *ledger
	recalled  []space.Point  // stored trials that are yet to be compared with today's code
	compiled  []job          // to be measured in the next round
	turn      int            // of the timer that gets the next variant
	proposed  int            // variants in this run, not counting those that were recalled
	builders  map[string]int // the rank that compiled each variant, by its key
	finalists []*record.Trial
	builds    map[wire.Digest]built // of the finalists
	finals    map[wire.Digest][]time.Duration
}

func newLeader(ctx context.Context, c *compiler.Compiler, r *run) (*leader, error) {
	l := &leader{task: &r.Task, subject: r.subject, tiers: r.internals.Tiers(), timers: r.timers(), cores: r.cores(), budget: r.Budget, builders: map[string]int{}}
	switch a, err := r.Settled(ctx, c); {
	case err == nil:
		l.stored, l.subject, l.stage = &a.Choice, a.subject, finished
		return l, nil
	case !errors.Is(err, ErrNotTuned):
		return nil, err
	case r.subject.Toolchain == wire.Digest{}:
		return nil, errs.OfKind(compiler.ErrNotCached, fmt.Errorf("%w, and compiling is off (KERNELC_CACHE_ONLY)", err))
	}
	points, all, err := r.Space.Survey()
	if err != nil {
		return nil, errs.Invalid(err)
	}
	l.first = points[0]
	if all {
		l.size = len(points)
	} else if points = nil; l.budget == (record.Effort{}) {
		l.budget.Variants = DefaultVariants
	}
	l.guide = guide.New(r.Space.Space, points, 0)
	l.meter = meter{report: r.Progress, seen: map[string]bool{}}
	l.meter.Total = cmp.Or(min(l.size, l.budget.Variants), l.budget.Variants, l.size)
	if r.Reference == nil {
		l.open(ctx, wire.Digest{})
		l.stage = exploring
	}
	return l, nil
}

// open reads the stored trials. headers stands for those that the reference read.
func (l *leader) open(ctx context.Context, headers wire.Digest) {
	key := wire.Labelled("tuning trials")
	key.String(l.task.Target.Model)
	key.String(l.task.Space.Problem.String())
	for _, d := range [...]wire.Digest{l.subject.Request, l.subject.Toolchain, l.task.Setup, headers} {
		key.Digest(d)
	}
	l.ledger = openLedger(ctx, l.tiers, key.Sum(), l.subject.Label, l.task.Space.OrderedDigest())
	for _, t := range l.ledger.earlier {
		if p := l.task.Space.Point(t.Variant); p != nil {
			l.recalled = append(l.recalled, p)
		}
	}
	if l.budget.Variants > 0 && !l.whole() {
		l.meter.Total = max(l.budget.Variants-l.ledger.spentBefore.Variants, 0) + len(l.recalled)
	}
}

// whole reports whether the budget is certain to cover the space.
func (l *leader) whole() bool {
	return l.size > 0 && l.budget.Time == 0 && (l.budget.Variants == 0 || l.budget.Variants >= l.size)
}

// plan returns the work of the next round.
func (l *leader) plan() (p plan, err error) {
	switch l.stage {
	case starting:
		l.stage = compilingReference
		for _, rank := range l.timers {
			p.Compile = append(p.Compile, job{rank, l.task.Space.Complete(*l.task.Reference, l.first), true})
		}
		l.compiled = p.Compile
		return p, nil
	case compilingReference:
		l.stage = exploring
		fallthrough
	case exploring:
		if p, err = l.explore(); err != nil || !p.empty() {
			return p, err
		}
		return l.callFinalists()
	case compilingFinalists:
		if l.stage, p.Measure = timingFinalists, l.turns(); p.empty() {
			return l.callFinalists()
		}
		return p, nil
	case timingFinalists:
		if !l.judgeFinalists() {
			return l.callFinalists()
		}
		l.stage = finished
	}
	return plan{}, nil
}

func (l *leader) explore() (plan, error) {
	p := plan{Measure: l.compiled}
	l.compiled = nil
	best := l.ledger.ranked()
	if len(best) > 0 {
		p.Best = best[0].Time
	}
	if l.budget.Time > 0 && (len(best) > 0 || len(l.ledger.trials) >= leastTried) {
		p.Left = max(l.budget.Time-l.ledger.spent().Time, 1)
	}
	points, err := l.propose(p.Left == 1)
	for _, point := range points {
		p.Compile = append(p.Compile, job{Rank: l.timers[l.turn%len(l.timers)], Variant: l.task.Space.Variant(point)})
		l.turn++
	}
	return p, err
}

// propose returns the points to compile next.
func (l *leader) propose(late bool) (points []space.Point, err error) {
	// Cores are idle at the end of each round, so a round is long unless its results guide the next.
	long := max(8*l.cores, 4*len(l.timers))
	if l.ledger.outdated {
		l.recalled = nil
	}
	if n := min(long, len(l.recalled)); n > 0 {
		points, l.recalled = l.recalled[:n], l.recalled[n:]
		return slices.DeleteFunc(points, func(p space.Point) bool { return !l.guide.Take(p) }), nil
	}
	switch {
	case l.whole():
		return l.guide.Random(long)
	case late:
		return nil, nil
	}
	n := max(2*l.cores, len(l.timers))
	if l.budget.Variants > 0 {
		n = min(n, guide.Batch(l.budget.Variants), l.budget.Variants-l.ledger.spentBefore.Variants-l.proposed)
	}
	if n <= 0 {
		l.usedUp.Variants = l.budget.Variants
		return nil, nil
	}
	points, err = l.guide.Promising(n)
	if l.proposed += len(points); len(points) == 0 {
		l.usedUp = l.budget
	}
	return points, err
}

// hear takes in what a rank of the group has found.
func (l *leader) hear(ctx context.Context, rank int, m message) {
	switch l.stage {
	case compilingReference:
		if rank == l.timers[0] && len(m.Built) > 0 {
			l.open(ctx, m.Built[0].Inputs.Content)
			l.ledger.note(m.Built[0])
		}
	case exploring:
		for _, b := range m.Built {
			l.builders[b.Key()] = rank
			settled, isNew := l.ledger.add(b)
			if l.tell(settled); isNew {
				l.compiled = append(l.compiled, job{Rank: rank, Variant: b.Variant})
			}
		}
		for _, result := range m.Measured {
			l.tell(l.ledger.settle(result))
		}
		if l.ledger.saveDue() {
			l.save(ctx)
		}
	case compilingFinalists:
		for _, b := range m.Built {
			l.checkFinalist(b)
		}
	case timingFinalists:
		for _, result := range m.Measured {
			l.hearFinal(result)
		}
	}
}

func (l *leader) tell(settled []*record.Trial) {
	for _, t := range settled {
		l.guide.Tell(l.task.Space.Point(t.Variant), t.Time)
		l.meter.saw(*t)
	}
}

// save stores the trials so far, even after the context has ended.
func (l *leader) save(ctx context.Context) {
	if l.ledger != nil {
		l.ledger.save(context.WithoutCancel(ctx))
	}
}

// verdict stores the choice of a search that has finished, and returns it.
func (l *leader) verdict(ctx context.Context) *verdict {
	if l.stored != nil {
		return &verdict{Request: l.subject.Request, Choice: *l.stored, Storable: true}
	}
	v := &verdict{Request: l.subject.Request, Storable: !l.ledger.untracked, Measured: l.ledger.timings, Trials: l.ledger.save(ctx)}
	winner, spent := l.finalists[0], l.ledger.spent()
	v.Choice = record.Choice{
		Written: v.Trials.Written, Target: l.task.Target, Backend: l.subject.Backend, Version: l.ledger.version,
		Toolchain: l.subject.Toolchain, Source: l.subject.Source, Space: l.task.Space.Digest(), Setup: l.task.orderedSetup(),
		Trials: l.ledger.key, Problem: l.task.Space.Problem, Complete: l.ledger.complete(l.size), Large: l.size == 0, Winner: *winner,
		Effort: record.Effort{Variants: max(spent.Variants, l.usedUp.Variants), Time: max(spent.Time, l.usedUp.Time)},
	}
	v.Choice.Checks, v.Choice.Headers = l.ledger.checks(l.builds[winner.Digest])
	if v.Storable {
		l.tiers.Put(ctx, &record.Record{Key: record.ChoicesKey(v.Request), Label: l.subject.Label, Choices: record.Choices{v.Choice}})
	}
	return v
}
