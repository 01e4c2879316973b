// Package store finds entries in tiers and publishes them there. Among callers
// that miss the same entry at the same time, it lets one do the work.
//
// A fault of a tier never fails a call: it is a miss, or a write that is dropped.
// Everything here is safe for concurrent use.
package store

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"slices"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/stall"
	"github.com/kernelc/kernelc/internal/base/timeline"
	"github.com/kernelc/kernelc/internal/core/entry"
	"github.com/kernelc/kernelc/internal/nvidia/toolkit"
)

// The origins that the core itself gives to a Result. Any other is a tier's name.
const (
	Compiled = "compiled"
	InMemory = "memory"
	Local    = "local"
	Peer     = "peer"
)

// A Store is the tiers of one Compiler.
type Store struct {
	Memory *Tier
	// Node holds the node tier, or nothing if there is none. Far holds those
	// behind it, which nodes share.
	Node, Far []*Tier
	Log       *slog.Logger

	flights flights
	counters
}

// Tiers returns all tiers but memory, the nearest first.
func (s *Store) Tiers() []*Tier { return slices.Concat(s.Node, s.Far) }

// NodeDir returns the directory of the node tier, or nil.
func (s *Store) NodeDir() *cache.Dir {
	if len(s.Node) == 0 {
		return nil
	}
	return s.Node[0].Dir
}

// Notes returns where the node's processes leave notes for each other. A lost note only costs time.
func (s *Store) Notes() cache.Store {
	if dir := s.NodeDir(); dir != nil {
		return dir.Notes()
	}
	return noNotes{}
}

type noNotes struct{}

func (noNotes) Get(context.Context, cache.Key) ([]byte, error) { return nil, cache.ErrNotFound }
func (noNotes) Put(context.Context, cache.Key, []byte) error   { return nil }

// LockNode takes a lock among the node's processes. The only error is that of ctx.
func (s *Store) LockNode(ctx context.Context, key cache.Key) (unlock func(), err error) {
	if len(s.Node) == 0 {
		return func() {}, nil
	}
	return s.Node[0].Lock(ctx, key)
}

// A Result is the outcome of a lookup. Its Entry is nil for a miss.
type Result struct {
	*entry.Entry
	// Origin names the tier that had it. Constant is as in entry.Verdict.
	Origin   string
	Constant bool

	// Miss is the most telling reason among the entries that did not fit. TooNew
	// lists the versions of those that only the driver keeps from fitting.
	Miss   entry.Reason
	TooNew []string
}

// After adds what an earlier lookup for the same request learnt about missing.
func (r Result) After(earlier Result) Result {
	r.Miss, r.TooNew = entry.MostTelling(earlier.Miss, r.Miss), slices.Concat(earlier.TooNew, r.TooNew)
	return r
}

// Find returns the entry for w from the first of some tiers that has one.
func (s *Store) Find(ctx context.Context, w *entry.Want, tiers ...*Tier) Result {
	r := Result{Miss: entry.New}
	for i := 0; i < len(tiers) && r.Entry == nil && !w.Unlisted; i++ {
		r = s.Choose(w, tiers[i].Verdicts(ctx, w)).After(r)
		r.Origin = tiers[i].Name
	}
	return r
}

// FindNear looks in memory and in the node tier.
func (s *Store) FindNear(ctx context.Context, w *entry.Want) Result {
	r := s.Find(ctx, w, s.Memory)
	if r.Entry != nil {
		return r
	}
	return s.Find(ctx, w, s.Node...).After(r)
}

// Choose picks among the entries that fit. With a toolchain they are all alike.
// Without one, the newest compiler's wins.
func (s *Store) Choose(w *entry.Want, verdicts iter.Seq[entry.Verdict]) Result {
	r, choices := Result{Miss: entry.New}, 0
	for v := range verdicts {
		switch {
		case v.TooNew != "":
			r.TooNew = append(r.TooNew, v.TooNew)
		case v.Entry == nil:
			r.Miss = entry.MostTelling(r.Miss, v.Miss)
			continue
		case r.Entry == nil || toolkit.CompareVersions(v.Entry.Version, r.Version) > 0:
			r.Entry, r.Constant = v.Entry, v.Constant
		}
		choices++
		if r.Entry != nil && w.Toolchain != nil {
			break
		}
	}
	if r.Entry != nil && choices > 1 {
		s.Log.Info("chose among the entries of several toolchains", "name", w.Label, "version", r.Version, "choices", choices)
	}
	return r
}

// Publish puts an entry into tiers, unless it may not be stored. A caller who
// gives up now still leaves the work for others, in the tiers that answer promptly.
//
// A tier warns of its own faults. If a directory refused the entry for its size,
// tooLarge also says so, since nothing in the directory will show it later.
func Publish(ctx context.Context, e *entry.Entry, tiers ...*Tier) (tooLarge string) {
	if e.NotStored != "" || len(tiers) == 0 {
		return ""
	}
	if len(tiers) == 1 && tiers[0].prompt {
		_ = tiers[0].add(context.Background(), e)
		return ""
	}
	defer timeline.Step(ctx, "publish")()
	ctx, cancel := stall.Outlast(ctx, publishGrace)
	defer cancel()
	for _, t := range tiers {
		if errors.Is(t.add(ctx, e), cache.ErrTooLarge) && t.Dir != nil {
			tooLarge = fmt.Sprintf("its %d bytes did not fit in %s, which was limited to %d", len(e.Data), t.Dir.Path(), t.Limits.MaxSize)
		}
	}
	return tooLarge
}

// TooNewVersions returns each version in TooNew once.
func (r Result) TooNewVersions() []string {
	return slices.Compact(slices.Sorted(slices.Values(r.TooNew)))
}
