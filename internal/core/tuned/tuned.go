// Package tuned is the core's side of tuning. It tells a search what its requests
// depend on, and takes the search's results along in bundles.
package tuned

import (
	"context"
	"crypto/sha256"
	"maps"
	"slices"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/core/build"
	"github.com/kernelc/kernelc/internal/core/plan"
	"github.com/kernelc/kernelc/internal/core/store"
	"github.com/kernelc/kernelc/internal/tuning/record"
)

// Tiers returns tiers of entries as tiers of results.
func Tiers(tiers []*store.Tier) (converted record.Tiers) {
	for _, t := range tiers {
		converted = append(converted, record.Tier{Tier: t.Bytes(), Dir: t.Dir})
	}
	return converted
}

// Subjects describes each of a request's plans.
func Subjects(ctx context.Context, builder *build.Builder, plans []*plan.Plan) ([]record.Subject, error) {
	subjects := make([]record.Subject, len(plans))
	for i, pl := range plans {
		subjects[i] = record.Subject{Label: pl.Label, Backend: pl.Backend, Request: pl.ID, Source: sourceDigest(pl)}
		if builder.CacheOnly {
			continue
		}
		tc, err := builder.Toolchain(ctx, pl)
		if err != nil {
			return nil, err
		}
		subjects[i].Toolchain = tc.ID()
	}
	return subjects, nil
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

// Inputs describes the entry with a key, which has just been served for a plan.
func Inputs(ctx context.Context, builder *build.Builder, tiers *store.Store, pl *plan.Plan, key cache.Key) record.Inputs {
	q, err := builder.Query(ctx, pl)
	if err != nil {
		return record.Inputs{}
	}
	e := tiers.FindNear(ctx, &q.Want).Entry
	if e == nil || e.Key != key {
		return record.Inputs{}
	}
	return record.Inputs{Tracked: true, Source: sourceDigest(pl), Headers: e.User.Recipe.ID, Content: e.User.Sum}
}
