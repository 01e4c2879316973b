package compiler

import (
	"strings"

	"github.com/kernelc/kernelc/internal/core/build"
	"github.com/kernelc/kernelc/internal/core/entry"
	"github.com/kernelc/kernelc/internal/core/store"
)

// A Reason says why a request missed, or why its result was not stored.
type Reason string

// The reasons for a miss. Only Explain tells ReasonSource, ReasonOptions and
// ReasonMoved apart; Stats counts the first two as new and the last as a header.
const (
	ReasonNew         = Reason(entry.New)
	ReasonSource      = Reason(entry.Source)
	ReasonOptions     = Reason(entry.Options)
	ReasonHeader      = Reason(entry.Header)
	ReasonToolchain   = Reason(entry.Toolchain)
	ReasonMoved       = Reason(entry.Moved)
	ReasonDamaged     = Reason(entry.Damaged)
	ReasonNewerFormat = Reason(entry.NewerFormat)
)

// The reasons for not storing a result.
const (
	// ReasonClock: the code holds __DATE__ or __TIME__.
	ReasonClock = Reason(entry.Clock)
	// ReasonUntracked: an option or an include may read files that cannot be told.
	ReasonUntracked = Reason(entry.Untracked)
	// ReasonEdited: an input changed during the compile.
	ReasonEdited = Reason(entry.Edited)
)

// Stats counts requests.
type Stats struct {
	Hits   map[Origin]int64 `json:"hits"`
	Misses map[Reason]int64 `json:"misses"`
	// Compiled and Failed count the compiler's runs, by their outcome.
	Compiled  int64            `json:"compiled"`
	Failed    int64            `json:"failed"`
	NotStored map[Reason]int64 `json:"not_stored"`
	// Preprocessed counts those of the hits that took a run of the preprocessor.
	Preprocessed int64 `json:"preprocessed"`
	// PassedOn counts the calls that the drop-in nvcc and the stand-in libnvrtc left
	// to the real compiler. docs/clients.md lists the reasons. Only Usage has any.
	PassedOn map[Reason]int64 `json:"passed_on"`
}

// Stats returns the counts of this Compiler.
func (c *Compiler) Stats() Stats { return statsOf(c.pipeline.store.Counts()) }

// countBuild counts the outcome of a miss of the first lookup. It failed if r is nil.
// origin is the tier that had it, if the second key led to it.
func (p *pipeline) countBuild(miss entry.Reason, r *build.Result, origin string) {
	switch {
	case r == nil:
		p.store.Count(store.Misses, string(miss))
		p.store.Count(store.Failures, "")
		return
	case r.Reused:
		p.store.Count(store.Hits, origin)
		p.store.Count(store.Preprocessed, "")
	default:
		p.store.Count(store.Misses, string(miss))
		p.store.Count(store.Compiles, "")
	}
	if r.NotStored != "" && r.Standalone == nil {
		p.store.Count(store.NotStored, string(r.NotStored))
	}
}

func statsOf(flat map[string]int64) Stats {
	s := Stats{Hits: map[Origin]int64{}, Misses: map[Reason]int64{}, NotStored: map[Reason]int64{}, PassedOn: map[Reason]int64{}}
	s.Compiled, s.Failed, s.Preprocessed = flat[store.Compiles], flat[store.Failures], flat[store.Preprocessed]
	for name, n := range flat {
		switch group, rest, _ := strings.Cut(name, "."); group {
		case store.Hits:
			s.Hits[Origin(rest)] = n
		case store.Misses:
			s.Misses[Reason(rest)] = n
		case store.NotStored:
			s.NotStored[Reason(rest)] = n
		case store.PassedOn:
			s.PassedOn[Reason(rest)] = n
		}
	}
	return s
}
