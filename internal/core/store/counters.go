package store

import (
	"strings"
	"sync"
)

// The groups of counters. The first four have a counter for each origin or reason.
const (
	Hits         = "hit"
	Misses       = "miss"
	NotStored    = "not-stored"
	PassedOn     = "passed-on" // written by internal/app/notes
	Compiles     = "compiled"
	Failures     = "failed"
	Preprocessed = "preprocessed"
)

type counters struct {
	mu     sync.Mutex
	counts map[[2]string]int64 // by group and name, so that a hit need not join them
}

// Count adds one to a counter. name is empty in a group that has only one.
func (c *counters) Count(group, name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.counts == nil {
		c.counts = map[[2]string]int64{}
	}
	c.counts[[2]string{group, name}]++
}

// Counts returns the counters as the node tier keeps them, under names such as "hit.local" and "failed".
func (c *counters) Counts() map[string]int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	flat := map[string]int64{}
	for counter, n := range c.counts {
		flat[strings.TrimSuffix(counter[0]+"."+counter[1], ".")] = n
	}
	return flat
}
