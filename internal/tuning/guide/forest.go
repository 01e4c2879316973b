package guide

import (
	"math"
	"slices"

	"github.com/kernelc/kernelc/internal/tuning/space"
)

// A forest is a set of extremely randomised trees (Geurts, Ernst and Wehenkel, 2006).
// Trees suit times that jump, as where a kernel begins to spill, and need no scales.
type forest []*node

// A node is a leaf with a speed, or else sends the ranks up to cut on one axis to low.
type node struct {
	speed     float64
	axis, cut int
	low, high *node
}

const treeCount = 48

func (g *Guide) grow() (f forest) {
	known := slices.Clone(g.known)
	for range treeCount {
		f = append(f, g.tree(known))
	}
	return f
}

// tree tries a random cut on each axis, and keeps the one that explains the most. It reorders known.
func (g *Guide) tree(known []observation) *node {
	var total float64
	for _, o := range known {
		total += o.speed
	}
	n, best := &node{speed: total / float64(len(known))}, -1.0
	if len(known) == 1 {
		return n
	}
	for _, axis := range g.random.Perm(len(g.ranks)) {
		least, most := math.MaxInt, 0
		for _, o := range known {
			rank := g.ranks[axis][o.point[axis]]
			least, most = min(least, rank), max(most, rank)
		}
		if least == most {
			continue
		}
		cut := least + g.random.IntN(most-least)
		var sum, count float64
		for _, o := range known {
			if g.ranks[axis][o.point[axis]] <= cut {
				sum, count = sum+o.speed, count+1
			}
		}
		if gain := sum*sum/count + (total-sum)*(total-sum)/(float64(len(known))-count); gain > best {
			best, n.axis, n.cut = gain, axis, cut
		}
	}
	if best < 0 {
		return n
	}
	low := 0
	for i, o := range known {
		if g.ranks[n.axis][o.point[n.axis]] <= n.cut {
			known[low], known[i] = o, known[low]
			low++
		}
	}
	n.low, n.high = g.tree(known[:low]), g.tree(known[low:])
	return n
}

// predict returns the mean of the trees' speeds for a point, and their standard deviation.
func (g *Guide) predict(f forest, p space.Point) (mean, spread float64) {
	var squares float64
	for _, n := range f {
		for n.low != nil {
			if g.ranks[n.axis][p[n.axis]] <= n.cut {
				n = n.low
			} else {
				n = n.high
			}
		}
		mean, squares = mean+n.speed/treeCount, squares+n.speed*n.speed/treeCount
	}
	return mean, math.Sqrt(max(0, squares-mean*mean))
}
