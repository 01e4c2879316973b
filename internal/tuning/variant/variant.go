// Package variant leads from the lists that a user wrote to the variants of a kernel,
// and from each variant to the request that compiles it.
package variant

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/base/expr"
	"github.com/kernelc/kernelc/internal/base/kernelname"
	"github.com/kernelc/kernelc/internal/base/lists"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/tuning/record"
	"github.com/kernelc/kernelc/internal/tuning/space"
)

// KernelAxis is what expressions call the name of a variant's kernel.
const KernelAxis = "kernel"

// A Define is a macro with the values that it takes, each as NAME or NAME=VALUE.
type Define struct {
	Name    string
	Choices []string
}

// Axis returns the values that the preprocessor sees.
func (d Define) Axis() space.Axis {
	axis := space.Axis{Name: d.Name}
	for _, choice := range d.Choices {
		_, value := Split(choice)
		axis.Values = append(axis.Values, value)
	}
	return axis
}

// Split returns the name and the value of a define. A bare -DFAST is 1.
func Split(define string) (name, value string) {
	name, value, given := strings.Cut(define, "=")
	if !given {
		value = "1"
	}
	return name, value
}

// A Set is every combination of a kernel and the defines' values for which Where holds.
type Set struct {
	Base    compiler.Request
	Kernels []string
	Defines []Define
	Where   []expr.Source
}

// Request returns the request for a variant.
func (s *Set) Request(v record.Variant) compiler.Request {
	req := s.Base
	req.Defines, req.Names = slices.Concat(req.Defines, v.Defines), kernelname.Request(req.Names, v.Kernel)
	return req
}

// Digest stands for the lists, in whatever order they were written.
func (s *Set) Digest() wire.Digest {
	var defines, where []string
	for _, d := range s.Defines {
		defines = append(defines, d.Choices...)
	}
	for _, condition := range s.Where {
		where = append(where, condition.Text)
	}
	w := wire.Labelled("space")
	for _, list := range [][]string{s.Kernels, defines, where} {
		w.Strings(distinct(slices.Sorted(slices.Values(list))))
	}
	return w.Sum()
}

// OrderedDigest also stands for the order, which decides what the first variant is.
func (s *Set) OrderedDigest() wire.Digest {
	w := wire.Labelled("ordered space")
	w.Digest(s.Digest())
	w.Strings(s.Kernels)
	wire.List(&w, s.Defines, func(d Define) { w.Strings(d.Choices) })
	return w.Sum()
}

// Check refuses lists that cannot be tuned.
func (s *Set) Check() error {
	if len(s.Kernels) == 0 || slices.Contains(s.Kernels, "") {
		return errors.New("the kernel to tune has no name")
	}
	if s.Base.Emit != "" && s.Base.Emit != compiler.Cubin {
		return fmt.Errorf("only cubins are tuned, but the format is %s", s.Base.Emit)
	}
	seen := map[string]bool{}
	for _, define := range s.Base.Defines {
		name, _ := Split(define)
		seen[name] = true
	}
	for _, d := range s.Defines {
		switch {
		case len(d.Choices) == 0:
			return fmt.Errorf("%s has no values", d.Name)
		case d.Name == KernelAxis:
			return fmt.Errorf("a define cannot be called %s, which is what expressions call the kernel's name", KernelAxis)
		case seen[d.Name]:
			return fmt.Errorf("%s is defined twice", d.Name)
		}
		seen[d.Name] = true
	}
	return nil
}

// CheckReference refuses a reference, if there is one, with a define that is not in the lists.
// That is mostly a misspelt one, and the reference would then be just the first variant.
func (s *Set) CheckReference(reference *record.Variant) error {
	if reference == nil {
		return nil
	}
	var names []string
	for _, d := range s.Defines {
		names = append(names, d.Name)
	}
	for _, define := range reference.Defines {
		if name, _ := Split(define); !slices.Contains(names, name) {
			return fmt.Errorf("the reference sets %s, but the kernel's defines are %q; correct the name, or add it there with the value for the other variants", name, names)
		}
	}
	return nil
}

// A Space is a Set for one problem. Its axes are the kernel, the defines, and then
// the problem's sizes, which have one value each.
type Space struct {
	*Set
	*space.Space
	Problem record.Problem
	choices [][]string // of each define, without repeats
}

