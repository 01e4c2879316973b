package search

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/tuning/record"
)

// An Explanation says whether a question is settled, and if not, why.
type Explanation struct {
	// Choice is the one that settles it, or else the nearest, or nil.
	Choice *record.Choice
	// Changes is empty if there would be no search.
	Changes []compiler.Change
}

// Explain compiles nothing. If the request has no choices, it reads the directories' records to find the nearest.
func (q *Question) Explain(ctx context.Context, c *compiler.Compiler) (*Explanation, error) {
	internals := record.InternalsOf(c)
	subjects, err := internals.Subjects(ctx, q.Space.Base)
	if err != nil {
		return nil, err
	}
	var nearest *Explanation
	consider := func(subject record.Subject, r *record.Record) {
		for i := range r.Choices {
			ch := &r.Choices[i]
			changes := q.changes(subject, r.Key == record.ChoicesKey(subject.Request), ch)
			if nearest == nil || len(changes) < len(nearest.Changes) {
				nearest = &Explanation{ch, changes}
			}
		}
	}
	for _, subject := range subjects {
		if r := internals.Tiers().Get(ctx, record.ChoicesKey(subject.Request), nil); r != nil {
			consider(subject, r)
		}
	}
	if nearest == nil {
		for r := range internals.Tiers().All(ctx) {
			if r.Label == subjects[0].Label {
				consider(subjects[0], r)
			}
		}
	}
	switch {
	case nearest == nil:
		return &Explanation{Changes: []compiler.Change{{Reason: "new", What: subjects[0].Label, Detail: "has no finished search in this cache"}}}, ctx.Err()
	case len(nearest.Changes) == 0:
		nearest.Changes, err = q.changedHeaders(ctx, c, nearest.Choice)
	}
	return nearest, err
}

func (q *Question) changes(subject record.Subject, sameRequest bool, ch *record.Choice) (changes []compiler.Change) {
	note := func(differs bool, reason compiler.Reason, what, detail string) {
		if differs {
			changes = append(changes, compiler.Change{Reason: reason, What: what, Detail: detail})
		}
	}
	sameBackend, sameProblem := ch.Backend == subject.Backend, maps.Equal(ch.Problem, q.Space.Problem)
	sameSpace := ch.Space == q.Space.Digest()
	note(ch.Target != q.Target, "gpu", q.Target.Model, "is another model than "+ch.Model)
	note(ch.Source != subject.Source, "source", subject.Label, "has changed")
	note(!sameRequest && ch.Source == subject.Source && ch.Arch == q.Target.Arch && sameBackend, "options", "the options", "have changed")
	note(!sameBackend || !sameToolchain(subject, ch), "toolchain", "the compiler", fmt.Sprintf("is no longer %s %s as it was then", ch.Backend, ch.Version))
	note(!sameSpace, "space", "the kernels, the defines or `where`", "have changed")
	note(!sameProblem, "problem", q.Space.Problem.String(), "is another problem than "+ch.Problem.String())
	note(sameProblem && sameSpace && ch.Setup != q.orderedSetup(), "setup", "the arguments, the launch, the check, the tag or the order of the lists", "have changed")
	note(!q.covered(ch), "budget", "the search", fmt.Sprintf("left variants untried or put off, after %d of them and %v", ch.Effort.Variants, ch.Effort.Time.Round(time.Second)))
	return changes
}

// changedHeaders asks the compiler about the variants that a choice is checked by.
func (q *Question) changedHeaders(ctx context.Context, c *compiler.Compiler, ch *record.Choice) ([]compiler.Change, error) {
	for _, check := range ch.Checks {
		e, err := c.Explain(ctx, requestFor(q.Space.Set, ch.Backend, check.Variant))
		switch {
		case err != nil:
			return nil, err
		case e.Hit && e.Key != check.Key:
			return []compiler.Change{{Reason: "header", What: "a header of " + check.String(), Detail: "has changed"}}, nil
		case !e.Hit && e.Changes[0].Reason == "header":
			return e.Changes, nil
		case !e.Hit:
			return []compiler.Change{{Reason: "evicted", What: check.String(), Detail: "has left the cache; it is compiled again, and tuned again only if a header has changed"}}, nil
		}
	}
	return nil, nil
}
