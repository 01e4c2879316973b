package tuned

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/kernelname"
	"github.com/kernelc/kernelc/internal/core/entry"
	"github.com/kernelc/kernelc/internal/core/plan"
	"github.com/kernelc/kernelc/internal/core/store"
	"github.com/kernelc/kernelc/internal/tuning/record"
)

// Results are the records of tuning that are on their way into a bundle, or out of one.
type Results map[cache.Key]*record.Record

// Add merges a record with what other tiers had under its key. It ignores nil.
func (rs Results) Add(r *record.Record) {
	if r != nil {
		rs[r.Key] = record.Merge(rs[r.Key], r)
	}
}

// A Finder calls add for each entry that could serve a request.
type Finder func(ctx context.Context, req plan.Request, add func(*entry.Entry)) error

// Collect adds the results of tuning a request's variants, and returns the entries
// that it takes to use them. There are none unless some result still holds.
func (rs Results) Collect(ctx context.Context, planner *plan.Planner, from []*store.Tier, req plan.Request, find Finder) (entries []*entry.Entry) {
	plans, _ := planner.AllPlans(req) // the caller meets the error when it looks for entries
	tiers := tiersOf(from)
	for _, pl := range plans {
		r := tiers.Get(ctx, record.ChoicesKey(pl.ID), nil)
		if r == nil {
			continue
		}
		for _, choice := range r.Choices {
			if needed := checksOf(ctx, req, choice, find); needed != nil {
				entries = append(entries, needed...)
				rs.Add(&record.Record{Key: r.Key, Label: r.Label, Choices: record.Choices{choice}})
				rs.Add(tiers.Get(ctx, choice.Trials, nil))
			}
		}
	}
	return entries
}

// checksOf returns the entries that a choice is checked by, if they are all there.
func checksOf(ctx context.Context, base plan.Request, choice record.Choice, find Finder) (entries []*entry.Entry) {
	for _, check := range choice.Checks {
		req := base
		req.Backend, req.Defines, req.Names = choice.Backend, slices.Concat(base.Defines, check.Defines), kernelname.Request(base.Names, check.Kernel)
		var same *entry.Entry
		err := find(ctx, req, func(e *entry.Entry) {
			if e.Key == check.Key {
				same = e
			}
		})
		if err != nil || same == nil {
			return nil
		}
		entries = append(entries, same)
	}
	return entries
}

// Import is [store.Store.Import] for a bundle that may also hold results.
func Import(ctx context.Context, to *store.Store, records map[cache.Key][]byte) (int, error) {
	results, entries := Results{}, map[cache.Key][]byte{}
	for key, data := range records {
		if !record.Is(data) {
			entries[key] = data
			continue
		}
		r, err := record.Decode(key, data)
		if err != nil {
			return 0, fmt.Errorf("record %.12s of the bundle: %w", key, err)
		}
		results.Add(r)
	}
	kept, err := to.Import(ctx, entries)
	if err != nil {
		return kept, err
	}
	tiers := tiersOf(store.Dirs(to.Tiers()))
	for key, r := range results {
		tiers.Put(ctx, r)
		if now := tiers.Get(ctx, key, nil); now != nil && bytes.Equal(record.Merge(r, now).Encode(), now.Encode()) {
			kept++
		}
	}
	if kept < len(records) {
		return kept, errors.Join(ctx.Err(), errors.New("the bundle's results of tuning are not all in the cache: it is full, read-only, or its limits are too low"))
	}
	return kept, nil
}

// Read is for a record that could not be read as an entry, for the reason asEntry.
// It returns the result that the record holds, or else why it cannot be read.
func Read(ctx context.Context, r store.Record, asEntry error) (*record.Record, error) {
	if !errors.Is(asEntry, cache.ErrNewerFormat) {
		return nil, asEntry
	}
	result, err := record.Peek(ctx, r.Tier.Dir, r.Key)
	if result == nil && err == nil {
		err = asEntry
	}
	return result, err
}
