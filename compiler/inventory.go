package compiler

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/core/store"
)

// An Entry is an artifact as it lies in a directory tier, which is its Origin.
type Entry struct {
	Artifact
	// Size is that of its file, and Used when it was last served, roughly.
	Size int64
	Used time.Time
	// Request is the request in normal form. It has Source and Headers only if they are short.
	Request Request
	// Programs are the toolchain's files, and Headers the source and the user's headers.
	Programs, Headers []File
}

// Entries lists the entries of the node and shared directories, without marking
// them as used. It skips records that are damaged or of a newer format.
func (c *Compiler) Entries(ctx context.Context) iter.Seq2[*Entry, error] {
	return func(yield func(*Entry, error) bool) {
		for r, err := range store.Records(ctx, c.pipeline.store.Tiers()) {
			if err != nil {
				yield(nil, err)
				return
			}
			e, was, err := r.Read(ctx)
			if err != nil {
				continue
			}
			listed := &Entry{
				Artifact: *artifactOf(e, was.Label, r.Tier.Name), Size: r.Size, Used: r.Used,
				Request: requestOf(e, was), Programs: filesOf(was.Programs), Headers: filesOf(was.Files),
			}
			if !yield(listed, nil) {
				return
			}
		}
	}
}

// Usage describes the directory tiers.
type Usage struct {
	Tiers []TierUsage `json:"tiers"`
	// Stats adds up the closed Compilers of all processes that used the node tier.
	Stats Stats `json:"stats"`
}

// TierUsage describes one directory. A limit of zero means none.
type TierUsage struct {
	Name       Origin `json:"name"`
	Path       string `json:"path"`
	Entries    int64  `json:"entries"`
	Size       int64  `json:"size"`
	MaxEntries int64  `json:"max_entries"`
	MaxSize    int64  `json:"max_size"`
}

// Usage measures the node and shared directories, by looking at every file.
func (c *Compiler) Usage(ctx context.Context) (*Usage, error) {
	u := &Usage{Stats: statsOf(nil)}
	for _, t := range store.Dirs(c.pipeline.store.Tiers()) {
		used, err := t.Dir.Usage(ctx)
		if err != nil {
			return nil, err
		}
		u.Tiers = append(u.Tiers, TierUsage{Origin(t.Name), t.Dir.Path(), used.Entries, used.Size, t.Limits.MaxEntries, t.Limits.MaxSize})
	}
	if dir := c.pipeline.store.NodeDir(); dir != nil {
		counts, err := dir.Counts()
		if err != nil {
			return nil, err
		}
		u.Stats = statsOf(counts)
	}
	return u, nil
}

// Removed is an amount of entries that were removed.
type Removed struct {
	Entries int64 `json:"entries"`
	Size    int64 `json:"size"`
}

// Prune brings the node tier and the default shared tier within their limits,
// and removes what dead processes left there. Config.SharedDir is left alone.
func (c *Compiler) Prune(ctx context.Context) (Removed, error) {
	return c.remove(ctx, (*cache.Dir).Prune)
}

// Clear empties memory, the node tier and the default shared tier. It removes
// only kernelc's own files. Config.SharedDir is left alone.
func (c *Compiler) Clear(ctx context.Context) (Removed, error) {
	c.pipeline.memo.Clear()
	return c.remove(ctx, (*cache.Dir).Clear)
}

func (c *Compiler) remove(ctx context.Context, from func(*cache.Dir, context.Context) (cache.Usage, error)) (total Removed, err error) {
	for _, t := range c.pipeline.store.Tiers() {
		if t.Owned {
			removed, failed := from(t.Dir, ctx)
			total.Entries += removed.Entries
			total.Size += removed.Size
			err = errors.Join(err, failed)
		}
	}
	return total, err
}
