package compiler

import (
	"maps"
	"strings"
	"sync"
)

// A Reason says why a request missed, or why its result was not stored.
type Reason string

// The reasons for a miss. Only Explain tells ReasonSource, ReasonOptions and
// ReasonMoved apart; Stats counts the first two as new and the last as a header.
const (
	ReasonNew         Reason = "new"
	ReasonSource      Reason = "source"
	ReasonOptions     Reason = "options"
	ReasonHeader      Reason = "header"
	ReasonToolchain   Reason = "toolchain"
	ReasonMoved       Reason = "moved"
	ReasonDamaged     Reason = "damaged"
	ReasonNewerFormat Reason = "newer-format"
)

// The reasons for not storing a result.
const (
	// ReasonClock: the source uses __DATE__ or __TIME__.
	ReasonClock Reason = "clock"
	// ReasonUntracked: an option or an include may read files that cannot be told.
	ReasonUntracked Reason = "untracked"
	// ReasonEdited: an input changed during the compile.
	ReasonEdited Reason = "edited"
)

// Stats counts requests.
type Stats struct {
	Hits   map[Origin]int64 `json:"hits"`
	Misses map[Reason]int64 `json:"misses"`
	// Compiled and Failed count the compiler's runs, by their outcome.
	Compiled  int64            `json:"compiled"`
	Failed    int64            `json:"failed"`
	NotStored map[Reason]int64 `json:"not_stored"`
}

// Stats returns the counts of this Compiler.
func (c *Compiler) Stats() Stats {
	c.counters.mu.Lock()
	defer c.counters.mu.Unlock()
	s := newStats()
	s.Compiled, s.Failed = c.counters.stats.Compiled, c.counters.stats.Failed
	maps.Copy(s.Hits, c.counters.stats.Hits)
	maps.Copy(s.Misses, c.counters.stats.Misses)
	maps.Copy(s.NotStored, c.counters.stats.NotStored)
	return s
}

func newStats() Stats {
	return Stats{Hits: map[Origin]int64{}, Misses: map[Reason]int64{}, NotStored: map[Reason]int64{}}
}

type counters struct {
	mu    sync.Mutex
	stats Stats
}

func (c *counters) add(count func(*Stats)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stats.Hits == nil {
		c.stats = newStats()
	}
	count(&c.stats)
}

func (c *counters) hit(o Origin) { c.add(func(s *Stats) { s.Hits[o]++ }) }

// flatten returns the counts under the names by which the node tier keeps them.
func (s Stats) flatten() map[string]int64 {
	flat := map[string]int64{"compiled": s.Compiled, "failed": s.Failed}
	for origin, n := range s.Hits {
		flat["hit."+string(origin)] = n
	}
	for reason, n := range s.Misses {
		flat["miss."+string(reason)] = n
	}
	for reason, n := range s.NotStored {
		flat["not-stored."+string(reason)] = n
	}
	maps.DeleteFunc(flat, func(_ string, n int64) bool { return n == 0 })
	return flat
}

func unflatten(flat map[string]int64) Stats {
	s := newStats()
	s.Compiled, s.Failed = flat["compiled"], flat["failed"]
	for name, n := range flat {
		switch group, rest, _ := strings.Cut(name, "."); group {
		case "hit":
			s.Hits[Origin(rest)] = n
		case "miss":
			s.Misses[Reason(rest)] = n
		case "not-stored":
			s.NotStored[Reason(rest)] = n
		}
	}
	return s
}
