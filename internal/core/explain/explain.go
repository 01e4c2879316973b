// Package explain tells people why a request missed, by comparing it with the
// entries that come nearest. Nothing here decides what is served.
package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/core/build"
	"github.com/kernelc/kernelc/internal/core/entry"
	"github.com/kernelc/kernelc/internal/core/store"
)

// maxRead bounds the entries that one explanation reads from the directories.
const maxRead = 5_000

// An Explainer explains the misses of one Compiler.
type Explainer struct {
	Store *store.Store

	briefs atomic.Int32
}

// A Miss is a query and what its lookup found in place of an entry.
type Miss struct {
	*build.Query
	Found store.Result
}

// An Explanation lists what keeps the nearest entry from serving a request.
type Explanation struct {
	Backend string
	// Nearest has no Entry if nothing comes near.
	Nearest store.Result
	Changes []Change
}

// A Change is a compiler.Change.
type Change struct {
	Reason       entry.Reason
	What, Detail string
}

// Summary lists changes in one phrase.
func Summary(changes []Change) string {
	var phrases []string
	for _, c := range changes {
		phrases = append(phrases, c.What+" "+c.Detail)
	}
	return strings.Join(phrases, ", ")
}

// Explain explains that one of a request's misses which came nearest to an entry in tiers.
func (x *Explainer) Explain(ctx context.Context, misses []Miss, tiers []*store.Tier) (best *Explanation) {
	for _, m := range misses {
		next := x.explain(ctx, m, tiers)
		if best == nil || next.Nearest.Entry != nil && (best.Nearest.Entry == nil || len(next.Changes) < len(best.Changes)) {
			best = next
		}
	}
	return best
}

// Brief is Explain for the text of an error, since the command cannot be asked
// about a source that is embedded or generated. Every rank of a job may get here,
// so it reads only the node tier, and only for the first few errors.
func (x *Explainer) Brief(ctx context.Context, misses []Miss) string {
	const maxErrors, maxChanges = 8, 3
	if len(x.Store.Node) == 0 || x.briefs.Add(1) > maxErrors {
		return ""
	}
	best := x.Explain(ctx, misses, x.Store.Node)
	if best.Nearest.Entry == nil {
		return fmt.Sprintf("%s has no entry of that name; ", x.Store.NodeDir().Path())
	}
	return fmt.Sprintf("since entry %.12s, %s; ", best.Nearest.Key, Summary(best.Changes[:min(len(best.Changes), maxChanges)]))
}

// Closest chooses among a request's misses, one for each back end, that which had a similar entry, if any did.
func Closest(misses []Miss) Miss {
	m := misses[0]
	for _, next := range misses[1:] {
		if len(next.Found.TooNew) > 0 || m.Found.Miss == entry.New {
			m = next
		}
	}
	return m
}

// Remedy says what to do about a miss when compiling is off.
func (x *Explainer) Remedy(ctx context.Context, misses []Miss) string {
	m := Closest(misses)
	if len(m.Found.TooNew) == 0 {
		return x.Brief(ctx, misses) + "warm it or import a bundle that has it"
	}
	driver := m.Want.Driver()
	return fmt.Sprintf("it is there for CUDA %s, which this driver for CUDA %d.%d cannot load; warm it with an older toolkit",
		strings.Join(m.Found.TooNewVersions(), " and "), driver/1000, driver%1000/10)
}

func (x *Explainer) explain(ctx context.Context, m Miss, tiers []*store.Tier) *Explanation {
	best := nearest(ctx, m.Query, tiers)
	first := x.notStored(ctx, m.Query)
	switch m.Found.Miss {
	case entry.Damaged:
		first = append(first, Change{entry.Damaged, "the entry", "failed its checksum, and the next compile replaces it"})
	case entry.NewerFormat:
		first = append(first, Change{entry.NewerFormat, "the entry", "was written by a newer kernelc"})
	default:
		for _, version := range m.Found.TooNewVersions() {
			first = append(first, Change{entry.Toolchain, "CUDA " + version, "is too new for this driver"})
		}
	}
	best.Changes = append(first, best.Changes...)
	if len(best.Changes) == 0 {
		best.Changes = []Change{{entry.New, m.Label, "has no entry: it was never compiled here, or was evicted"}}
	}
	return best
}

// nearest finds the entry of the same request or name that differs least, and of two the later used.
func nearest(ctx context.Context, q *build.Query, tiers []*store.Tier) *Explanation {
	best := &Explanation{Backend: q.Backend}
	consider := func(e *entry.Entry, t *store.Tier) {
		if changes := Changes(ctx, q, e); len(changes) > 0 && (best.Changes == nil || len(changes) < len(best.Changes)) {
			best = &Explanation{e.Backend, store.Result{Entry: e, Origin: t.Name}, changes}
		}
	}
	var records []store.Record
	for r, err := range store.Records(ctx, tiers) {
		if err == nil {
			records = append(records, r)
		}
	}
	slices.SortStableFunc(records, func(a, b store.Record) int { return b.Used.Compare(a.Used) })
	for _, r := range records[:min(len(records), maxRead)] {
		if e, was, err := r.Read(ctx); err == nil && (e.Request == q.ID || was.Job.Name == q.Job.Name) {
			consider(e, r.Tier)
		}
	}
	for _, t := range tiers {
		for e, err := range t.Slots(ctx, q.ID) {
			if err == nil {
				consider(e, t)
			}
		}
	}
	return best
}

// A cause says why a result was not stored. Some causes show only in a compile,
// which an explanation never runs, so the compile leaves one as a note:
//
//	cause = bytes (reason) bytes (why)
//
// Its version is part of its key, and so is the state of the user's files.
type cause struct {
	reason entry.Reason
	why    string
}

func (n *cause) code(c *wire.Coder) {
	c.String((*string)(&n.reason))
	c.String(&n.why)
}

func causeKey(ctx context.Context, q *build.Query) cache.Key {
	w := wire.Labelled("not stored 1")
	w.Digest(q.WorkID(q.Survey(ctx)))
	return w.Sum()
}

// Remember keeps the cause for which a query's result was not stored.
func (x *Explainer) Remember(ctx context.Context, q *build.Query, reason entry.Reason, why string) {
	_ = x.Store.Notes().Put(ctx, causeKey(ctx, q), wire.Encode(0, (&cause{reason, why}).code)) // the warning has it too
}

func (x *Explainer) notStored(ctx context.Context, q *build.Query) []Change {
	var c cause
	if note, err := x.Store.Notes().Get(ctx, causeKey(ctx, q)); err != nil || wire.Decode(note, c.code) != nil {
		c = cause{}
		if why := cmp.Or(q.Untracked, q.Survey(ctx).Untracked); why != "" {
			c = cause{entry.Untracked, why}
		} else if dir := x.Store.NodeDir(); dir != nil && q.Toolchain != nil {
			if err := writable(dir.Path()); err != nil {
				return []Change{{entry.New, q.Label, "cannot be stored on this node: " + err.Error()}}
			}
		}
	}
	switch c.reason {
	case "":
		return nil
	case entry.Edited, entry.New:
		return []Change{{c.reason, q.Label, "was not stored: " + c.why}}
	}
	return []Change{{c.reason, q.Label, "is never stored: " + c.why}}
}
