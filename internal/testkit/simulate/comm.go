// Package simulate runs the collective protocol on ranks that are goroutines,
// for tests and for measuring it at sizes that no test machine has.
package simulate

import (
	"context"
	"fmt"
	"slices"
	"sync"
)

// Traffic counts what one rank took part in.
type Traffic struct{ Rounds, Received int }

// A Comm is one rank's end of a group in memory. Every operation waits for the
// whole group, and fails if its ranks call different ones. That is stricter
// than MPI, so that a protocol which could deadlock there does so here.
type Comm struct {
	group         *group
	rank          int
	node, leaders *Comm
	// Traffic is the rank's, over all its groups.
	Traffic *Traffic
	// Tamper, if set on a rank's world, may change what the rank receives.
	Tamper *func(operation string, data []byte) []byte
}

// NewWorld returns the ranks of a job whose nodes have the given sizes.
func NewWorld(nodes []int) []*Comm {
	world, leaders := &group{}, &group{size: len(nodes)}
	var ranks []*Comm
	for n, size := range nodes {
		node := &group{size: size}
		for i := range size {
			c := &Comm{group: world, rank: len(ranks), Traffic: &Traffic{}, Tamper: new(func(string, []byte) []byte)}
			c.node = &Comm{group: node, rank: i, Traffic: c.Traffic, Tamper: c.Tamper}
			if i == 0 {
				c.leaders = &Comm{group: leaders, rank: n, Traffic: c.Traffic, Tamper: c.Tamper}
			}
			ranks = append(ranks, c)
		}
	}
	world.size = len(ranks)
	return ranks
}

// Each runs do for every rank at once, and waits for them all.
func Each(ranks []*Comm, do func(c *Comm)) {
	var wg sync.WaitGroup
	for _, c := range ranks {
		wg.Go(func() { do(c) })
	}
	wg.Wait()
}

type group struct {
	size  int
	mu    sync.Mutex
	round *round
}

type round struct {
	operation string
	given     [][][]byte // by rank
	arrived   int
	err       error
	complete  chan struct{}
}

// meet gives this rank's parts to the group, and returns everyone's.
func (c *Comm) meet(ctx context.Context, operation string, parts ...[]byte) ([][][]byte, error) {
	c.Traffic.Rounds++
	g := c.group
	g.mu.Lock()
	if g.round == nil {
		g.round = &round{operation: operation, given: make([][][]byte, g.size), complete: make(chan struct{})}
	}
	r := g.round
	r.given[c.rank] = parts
	if r.operation != operation {
		r.err = fmt.Errorf("one rank called %s and another %s", r.operation, operation)
	}
	r.arrived++
	if r.arrived == g.size {
		g.round = nil
		close(r.complete)
	}
	g.mu.Unlock()
	select {
	case <-r.complete:
		return r.given, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *Comm) take(operation string, data []byte) []byte {
	c.Traffic.Received += len(data)
	if tamper := *c.Tamper; tamper != nil {
		return tamper(operation, slices.Clone(data))
	}
	return data
}

func (c *Comm) takeAll(operation string, given [][][]byte) [][]byte {
	all := make([][]byte, len(given))
	for i, parts := range given {
		all[i] = c.take(operation, parts[0])
	}
	return all
}

// Rank returns this rank's number in the group.
func (c *Comm) Rank() int { return c.rank }

// Size returns the number of ranks in the group.
func (c *Comm) Size() int { return c.group.size }

// Node returns the ranks of this one's node.
func (c *Comm) Node(context.Context) (*Comm, error) { return c.node, nil }

// Leaders returns the first ranks of all nodes, or nil if this is none of them.
func (c *Comm) Leaders(context.Context) (*Comm, error) { return c.leaders, nil }

// Bcast returns the root's data.
func (c *Comm) Bcast(ctx context.Context, data []byte, root int) ([]byte, error) {
	given, err := c.meet(ctx, "Bcast", data)
	if err != nil || c.rank == root {
		return data, err
	}
	return c.take("Bcast", given[root][0]), nil
}

// Gather returns every rank's data at the root.
func (c *Comm) Gather(ctx context.Context, data []byte, root int) ([][]byte, error) {
	given, err := c.meet(ctx, "Gather", data)
	if err != nil || c.rank != root {
		return nil, err
	}
	return c.takeAll("Gather", given), nil
}

// Scatter returns this rank's part of the root's.
func (c *Comm) Scatter(ctx context.Context, parts [][]byte, root int) ([]byte, error) {
	given, err := c.meet(ctx, "Scatter", parts...)
	if err != nil {
		return nil, err
	}
	return c.take("Scatter", given[root][c.rank]), nil
}

// Allgather returns every rank's data.
func (c *Comm) Allgather(ctx context.Context, data []byte) ([][]byte, error) {
	given, err := c.meet(ctx, "Allgather", data)
	if err != nil {
		return nil, err
	}
	return c.takeAll("Allgather", given), nil
}
