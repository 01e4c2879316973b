// Package space holds the combinations of some lists of values that meet some
// conditions. It lists or samples them without ever expanding the product.
//
// A Space is immutable, and so safe for concurrent use.
package space

import (
	"cmp"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/kernelc/kernelc/internal/base/expr"
)

// An Axis is a name and the values that it takes, of which there is one at least.
type Axis struct {
	Name   string
	Values []string
}

// A Point holds, for each axis, the index of a value.
type Point []int

// Key returns a text that only equal points share.
func (p Point) Key() string {
	var key []byte
	for _, i := range p {
		key = binary.AppendUvarint(key, uint64(i))
	}
	return string(key)
}

// A Space is the points for which every condition holds.
type Space struct {
	Axes   []Axis
	values [][]expr.Value
	where  []*expr.Expr
	// due[n] holds the conditions that are decided once the first n axes have values.
	due [][]*expr.Expr
}

// New returns a space. Its error, like any fault of a condition later, is an [*expr.Error].
func New(axes []Axis, where []expr.Source) (*Space, error) {
	s := &Space{Axes: axes, due: make([][]*expr.Expr, len(axes)+1)}
	for _, axis := range axes {
		values := make([]expr.Value, len(axis.Values))
		for i, text := range axis.Values {
			values[i] = expr.Read(text)
		}
		s.values = append(s.values, values)
	}
	for _, src := range where {
		condition, err := s.Parse(src)
		if err != nil {
			return nil, err
		}
		needs := 0
		for _, axis := range condition.Uses() {
			if len(axes[axis].Values) > 1 {
				needs = axis + 1
			}
		}
		s.where, s.due[needs] = append(s.where, condition), append(s.due[needs], condition)
	}
	return s, nil
}

// Parse reads an expression over the axes, which [Space.Values] can be given to.
func (s *Space) Parse(src expr.Source) (*expr.Expr, error) {
	names := make([]string, len(s.Axes))
	for i, axis := range s.Axes {
		names[i] = axis.Name
	}
	return expr.Parse(src, names)
}

// Values returns the value of each axis at a point.
func (s *Space) Values(p Point) []expr.Value {
	values := make([]expr.Value, len(p))
	for axis, i := range p {
		values[axis] = s.values[axis][i]
	}
	return values
}

// Holds reports whether a point is in the space. A condition that cannot be
// evaluated is an error only if no other excludes the point, so that B != 0
// guards A % B == 0 in whichever order the two are given.
func (s *Space) Holds(p Point) (bool, error) { return allHold(s.where, s.Values(p)) }

func allHold(conditions []*expr.Expr, values []expr.Value) (bool, error) {
	var fault error
	for _, condition := range conditions {
		holds, err := condition.Holds(values)
		if err == nil && !holds {
			return false, nil
		}
		fault = cmp.Or(fault, err)
	}
	return fault == nil, fault
}

// A walk goes through the axes depth first, and turns back as soon as a condition fails.
type walk struct {
	*Space
	point  Point
	now    []expr.Value
	steps  int        // that are left
	random *rand.Rand // nil to take the values in order
	visit  func(Point) (more bool)
	err    error
}

func (s *Space) walk(steps int, random *rand.Rand, visit func(Point) bool) *walk {
	point := make(Point, len(s.Axes))
	w := &walk{Space: s, point: point, now: s.Values(point), steps: steps, random: random, visit: visit}
	w.descend(0, nil)
	return w
}

// descend reports whether to go on. fault is that of a condition on the earlier axes.
func (w *walk) descend(axis int, fault error) bool {
	holds, err := allHold(w.due[axis], w.now)
	fault = cmp.Or(fault, err)
	switch {
	case !holds && err == nil:
		return true
	case axis == len(w.Axes):
		w.err = fault
		return fault == nil && w.visit(slices.Clone(w.point))
	}
	values, first := w.values[axis], 0
	if w.random != nil {
		first = w.random.IntN(len(values))
	}
	for i := range values {
		w.point[axis] = (first + i) % len(values)
		w.now[axis] = values[w.point[axis]]
		if w.steps--; w.steps < 0 || !w.descend(axis+1, fault) {
			return false
		}
	}
	return true
}

// ErrTooLarge means that a space has too many points to list, or too many combinations to try.
var ErrTooLarge = errors.New("the space is too large")

// List returns all points, with the last axis changing fastest. It gives up if there
// are more than limit, or after trying as many values as steps, which it counts down.
func (s *Space) List(limit int, steps *int) ([]Point, error) {
	var points []Point
	w := s.walk(*steps, nil, func(p Point) bool {
		points = append(points, p)
		return len(points) <= limit
	})
	*steps = w.steps
	if w.err == nil && (len(points) > limit || w.steps < 0) {
		return nil, ErrTooLarge
	}
	return points, w.err
}

// Sample returns a random point, or nil if it finds none in some milliseconds.
func (s *Space) Sample(random *rand.Rand) (Point, error) {
	// Plain draws treat all points alike, but seldom hit a space that its conditions leave thin.
	const draws, walks, stepsOfWalk = 100, 50, 2000
	point := make(Point, len(s.Axes))
	for range draws {
		for axis, values := range s.values {
			point[axis] = random.IntN(len(values))
		}
		if holds, err := s.Holds(point); err != nil {
			return nil, err
		} else if holds {
			return point, nil
		}
	}
	for range walks {
		var found Point
		w := s.walk(stepsOfWalk, random, func(p Point) bool { found = p; return false })
		if found != nil || w.err != nil {
			return found, w.err
		}
	}
	return nil, nil
}

// Samples returns up to n random points, the same ones on every call.
func (s *Space) Samples(n int) (points []Point, _ error) {
	random := rand.New(rand.NewPCG(0, 0))
	for range n {
		p, err := s.Sample(random)
		if err != nil {
			return nil, err
		}
		if p != nil {
			points = append(points, p)
		}
	}
	return points, nil
}
