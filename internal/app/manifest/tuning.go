package manifest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/app/document"
	"github.com/kernelc/kernelc/internal/base/expr"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/tuning/isolated"
	"github.com/kernelc/kernelc/internal/tuning/measure"
	"github.com/kernelc/kernelc/internal/tuning/record"
	"github.com/kernelc/kernelc/internal/tuning/variant"
	"github.com/kernelc/kernelc/launch"
)

// A Tunable is a kernel that has a tune section. Its methods' errors name the manifest and a line.
type Tunable struct {
	path string
	k    kernel
}

// Problems returns those that the section lists, or one without sizes.
func (t *Tunable) Problems() []record.Problem { return t.k.tune.problems }

// Requests returns, for each target, the request that the kernel's results are stored for.
func (t *Tunable) Requests() (requests []compiler.Request, _ error) {
	for _, arch := range t.k.targets() {
		set, err := t.k.set(arch)
		if err != nil {
			return nil, inFile(t.path, err)
		}
		requests = append(requests, set.Base)
	}
	return requests, nil
}

// A Tuning is a Tunable for one problem, with its expressions read.
type Tuning struct {
	*Tunable
	Space     *variant.Space
	Reference *record.Variant
	parsed    map[expr.Source]*expr.Expr
}

// For returns the tuning of a problem. gpu is a device's architecture: among the
// manifest's targets it chooses the one that is for that device, such as sm_90a for sm_90.
// If the manifest has none for it, the request's Arch is empty.
func (t *Tunable) For(problem record.Problem, gpu string) (_ *Tuning, err error) {
	defer func() { err = inFile(t.path, err) }()
	section, arch := t.k.tune, ""
	if i := slices.IndexFunc(t.k.archs, func(a string) bool { return strings.TrimRight(a, "af") == gpu }); i >= 0 {
		arch = t.k.archs[i]
	}
	set, err := t.k.set(arch)
	if err != nil {
		return nil, err
	}
	tuning := &Tuning{Tunable: t, Reference: section.reference, parsed: map[expr.Source]*expr.Expr{}}
	if tuning.Space, err = set.At(problem); err != nil {
		return nil, atLine(section.line, err)
	}
	for _, src := range section.sources() {
		if tuning.parsed[src], err = tuning.Space.Parse(src); err != nil {
			return nil, err
		}
	}
	return tuning, nil
}

// sources returns all of the section's expressions.
func (s *tuneSection) sources() (all []expr.Source) {
	for _, key := range shapeKeys() {
		all = slices.Concat(all, s.shape[key], s.referenceShape[key])
	}
	for _, a := range s.arguments {
		for _, src := range [...]*expr.Source{a.value, a.size, a.fill, a.below} {
			if src != nil {
				all = append(all, *src)
			}
		}
	}
	return all
}

// Shape returns how a variant, or the reference, is launched.
func (t *Tuning) Shape(v record.Variant, reference bool) (measure.Shape, error) {
	section := t.k.tune.shape
	if reference {
		section = t.k.tune.referenceShape
	}
	values := t.Space.ValuesOf(v)
	var fault error
	extents := func(key string, least int) launch.Dim {
		var n [3]int
		for i, src := range section[key] {
			var err error
			n[i], err = t.parsed[src].Count(values, least)
			fault = cmp.Or(fault, err)
		}
		return launch.Dim{X: n[0], Y: n[1], Z: n[2]}
	}
	shape := measure.Shape{Config: launch.Config{
		Grid: extents("grid", 1), Block: extents("block", 1), Cluster: extents("cluster", 1), SharedBytes: extents("shared", 0).X,
	}}
	for _, a := range t.k.tune.arguments {
		value, err := t.element(a.typ, a.value, values)
		shape.Values, fault = append(shape.Values, value), cmp.Or(fault, err)
	}
	return shape, inFile(t.path, fault)
}

// element returns the value of an expression as one of a type, or nil for no expression.
func (t *Tuning) element(typ measure.Type, src *expr.Source, values []expr.Value) ([]byte, error) {
	if src == nil {
		return nil, nil
	}
	e := t.parsed[*src]
	value, err := e.Eval(values)
	if err != nil {
		return nil, err
	}
	if f, ok := value.Float(); ok && typ.Kind == 'f' {
		return typ.AppendFloat(nil, f), nil
	}
	if i, ok := value.Int(); ok && typ.Holds(i) {
		return typ.AppendInt(nil, i), nil
	}
	return nil, e.Errorf(values, "%s cannot hold %s", typ.Name, value)
}

// Recipe returns how the arguments are made.
func (t *Tuning) Recipe() (isolated.Recipe, error) {
	section := t.k.tune
	recipe := isolated.Recipe{Tolerance: section.tolerance, WarmL2: section.warmL2, Timeout: section.timeout}
	for _, a := range section.arguments {
		made := isolated.Argument{Name: a.name, Type: a.typ}
		if a.value == nil {
			var err error
			if made, err = t.buffer(a); err != nil {
				return recipe, inFile(t.path, err)
			}
		}
		recipe.Arguments = append(recipe.Arguments, made)
	}
	return recipe, nil
}