// At returns the variants for a problem, of a Set that has passed Check.
func (s *Set) At(problem record.Problem) (*Space, error) {
	at := &Space{Set: s, Problem: problem}
	axes := []space.Axis{{Name: KernelAxis, Values: distinct(s.Kernels)}}
	for _, d := range s.Defines {
		d.Choices = distinct(d.Choices)
		axes, at.choices = append(axes, d.Axis()), append(at.choices, d.Choices)
	}
	for _, name := range slices.Sorted(maps.Keys(problem)) {
		if slices.ContainsFunc(axes, func(a space.Axis) bool { return a.Name == name }) {
			return nil, fmt.Errorf("%s is both a size of the problem and a parameter of the kernel; rename one", name)
		}
		if problem[name] < 0 {
			return nil, fmt.Errorf("the size %s is %d, but cannot be negative", name, problem[name])
		}
		axes = append(axes, space.Axis{Name: name, Values: []string{strconv.Itoa(problem[name])}})
	}
	var err error
	at.Space, err = space.New(axes, s.Where)
	return at, err
}

func distinct(list []string) []string {
	return lists.Distinct(slices.Clone(list), func(text string) string { return text })
}

// Variant returns the variant at a point.
func (s *Space) Variant(p space.Point) record.Variant {
	v := record.Variant{Kernel: s.Axes[0].Values[p[0]]}
	for i, choices := range s.choices {
		v.Defines = append(v.Defines, choices[p[1+i]])
	}
	slices.SortFunc(v.Defines, byName)
	return v
}

func byName(a, b string) int {
	a, _ = Split(a)
	b, _ = Split(b)
	return strings.Compare(a, b)
}

// Point returns where a variant lies, or nil if it is not in the space.
func (s *Space) Point(v record.Variant) space.Point {
	p := make(space.Point, len(s.Axes))
	p[0] = slices.Index(s.Axes[0].Values, v.Kernel)
	for i, choices := range s.choices {
		p[1+i] = slices.IndexFunc(choices, func(choice string) bool { return slices.Contains(v.Defines, choice) })
	}
	if len(v.Defines) != len(s.choices) || slices.Contains(p, -1) {
		return nil
	}
	if holds, _ := s.Holds(p); !holds { // a search reports the fault of a condition
		return nil
	}
	return p
}

// ValuesOf returns what expressions are given for a variant, which may lie outside the space.
func (s *Space) ValuesOf(v record.Variant) []expr.Value {
	values := s.Values(make(space.Point, len(s.Axes)))
	values[0] = expr.Read(v.Kernel)
	for _, define := range v.Defines {
		name, value := Split(define)
		if i := slices.IndexFunc(s.Defines, func(d Define) bool { return d.Name == name }); i >= 0 {
			values[1+i] = expr.Read(value)
		}
	}
	return values
}

// Complete returns a variant with what it leaves unsaid taken from the one at p.
func (s *Space) Complete(partial record.Variant, p space.Point) record.Variant {
	v := s.Variant(p)
	v.Kernel = cmp.Or(partial.Kernel, v.Kernel)
	v.Defines = slices.Concat(partial.Defines, v.Defines)
	slices.SortStableFunc(v.Defines, byName)
	v.Defines = slices.CompactFunc(v.Defines, func(a, b string) bool { return byName(a, b) == 0 })
	return v
}

const (
	// MaxListed is the most variants that a space may have and still be searched whole.
	MaxListed = 10_000
	maxSteps  = 20_000_000 // values that the conditions try, which takes about a second
	sampled   = 200
)

// ErrEmpty means that the conditions leave nothing to tune.
var ErrEmpty = errors.New("`where` holds for no variant")

// Survey returns all the points of the space, or if it is too large for that, some
// random ones, which are the same on every call. There is one at least.
func (s *Space) Survey() (points []space.Point, all bool, err error) {
	points, err = s.List(MaxListed, new(maxSteps))
	all = !errors.Is(err, space.ErrTooLarge)
	if !all {
		points, err = s.Samples(sampled)
	}
	switch {
	case err != nil || len(points) > 0:
	case all:
		err = ErrEmpty
	default:
		err = fmt.Errorf("%w that random draws could find; shorten the lists, or put first the defines that it restricts most", ErrEmpty)
	}
	return points, all, err
}
