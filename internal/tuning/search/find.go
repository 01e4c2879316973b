package search

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/tuning/record"
	"github.com/kernelc/kernelc/internal/tuning/variant"
)

// ErrNotTuned means that no stored choice answers a question.
var ErrNotTuned = errors.New("not tuned")

// A Question asks for the fastest variant for a problem, on a model of GPU.
type Question struct {
	Space  *variant.Space
	Target record.Target
	// Setup stands for the arguments, the launch and the check. It is zero where they are not known.
	Setup wire.Digest
	// Budget bounds a search in either or both ways. The zero value sets no bound.
	Budget record.Effort
}

// orderedSetup is the Setup of a choice. It includes the order of the lists, since
// what a reference leaves unsaid is as in the first variant.
func (q *Question) orderedSetup() wire.Digest {
	w := wire.Labelled("ordered setup")
	w.Digest(q.Setup)
	w.Digest(q.Space.OrderedDigest())
	return w.Sum()
}

// An Answer is a choice, with its winner ready to be loaded.
type Answer struct {
	record.Choice
	Label    string
	Request  compiler.Request
	Artifact *compiler.Artifact
	Symbol   string
	// Nearest says that the choice was made for another problem.
	Nearest bool
	// Searched says that the choice is new, and Measured how many timings that took before the final round.
	Searched bool
	Measured int
	// Leads says that this rank is the first with its model of GPU.
	Leads bool

	subject record.Subject
	trials  []record.Trial
}

func requestFor(set *variant.Set, backend string, v record.Variant) compiler.Request {
	req := set.Request(v)
	req.Backend = compiler.Backend(backend)
	return req
}

// requests returns those of the choice's checks.
func (a *Answer) requests(set *variant.Set) []compiler.Request {
	requests := make([]compiler.Request, len(a.Checks))
	for i, check := range a.Checks {
		requests[i] = requestFor(set, a.Backend, check.Variant)
	}
	return requests
}

func (a *Answer) adopt(set *variant.Set, winner *compiler.Artifact) error {
	kernel, err := kernelOf(winner, a.Winner.Kernel)
	a.Request, a.Artifact, a.Symbol = requestFor(set, a.Backend, a.Winner.Variant), winner, kernel.Symbol
	return err
}

// Recheck returns the winner's artifact, or nil if the source, a header or the compiler
// has changed since the choice was made. It changes nothing in the answer.
func (a *Answer) Recheck(ctx context.Context, c *compiler.Compiler, set *variant.Set) (winner *compiler.Artifact, _ error) {
	for i, check := range a.Checks {
		req := a.Request
		if i > 0 || a.Artifact == nil {
			req = requestFor(set, a.Backend, check.Variant)
		}
		artifact, err := c.Compile(ctx, req)
		if err != nil {
			if _, refused := errors.AsType[*compiler.CompileError](err); refused || errors.Is(err, compiler.ErrNotCached) {
				return nil, nil
			}
			return nil, err
		}
		if artifact.Key != check.Key {
			return nil, nil
		}
		winner = cmp.Or(winner, artifact)
	}
	return winner, nil
}

// ListTrials returns the trials of the variants in a space, the winner's first and then
// from best to worst. If they have left the cache, there is only the winner's.
func (a *Answer) ListTrials(ctx context.Context, c *compiler.Compiler, s *variant.Space) []record.Trial {
	list := slices.Clone(a.trials)
	if !a.Searched {
		if r := record.InternalsOf(c).Tiers().Get(ctx, a.Trials, nil); r != nil && r.Trials != nil {
			list = r.Trials.List
		}
	}
	winner := a.Winner.Key()
	list = slices.DeleteFunc(list, func(t record.Trial) bool { return t.Key() == winner || s.Point(t.Variant) == nil })
	slices.SortStableFunc(list, func(a, b record.Trial) int { return compareTrials(&a, &b) })
	return slices.Insert(list, 0, a.Winner)
}

// Settled returns the stored answer that leaves a search nothing to do: it is for the
// same problem and setup, and had as large a budget.
func (q *Question) Settled(ctx context.Context, c *compiler.Compiler) (*Answer, error) {
	return q.find(ctx, c, func(ch *record.Choice) bool {
		return maps.Equal(ch.Problem, q.Space.Problem) && ch.Setup == q.orderedSetup() && q.covered(ch)
	})
}

