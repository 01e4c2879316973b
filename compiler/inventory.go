package compiler

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/kernelc/kernelc/cache"
)

// maxExplained bounds the entries of a directory that Explain reads.
const maxExplained = 5_000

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
		for r, err := range recordsIn(ctx, c.tiers) {
			if err != nil {
				yield(nil, err)
				return
			}
			e, p, err := r.read(ctx)
			if err != nil {
				continue
			}
			listed := &Entry{Artifact: e.artifact, Size: r.Size, Used: r.Used, Request: p.request(e), Programs: p.programs, Headers: p.files}
			listed.Name, listed.Origin = p.label, r.tier.origin()
			if !yield(listed, nil) {
				return
			}
		}
	}
}

func (p *provenance) request(e *entry) Request {
	job := &p.job
	req := Request{
		Source: string(job.Source), File: job.File, Name: p.label, Dir: job.Dir,
		Arch: strings.Join(job.Archs, ","), Backend: e.artifact.Backend, Emit: job.Format,
		Include: job.Include, Defines: job.Defines, Options: job.Options, Names: job.Names,
	}
	for _, dir := range job.SystemInclude {
		req.Options = append(req.Options, "-isystem", dir)
	}
	for _, name := range job.Forced {
		req.Options = append(req.Options, "-include", name)
	}
	if len(job.Headers) > 0 {
		req.Headers = map[string]string{}
		for name, text := range job.Headers {
			req.Headers[name] = string(text)
		}
	}
	return req
}

// A record is a file of a directory tier.
type record struct {
	cache.Record
	tier *tier
}

func (c *Compiler) dirs() []*tier {
	return slices.DeleteFunc(slices.Clone(c.tiers), func(t *tier) bool { return t.dir == nil })
}

// recordsIn yields the records of those tiers that are directories.
func recordsIn(ctx context.Context, tiers []*tier) iter.Seq2[record, error] {
	return func(yield func(record, error) bool) {
		for _, t := range tiers {
			if t.dir == nil {
				continue
			}
			for r, err := range t.dir.Records(ctx) {
				if !yield(record{r, t}, err) {
					return
				}
			}
		}
	}
}

func (r record) read(ctx context.Context) (*entry, *provenance, error) {
	data, err := r.tier.dir.Peek(ctx, r.Key)
	if err != nil {
		return nil, nil, err
	}
	e, err := decodeEntry(data)
	if err != nil {
		return nil, nil, err
	}
	p, err := e.decodeProvenance()
	return e, p, err
}

// byRecency yields the directories' most recently used entries, as far as they can be read.
func byRecency(ctx context.Context, tiers []*tier) iter.Seq[find] {
	var all []record
	for r, err := range recordsIn(ctx, tiers) {
		if err == nil {
			all = append(all, r)
		}
	}
	slices.SortStableFunc(all, func(a, b record) int { return b.Used.Compare(a.Used) })
	return func(yield func(find) bool) {
		for _, r := range all[:min(len(all), maxExplained)] {
			if e, _, err := r.read(ctx); err == nil && !yield(find{entry: e, origin: r.tier.origin()}) {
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
	u := &Usage{Stats: newStats()}
	for _, t := range c.dirs() {
		used, err := t.dir.Usage(ctx)
		if err != nil {
			return nil, err
		}
		u.Tiers = append(u.Tiers, TierUsage{t.origin(), t.dir.Path(), used.Entries, used.Size, t.dirConfig.MaxEntries, t.dirConfig.MaxSize})
	}
	if c.node != nil {
		counts, err := c.node.dir.Counts()
		if err != nil {
			return nil, err
		}
		u.Stats = unflatten(counts)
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
	c.memory.purge()
	return c.remove(ctx, (*cache.Dir).Clear)
}

func (c *Compiler) remove(ctx context.Context, from func(*cache.Dir, context.Context) (cache.Usage, error)) (total Removed, err error) {
	for _, t := range c.tiers {
		if t.owned {
			removed, failed := from(t.dir, ctx)
			total.Entries += removed.Entries
			total.Size += removed.Size
			err = errors.Join(err, failed)
		}
	}
	return total, err
}
