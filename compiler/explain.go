package compiler

import (
	"context"
	"fmt"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/core/entry"
	"github.com/kernelc/kernelc/internal/core/explain"
	"github.com/kernelc/kernelc/internal/core/store"
)

// An Explanation says whether a request would hit, and if not, why.
type Explanation struct {
	Hit bool
	// Preprocessed says that the hit takes a run of the preprocessor.
	Preprocessed bool
	// Origin, Key, Backend and Version describe the entry that would be served
	// or, on a miss, the nearest one. With no such entry only Backend is set.
	Origin  Origin
	Key     cache.Key
	Backend Backend
	Version string
	// Changes lists what differs from that entry. A miss has one at least.
	Changes []Change
}

// A Change is one cause of a miss.
type Change struct {
	Reason Reason `json:"reason"`
	// What is the header, option or program, and Detail what became of it.
	What   string `json:"what"`
	Detail string `json:"detail"`
}

func (c Change) String() string { return fmt.Sprintf("%s: %s %s", c.Reason, c.What, c.Detail) }

// Explain looks a request up as Compile would, but never compiles. It may preprocess. If the
// request itself is new, it reads the directories' entries to find the nearest.
func (c *Compiler) Explain(ctx context.Context, req Request) (*Explanation, error) {
	if err := c.ready(ctx); err != nil {
		return nil, err
	}
	p := c.pipeline
	plans, err := p.plansOf(req)
	if err != nil {
		return nil, err
	}
	if _, found := p.memo.Granted(ctx, plans); found.Entry != nil {
		return explanationOfHit(found, false), nil
	}
	var misses []explain.Miss
	for _, pl := range plans {
		q, err := p.builder.Query(ctx, pl)
		if err != nil {
			return nil, err
		}
		found := p.store.Find(ctx, &q.Want, append([]*store.Tier{p.store.Memory}, p.store.Tiers()...)...)
		if found.Entry != nil {
			return explanationOfHit(found, false), nil
		}
		var second store.Result
		reuse := func(w *entry.Want) *entry.Entry {
			second = p.store.FindSecond(ctx, w, p.store.Tiers())
			return second.Entry
		}
		if p.builder.Peek(ctx, q, reuse) {
			return explanationOfHit(second, true), nil
		}
		misses = append(misses, explain.Miss{Query: q, Found: found})
	}
	return explanationOf(p.explainer.Explain(ctx, misses, p.store.Tiers())), ctx.Err()
}

func explanationOfHit(hit store.Result, preprocessed bool) *Explanation {
	x := explanationOf(&explain.Explanation{Backend: hit.Backend, Nearest: hit})
	x.Preprocessed = preprocessed
	return x
}

func explanationOf(x *explain.Explanation) *Explanation {
	result := &Explanation{Hit: len(x.Changes) == 0, Backend: Backend(x.Backend)}
	if near := x.Nearest; near.Entry != nil {
		result.Origin, result.Key, result.Version = Origin(near.Origin), near.Key, near.Version
	}
	result.Changes = convert(x.Changes, func(c explain.Change) Change { return Change{Reason(c.Reason), c.What, c.Detail} })
	return result
}