func (q *Question) covered(ch *record.Choice) bool {
	budget := q.Budget
	if ch.Large && budget == (record.Effort{}) {
		budget.Variants = DefaultVariants
	}
	return ch.Complete || budget.Variants > 0 && ch.Effort.Variants >= budget.Variants || budget.Time > 0 && ch.Effort.Time >= budget.Time
}

// Nearest returns the stored answer whose problem is nearest to the question's, with any budget,
// and any setup if the question has none. The conditions allow its winner for the question's problem.
func (q *Question) Nearest(ctx context.Context, c *compiler.Compiler) (*Answer, error) {
	return q.find(ctx, c, func(ch *record.Choice) bool {
		sameSetup := q.Setup == wire.Digest{} || ch.Setup == q.orderedSetup()
		return sameSetup && !math.IsInf(distance(ch.Problem, q.Space.Problem), 0) && q.Space.Point(ch.Winner.Variant) != nil
	})
}

// distance goes by ratios, so that 3,000 is nearer to 4,096 than to 2,048. It is infinite
// between problems whose sizes have other names.
func distance(a, b record.Problem) (squares float64) {
	for name, size := range a {
		other, ok := b[name]
		if !ok {
			return math.Inf(1)
		}
		ratio := math.Log((float64(size) + 1) / (float64(other) + 1))
		squares += ratio * ratio
	}
	if len(a) != len(b) {
		return math.Inf(1)
	}
	return squares
}

func (q *Question) find(ctx context.Context, c *compiler.Compiler, suits func(*record.Choice) bool) (*Answer, error) {
	internals := record.InternalsOf(c)
	subjects, err := internals.Subjects(ctx, q.Space.Base)
	if err != nil {
		return nil, err
	}
	for _, subject := range subjects {
		f := finder{q: q, c: c, subject: subject, space: q.Space.Digest(), suits: suits}
		var a *Answer
		// Further tiers are asked only for want of a choice for the very problem.
		internals.Tiers().Get(ctx, record.ChoicesKey(subject.Request), func(r *record.Record) bool {
			a, err = f.pick(ctx, r.Choices)
			return err != nil || a != nil && !a.Nearest
		})
		if a != nil || err != nil {
			return a, err
		}
	}
	return nil, fmt.Errorf("%s is %w for %s", subjects[0].Label, ErrNotTuned, q)
}

func (q *Question) String() string {
	if len(q.Space.Problem) == 0 {
		return q.Target.Model
	}
	return fmt.Sprintf("%s on %s", q.Space.Problem, q.Target.Model)
}

// A finder picks among the choices for one subject.
type finder struct {
	q       *Question
	c       *compiler.Compiler
	subject record.Subject
	space   wire.Digest
	suits   func(*record.Choice) bool
	// outdated holds the Headers of the choices that no longer hold. Finding that out takes a compile.
	outdated []wire.Digest
}

func (f *finder) pick(ctx context.Context, stored record.Choices) (*Answer, error) {
	var choices []*record.Choice
	for i := range stored {
		ch := &stored[i]
		if ch.Target == f.q.Target && sameToolchain(f.subject, ch) && ch.Space == f.space && f.suits(ch) {
			choices = append(choices, ch)
		}
	}
	problem := f.q.Space.Problem
	slices.SortStableFunc(choices, func(a, b *record.Choice) int {
		return cmp.Compare(distance(a.Problem, problem), distance(b.Problem, problem))
	})
	for _, ch := range choices {
		if slices.Contains(f.outdated, ch.Headers) {
			continue
		}
		a := &Answer{Choice: *ch, Label: f.subject.Label, Nearest: !maps.Equal(ch.Problem, problem), subject: f.subject}
		switch winner, err := a.Recheck(ctx, f.c, f.q.Space.Set); {
		case err != nil:
			return nil, err
		case winner != nil:
			return a, a.adopt(f.q.Space.Set, winner)
		case f.subject.Toolchain != wire.Digest{}: // where compiling is off, only this entry may be missing
			f.outdated = append(f.outdated, ch.Headers)
		}
	}
	return nil, nil
}

func sameToolchain(subject record.Subject, ch *record.Choice) bool {
	return subject.Toolchain == wire.Digest{} || subject.Toolchain == ch.Toolchain
}
