// Package tuned is the core's side of tuning. It tells a search what its requests
// depend on, and takes the search's results along in bundles.
package tuned

import (
	"context"
	"crypto/sha256"
	"maps"
	"slices"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/stall"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/core/build"
	"github.com/kernelc/kernelc/internal/core/plan"
	"github.com/kernelc/kernelc/internal/core/store"
	"github.com/kernelc/kernelc/internal/tuning/record"
)

// Core implements [record.Internals]. Request is compiler.Request.
type Core[Request any] struct {
	// Plans normalises a request.
	Plans   func(Request) ([]*plan.Plan, error)
	Builder *build.Builder
	Store   *store.Store
	Policy  stall.Policy
}

// RankPolicy returns Policy.
func (c *Core[Request]) RankPolicy() stall.Policy { return c.Policy }

// Tiers returns the tiers of entries as tiers of results.
func (c *Core[Request]) Tiers() record.Tiers { return tiersOf(c.Store.Tiers()) }

func tiersOf(tiers []*store.Tier) (converted record.Tiers) {
	for _, t := range tiers {
		converted = append(converted, record.Tier{Tier: t.Bytes(), Dir: t.Dir})
	}
	return converted
}

// Subjects describes each of a request's plans.
func (c *Core[Request]) Subjects(ctx context.Context, req Request) ([]record.Subject, error) {
	plans, err := c.Plans(req)
	subjects := make([]record.Subject, len(plans))
	for i, pl := range plans {
		subjects[i] = record.Subject{Label: pl.Label, Backend: pl.Backend, Request: pl.ID, Source: sourceDigest(pl)}
		if c.Builder.CacheOnly {
			continue
		}
		tc, err := c.Builder.Toolchain(ctx, pl)
		if err != nil {
			return nil, err
		}
		subjects[i].Toolchain = tc.ID()
	}
	return subjects, err
}

func sourceDigest(pl *plan.Plan) wire.Digest {
	w := wire.Labelled("source")
	w.Digest(sha256.Sum256(pl.Job.Source))
	for _, name := range slices.Sorted(maps.Keys(pl.Job.Headers)) {
		w.String(name)
		w.Digest(sha256.Sum256(pl.Job.Headers[name]))
	}
	return w.Sum()
}

// Inputs describes the entry with a key, which has just been served for a request.
func (c *Core[Request]) Inputs(ctx context.Context, req Request, key cache.Key) record.Inputs {
	plans, err := c.Plans(req)
	if err != nil {
		return record.Inputs{}
	}
	q, err := c.Builder.Query(ctx, plans[0])
	if err != nil {
		return record.Inputs{}
	}
	e := c.Store.FindNear(ctx, &q.Want).Entry
	if e == nil || e.Key != key {
		return record.Inputs{}
	}
	return record.Inputs{Tracked: true, Source: sourceDigest(q.Plan), Headers: e.User.Recipe.ID, Content: e.User.Sum}
}

// FileSum implements record.Internals.
func (c *Core[Request]) FileSum(ctx context.Context, path string) (wire.Digest, error) {
	return c.Builder.Tracker.FileSum(ctx, path)
}