// Setup stands for how the variants are launched and checked. It is the same for all
// problems, and files count by their content and not by their paths.
func (t *Tuning) Setup(contentOf func(path string) (wire.Digest, error)) (wire.Digest, error) {
	section, w := t.k.tune, wire.Labelled("tune section")
	w.Strings([]string{section.tag, fmt.Sprint(section.tolerance, section.warmL2, section.timeout), cmp.Or(section.reference, new(record.Variant)).Key()})
	text := func(src expr.Source) { w.String(src.Text) }
	for _, key := range shapeKeys() {
		wire.List(&w, section.shape[key], text)
		wire.List(&w, section.referenceShape[key], text)
	}
	for _, a := range section.arguments {
		w.String(a.typ.Name)
		w.Bool(a.checked)
		text(*cmp.Or(a.value, new(expr.Source)))
		for _, src := range [...]*expr.Source{a.size, a.fill, a.below} {
			text(*cmp.Or(src, new(expr.Source)))
			w.Strings(t.definesOf(src))
		}
		for _, file := range [...]expr.Source{{Text: a.file, Line: a.line}, a.expected} {
			w.Bool(file.Text != "")
			if file.Text == "" {
				continue
			}
			sum, err := contentOf(file.Text)
			if err != nil {
				return wire.Digest{}, inFile(t.path, atLine(file.Line, err))
			}
			w.Digest(sum)
		}
	}
	return w.Sum(), nil
}

// definesOf returns the values of the defines that an expression uses, if there is one.
func (t *Tuning) definesOf(src *expr.Source) (values []string) {
	if src == nil {
		return nil
	}
	for _, i := range t.parsed[*src].Uses() {
		axis := t.Space.Axes[i]
		if _, isSize := t.Space.Problem[axis.Name]; !isSize {
			values = append(values, axis.Values...)
		}
	}
	return values
}

// maxElements is far more than any GPU holds, and keeps sizes in bytes from overflowing.
const maxElements = 1 << 48

func (t *Tuning) buffer(a argument) (made isolated.Argument, err error) {
	made = isolated.Argument{Name: a.name, Type: a.typ, IsBuffer: true, File: a.file, Checked: a.checked, Expected: a.expected.Text}
	values := t.Space.ValuesOf(record.Variant{})
	for _, src := range [...]*expr.Source{a.size, a.fill, a.below} {
		if src == nil {
			continue
		}
		for _, i := range t.parsed[*src].Uses() {
			if axis := t.Space.Axes[i]; i == 0 || len(axis.Values) > 1 {
				return made, document.Errorf(src.Line, "%s: all variants get the same buffers, so this cannot depend on %s", src.Text, axis.Name)
			}
		}
	}
	count := func(src *expr.Source, otherwise int) (n int) {
		if src == nil || err != nil {
			return otherwise
		}
		n, err = t.parsed[*src].Count(values, 1)
		return n
	}
	const defaultBelow = 100
	if made.Count, made.Below = count(a.size, 0), count(a.below, defaultBelow); err != nil {
		return made, err
	}
	if a.file != "" {
		array, err := isolated.Inspect(a.file)
		if err != nil {
			return made, atLine(a.line, err)
		}
		made.Type, made.Count = cmp.Or(made.Type, array.Type), cmp.Or(made.Count, array.Count)
		if err := array.Check(made.Type, made.Count); err != nil {
			return made, document.Errorf(a.line, "%s: %v", a.file, err)
		}
	}
	switch {
	case made.Count == 0 || made.Count > maxElements:
		return made, document.Errorf(a.line, "%s cannot have %d elements", a.name, made.Count)
	case a.below != nil && !made.Type.Holds(int64(made.Below-1)):
		return made, document.Errorf(a.below.Line, "%s cannot hold all numbers below %d", made.Type.Name, made.Below)
	case a.expected.Text != "":
		array, err := isolated.Inspect(a.expected.Text)
		if err == nil {
			if err = array.Check(made.Type, made.Count); err != nil {
				err = fmt.Errorf("%s: %w", a.expected.Text, err)
			}
		}
		if err != nil {
			return made, atLine(a.expected.Line, err)
		}
	}
	made.Fill, err = t.element(made.Type, a.fill, values)
	return made, err
}

// Check evaluates the conditions and the launch of every variant, or in a space
// that is too large for that, of a sample.
func (t *Tuning) Check() error {
	points, _, err := t.Space.Survey()
	if err != nil {
		line := t.k.line
		if len(t.k.where) > 0 {
			line = t.k.where[0].Line
		}
		return inFile(t.path, atLine(line, err))
	}
	for _, p := range points {
		if _, err := t.Shape(t.Space.Variant(p), false); err != nil {
			return err
		}
	}
	if t.Reference != nil {
		_, err = t.Shape(t.Space.Complete(*t.Reference, points[0]), true)
	}
	return err
}
