package compiler

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/kernelc/kernelc/cache"
)

// MaxBundleSize is the most that a bundle may expand to, in bytes.
const MaxBundleSize = 8 << 30

// Export writes a bundle, and returns the number of its entries. The same
// entries always give the same bytes.
//
// With nil requests it holds all entries of the node and shared directories.
// Otherwise it holds those that match the requests' sources and headers, of
// whatever toolchain. If one has none, nothing is written and the error wraps
// ErrNotCached.
func (c *Compiler) Export(ctx context.Context, w io.Writer, requests []Request) (int, error) {
	if err := c.ready(ctx); err != nil {
		return 0, err
	}
	records := map[cache.Key][]byte{}
	size := 0
	add := func(e *entry) {
		if _, ok := records[e.artifact.Key]; !ok && size <= MaxBundleSize {
			records[e.artifact.Key] = e.data
			size += len(e.data)
		}
	}
	if requests == nil {
		for r, err := range recordsIn(ctx, c.tiers) {
			if err != nil {
				return 0, err
			}
			if e, _, err := r.read(ctx); err == nil {
				add(e)
			}
		}
	}
	for _, req := range requests {
		if err := c.collect(ctx, req, add); err != nil {
			return 0, err
		}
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
func (c *Compiler) collect(ctx context.Context, req Request, add func(*entry)) error {
	plans, err := c.plansFor(req, storedBackends(req))
	if err != nil {
		return err
	}
	found := false
	var queries []*query
	for _, p := range plans {
		q := c.newQuery(p, nil)
		queries = append(queries, q)
		for _, t := range c.tiers {
			for e := range c.matches(ctx, t, q) {
				add(e)
				found = true
			}
		}
	}
	if !found && ctx.Err() == nil {
		return fmt.Errorf("%s for %s is %w: %swarm it first", plans[0].Label, plans[0].arch(), ErrNotCached, c.whyNotCached(ctx, queries))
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
	var entries []*entry
	for _, key := range slices.SortedFunc(maps.Keys(records), func(a, b cache.Key) int { return bytes.Compare(a[:], b[:]) }) {
		e, err := decodeEntry(records[key])
		if err == nil && e.artifact.Key != key {
			err = cache.ErrDamaged
		}
		if err != nil {
			return 0, fmt.Errorf("record %.12s of the bundle: %w", key, err)
		}
		entries = append(entries, e)
	}

	dirs := c.dirs()
	for _, e := range entries {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		publish(ctx, e, dirs...)
	}
	// Tiers drop what they cannot store. Here the user must hear of it.
	kept := 0
	for _, e := range entries {
		if slices.ContainsFunc(dirs, func(t *tier) bool { return holds(ctx, t, e) }) {
			kept++
		}
	}
	if kept < len(entries) {
		return kept, errors.Join(ctx.Err(), fmt.Errorf(
			"only %d of the bundle's %d entries are in the cache: it is full, read-only, or its limits are too low", kept, len(entries)))
	}
	return kept, nil
}

// holds reports whether a lookup on a shelf can reach an entry.
func holds(ctx context.Context, s shelf, e *entry) bool {
	for head, err := range heads(ctx, s, e.request) {
		if err != nil || head.family() != e.family() {
			continue
		}
		if head.artifact.Key == e.artifact.Key {
			return true
		}
		if _, err := sibling(ctx, s, head, e.user.Sum); err == nil {
			return true
		}
	}
	return false
}
