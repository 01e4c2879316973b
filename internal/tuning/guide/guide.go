// Package guide chooses which points of a space to measure next, when there is no
// time for all. It fits a forest of randomised trees to the times so far, and takes
// the points that the trees expect to be fast, or disagree about.
//
// The same seed and the same times give the same choices. A Guide is not safe for
// concurrent use.
package guide

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/kernelc/kernelc/internal/base/expr"
	"github.com/kernelc/kernelc/internal/tuning/space"
)

const (
	// leastKnown is how many points must have been measured before a model beats chance.
	leastKnown = 10
	// In a space that is too large to list, the model chooses among so many random
	// points, and the neighbours of so many of the fastest.
	drawn, fastest = 2000, 8
)

// A Guide never proposes a point twice.
type Guide struct {
	space  *space.Space
	listed []space.Point
	random *rand.Rand
	ranks  [][]int // of each axis's values, by size where they are numbers
	taken  map[string]bool
	known  []observation
}

type observation struct {
	point space.Point
	speed float64 // launches a second, or zero for a point that was rejected
}

// New returns a guide through a space. listed holds all its points, or is nil if there are too many.
func New(s *space.Space, listed []space.Point, seed uint64) *Guide {
	g := &Guide{space: s, listed: slices.Clone(listed), random: rand.New(rand.NewPCG(seed, 0)), taken: map[string]bool{}}
	for _, axis := range s.Axes {
		g.ranks = append(g.ranks, ranksOf(axis.Values))
	}
	g.random.Shuffle(len(g.listed), func(i, j int) { g.listed[i], g.listed[j] = g.listed[j], g.listed[i] })
	return g
}

func ranksOf(values []string) []int {
	order, numbers := make([]int, len(values)), make([]float64, len(values))
	for i, text := range values {
		order[i] = i
		numbers[i], _ = expr.Read(text).Float() // texts keep their order
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(numbers[a], numbers[b]) })
	ranks := make([]int, len(values))
	for rank, i := range order {
		ranks[i] = rank
	}
	return ranks
}

// Take keeps a point from being proposed, and reports whether it was still free.
func (g *Guide) Take(p space.Point) bool {
	key := p.Key()
	free := !g.taken[key]
	g.taken[key] = true
	return free
}

// Tell reports the time of a point that was taken, or zero if it was rejected.
func (g *Guide) Tell(p space.Point, took time.Duration) {
	o := observation{point: p}
	if took > 0 {
		o.speed = 1 / took.Seconds()
	}
	g.known = append(g.known, o)
}

// Random takes up to n points by chance. It returns none only if none is left to find.
func (g *Guide) Random(n int) ([]space.Point, error) {
	pool, err := g.free(n)
	if err != nil {
		return nil, err
	}
	return g.takeFirst(pool, n), nil
}

// Promising is Random for the points that are most worth measuring.
func (g *Guide) Promising(n int) ([]space.Point, error) {
	if len(g.known) < leastKnown {
		return g.Random(n)
	}
	pool, err := g.free(drawn)
	if err != nil {
		return nil, err
	}
	if g.listed == nil {
		pool = append(pool, g.neighbours()...)
	}
	model := g.grow()
	type scored struct {
		point space.Point
		score float64
	}
	scores := make([]scored, len(pool))
	for i, p := range pool {
		mean, spread := g.predict(model, p)
		scores[i] = scored{p, mean + spread}
	}
	slices.SortStableFunc(scores, func(a, b scored) int { return cmp.Compare(b.score, a.score) })
	for i, s := range scores {
		pool[i] = s.point
	}
	return g.takeFirst(pool, n), nil
}

func (g *Guide) takeFirst(pool []space.Point, n int) (taken []space.Point) {
	for _, p := range pool {
		if len(taken) < n && g.Take(p) {
			taken = append(taken, p)
		}
	}
	return taken
}

// free returns points that have not been taken, in random order: all of a listed space,
// and otherwise about n.
func (g *Guide) free(n int) (pool []space.Point, _ error) {
	if g.listed != nil {
		g.listed = slices.DeleteFunc(g.listed, func(p space.Point) bool { return g.taken[p.Key()] })
		return slices.Clone(g.listed), nil
	}
	const maxMisses = 100
	for misses := 0; len(pool) < n && misses < maxMisses; {
		p, err := g.space.Sample(g.random)
		switch {
		case err != nil:
			return nil, err
		case p == nil || g.taken[p.Key()]:
			misses++
		default:
			pool = append(pool, p)
		}
	}
	return pool, nil
}

// neighbours returns points that differ from one of the fastest in an axis or two.
func (g *Guide) neighbours() (near []space.Point) {
	best := slices.SortedStableFunc(slices.Values(g.known), func(a, b observation) int { return cmp.Compare(b.speed, a.speed) })
	for i := range drawn {
		p := slices.Clone(best[i%min(fastest, len(best))].point)
		for range 1 + g.random.IntN(2) {
			axis := g.random.IntN(len(p))
			p[axis] = g.random.IntN(len(g.ranks[axis]))
		}
		if holds, _ := g.space.Holds(p); holds { // a point with a faulty condition is simply not proposed
			near = append(near, p)
		}
	}
	return near
}

// Batch returns how many points to take at a time, out of a budget of so many. The
// more that are measured together, the fewer profit from each other's times.
func Batch(budget int) int { return max(budget/12, 1) }
