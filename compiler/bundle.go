package compiler

import (
	"context"
	"fmt"
	"io"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/core/entry"
	"github.com/kernelc/kernelc/internal/core/explain"
	"github.com/kernelc/kernelc/internal/core/plan"
	"github.com/kernelc/kernelc/internal/core/store"
	"github.com/kernelc/kernelc/internal/core/tuned"
)

// MaxBundleSize is the most that a bundle may expand to, in bytes.
const MaxBundleSize = 8 << 30

// Export writes a bundle, and returns the number of its entries. The same
// entries always give the same bytes.
//
// With nil requests it holds all entries of the node and shared directories.
// Otherwise it holds those that match the requests' sources and headers, of
// whatever toolchain. If one has none, nothing is written and the error wraps
// ErrNotCached. For a request whose variants have been tuned, it holds those results and the winners.
func (c *Compiler) Export(ctx context.Context, w io.Writer, requests []Request) (int, error) {
	if err := c.ready(ctx); err != nil {
		return 0, err
	}
	records := map[cache.Key][]byte{}
	size := 0
	add := func(e *entry.Entry) {
		if _, ok := records[e.Key]; !ok && size <= MaxBundleSize {
			records[e.Key] = e.Data
			size += len(e.Data)
		}
	}
	results := tuned.Results{}
	if requests == nil {
		for r, err := range store.Records(ctx, c.pipeline.store.Tiers()) {
			if err != nil {
				return 0, err
			}
			if e, _, err := r.Read(ctx); err == nil {
				add(e)
			} else if result, err := tuned.Read(ctx, r, err); err == nil {
				results.Add(result)
			}
		}
	}
	for _, req := range requests {
		winners := results.Collect(ctx, &c.pipeline.planner, c.pipeline.store.Tiers(), req.core(), c.pipeline.collect)
		for _, e := range winners {
			add(e)
		}
		if err := c.pipeline.collect(ctx, req.core(), add); err != nil && len(winners) == 0 {
			return 0, err
		}
	}
	for key, result := range results {
		records[key] = result.Encode()
		size += len(records[key])
	}
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	if size > MaxBundleSize {
		return 0, fmt.Errorf("the entries are %w for one bundle; export those of a manifest", cache.ErrTooLarge)
	}
	return len(records), cache.WriteBundle(w, records)
}

// collect calls add for each entry that could serve a request under Config.CacheOnly.
func (p *pipeline) collect(ctx context.Context, req plan.Request, add func(*entry.Entry)) error {
	plans, err := p.planner.AllPlans(req)
	if err != nil {
		return err
	}
	found := false
	var misses []explain.Miss
	for _, pl := range plans {
		m := explain.Miss{Query: p.builder.Loosely(pl)}
		for _, t := range p.store.Tiers() {
			for v := range t.Verdicts(ctx, &m.Want) {
				m.Found.Miss = entry.MostTelling(m.Found.Miss, v.Miss)
				if v.Entry != nil {
					add(v.Entry)
					found = true
				}
			}
		}
		misses = append(misses, m)
	}
	if !found && ctx.Err() == nil {
		return fmt.Errorf("%s for %s is %w: %swarm it first", plans[0].Label, plans[0].Arch(), ErrNotCached, p.explainer.Brief(ctx, misses))
	}
	return nil
}

// Import adds a bundle's entries to the node tier, and to the shared tier if
// that is writable. It returns their number. A bundle that is damaged, foreign
// or larger than MaxBundleSize is refused whole.
func (c *Compiler) Import(ctx context.Context, r io.Reader) (int, error) {
	if err := c.ready(ctx); err != nil {
		return 0, err
	}
	records, err := cache.ReadBundle(r, MaxBundleSize)
	if err != nil {
		return 0, err
	}
	return tuned.Import(ctx, c.pipeline.store, records)
}
