package search

import (
	"sync"

	"github.com/kernelc/kernelc/internal/tuning/record"
)

// Progress says how a search stands.
type Progress struct {
	// Done counts the variants that have their outcome. Total is zero if only time bounds it.
	Done, Total int
	// Latest is the one that has just been done, and Best the fastest, which has no status while there is none.
	Latest, Best record.Trial
}

// A meter counts each variant once, though a leader hears of its own twice: as it
// measures them, and with the rest of its group's.
type meter struct {
	report func(Progress)

	mu   sync.Mutex
	seen map[string]bool
	Progress
}

func (m *meter) saw(t record.Trial) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.report == nil || m.seen[t.Key()] {
		return
	}
	m.seen[t.Key()] = true
	m.Done, m.Latest = len(m.seen), t
	if m.Total > 0 {
		m.Total = max(m.Total, m.Done)
	}
	if t.Status == record.Timed && (m.Best.Status == "" || t.Time < m.Best.Time) {
		m.Best = t
	}
	m.report(m.Progress)
}
