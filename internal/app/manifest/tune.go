package manifest

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/app/document"
	"github.com/kernelc/kernelc/internal/base/expr"
	"github.com/kernelc/kernelc/internal/tuning/measure"
	"github.com/kernelc/kernelc/internal/tuning/record"
	"github.com/kernelc/kernelc/internal/tuning/variant"
)

// tuneSection is a kernel's `tune` as it was written:
//
//	tune      = { kernel?: list(text), problems?: list({ name: integer }), shape,
//	              arguments: list(argument), check: list(name) | { name: file },
//	              reference?: kernel | { kernel?: text, defines?: { name: text }, shape? },
//	              tolerance?: number | { relative?: number, absolute?: number },
//	              l2?: cold | warm, timeout?: duration, tag?: text }
//	shape     = grid: list(expression), block: list(expression), cluster?: list(expression),
//	            shared?: expression
//	argument  = { name: text, type: text, value: expression }
//	          | { name: text, type: text, size: expression, fill?: expression | below?: expression }
//	          | { name: text, file: text, type?: text, size?: expression }
type tuneSection struct {
	line      int
	kernels   []string
	problems  []record.Problem
	shape     shapeSection
	arguments []argument
	// reference is nil if the outputs are checked against files.
	reference      *record.Variant
	referenceShape shapeSection
	referenceLine  int
	tolerance      *measure.Tolerance
	warmL2         bool
	timeout        time.Duration
	tag            string
}

// A shapeSection holds the expressions of a launch, by their keys.
type shapeSection map[string][]expr.Source

func shapeKeys() []string { return []string{"grid", "block", "cluster", "shared"} }

type argument struct {
	line                     int
	name                     string
	typ                      measure.Type // unset if the file decides
	value, size, fill, below *expr.Source
	file                     string
	checked                  bool
	expected                 expr.Source // a file's path, and where it was named
}

// mapping returns a reader of a nested mapping.
func (r *reader) mapping(what string, n *document.Node, keys ...string) *reader {
	if n.Kind != document.Map {
		r.fail(n, "%s is a mapping with the keys %s, not %s", what, strings.Join(keys, ", "), n.Kind)
	}
	return newReader(n, r.err, keys...)
}

// tune reads the section of a kernel whose paths are relative to dir.
func (r *reader) tune(dir string) *tuneSection {
	n := r.values["tune"]
	if n == nil {
		return nil
	}
	in := r.mapping("tune", n, slices.Concat([]string{"kernel", "problems"}, shapeKeys(), []string{"arguments", "check", "reference", "tolerance", "l2", "timeout", "tag"})...)
	for _, key := range []string{"grid", "block", "arguments", "check"} {
		if len(items(in.values[key])) == 0 {
			in.fail(n, "tune needs the key %s", key)
		}
	}
	if *in.err != nil {
		return nil
	}
	t := &tuneSection{
		line: n.Line, kernels: in.list("kernel"), problems: in.problems(), shape: in.shape(nil), arguments: in.arguments(dir),
		tolerance: in.tolerance(), warmL2: in.choice("l2", "cold", "warm") == "warm", tag: in.text("tag"),
	}
	if text := in.text("timeout"); text != "" {
		var err error
		if t.timeout, err = time.ParseDuration(text); err != nil || t.timeout <= 0 || t.timeout > 24*time.Hour {
			in.fail(in.values["timeout"], "timeout is %q; give a duration such as 500ms or 1m, of a day at most", text)
		}
	}
	t.reference, t.referenceShape = in.reference(t.shape)
	t.referenceLine = cmp.Or(in.values["reference"], n).Line
	in.check(t, dir)
	return t
}

func (r *reader) problems() []record.Problem {
	var problems []record.Problem
	for _, item := range items(r.values["problems"]) {
		if item.Kind != document.Map {
			r.fail(item, "a problem is a mapping from names to sizes, such as {M: 4096, N: 4096}, not %s", item.Kind)
		}
		problem := record.Problem{}
		for _, f := range item.Fields {
			e, err := expr.Parse(expr.Source{Text: r.scalar(f.Key, f.Value), Line: f.Line}, nil)
			if err == nil {
				problem[f.Key], err = e.Count(nil, 0)
			}
			if err != nil {
				r.fail(f.Value, "%s: %v", f.Key, err)
			}
		}
		if len(problems) > 0 && !slices.Equal(slices.Sorted(maps.Keys(problem)), slices.Sorted(maps.Keys(problems[0]))) {
			r.fail(item, "every problem needs the same sizes as the first, which is %s", problems[0])
		}
		if !slices.ContainsFunc(problems, func(p record.Problem) bool { return maps.Equal(p, problem) }) {
			problems = append(problems, problem)
		}
	}
	if len(problems) == 0 {
		return []record.Problem{nil}
	}
	return problems
}

// shape takes the keys that are not given from base.
func (r *reader) shape(base shapeSection) shapeSection {
	shape := shapeSection{}
	maps.Copy(shape, base)
	for _, key := range shapeKeys() {
		switch list := r.expressions(key); {
		case key == "shared" && len(list) > 1:
			r.fail(r.values[key], "shared is one expression, for a number of bytes")
		case len(list) > 3:
			r.fail(r.values[key], "%s has %d extents, but takes three at most", key, len(list))
		case len(list) > 0:
			shape[key] = list
		}
	}
	return shape
}

func (r *reader) expression(key string) *expr.Source {
	if r.values[key] == nil {
		return nil
	}
	return &expr.Source{Text: r.text(key), Line: r.values[key].Line}
}

func (r *reader) arguments(dir string) (list []argument) {
	for _, item := range items(r.values["arguments"]) {
		for i := 1; i < len(item.Fields); i++ {
			r.checkUncut(item.Fields[i-1].Key, item.Fields[i-1].Value, item.Fields[i].Line)
		}
		in := r.mapping("an argument", item, "name", "type", "value", "size", "fill", "below", "file")
		a := in.argument(item, dir)
		if slices.ContainsFunc(list, func(other argument) bool { return other.name == a.name }) {
			in.fail(item, "two arguments are called %s", a.name)
		}
		list = append(list, a)
	}
	return list
}

func (r *reader) argument(n *document.Node, dir string) argument {
	a := argument{
		line: n.Line, name: r.text("name"), file: r.text("file"),
		value: r.expression("value"), size: r.expression("size"), fill: r.expression("fill"), below: r.expression("below"),
	}
	if a.file != "" {
		a.file = join(dir, a.file)
	}
	if name := r.text("type"); name != "" {
		var err error
		if a.typ, err = measure.ParseType(name); err != nil {
			r.fail(r.values["type"], "%v", err)
		}
	}
	contents := slices.DeleteFunc([]string{"value", "fill", "below", "file"}, func(key string) bool { return r.values[key] == nil })
	switch {
	case a.name == "":
		r.fail(n, "an argument needs a name")
	case a.typ.Name == "" && a.file == "":
		r.fail(n, "%s needs a type", a.name)
	case (a.value == nil) == (a.size == nil && a.file == ""):
		r.fail(n, "%s needs either a value, if it is a number, or a size or a file, if it is a buffer", a.name)
	case len(contents) > 1:
		r.fail(n, "%s has both %s and %s; keep one", a.name, contents[0], contents[1])
	case a.below != nil && a.typ.Kind == 'f':
		r.fail(n, "below is for random integers, and %s holds %s", a.name, a.typ.Name)
	}
	return a
}

// check marks the outputs among a section's arguments.
func (r *reader) check(t *tuneSection, dir string) {
	n := r.values["check"]
	mark := func(name string, at *document.Node) *argument {
		i := slices.IndexFunc(t.arguments, func(a argument) bool { return a.name == name && a.value == nil })
		if i < 0 {
			r.fail(at, "check: no argument that is a buffer is called %s", name)
			return new(argument)
		}
		t.arguments[i].checked = true
		return &t.arguments[i]
	}
	switch fromFiles := len(n.Fields) > 0; {
	case fromFiles && t.reference != nil:
		r.fail(r.values["reference"], "check names files with the right outputs, so there is no use for a reference; keep one of the two")
	case fromFiles:
		for _, f := range n.Fields {
			mark(f.Key, f.Value).expected = expr.Source{Text: join(dir, r.scalar(f.Key, f.Value)), Line: f.Line}
		}
	case t.reference == nil:
		r.fail(n, "there is nothing to check the outputs against; add `reference` with a variant that is right, or write `check: {NAME: FILE.npy}`")
	default:
		for _, item := range items(n) {
			mark(r.scalar("check", item), item)
		}
	}
}

func (r *reader) reference(shape shapeSection) (*record.Variant, shapeSection) {
	n := r.values["reference"]
	switch {
	case n == nil:
		return nil, nil
	case n.Kind == document.Scalar:
		return &record.Variant{Kernel: n.Text}, shape
	}
	in := r.mapping("reference", n, append([]string{"kernel", "defines"}, shapeKeys()...)...)
	v := &record.Variant{Kernel: in.text("kernel")}
	for _, d := range in.defines() {
		if len(d.Choices) != 1 {
			in.fail(in.values["defines"], "the reference is one variant, so %s takes one value here", d.Name)
		}
		v.Defines = append(v.Defines, d.Choices...)
	}
	return v, in.shape(shape)
}

func (r *reader) tolerance() *measure.Tolerance {
	number := func(r *reader, key string) float64 {
		if r.values[key] == nil {
			return 0
		}
		f, err := strconv.ParseFloat(r.text(key), 64)
		if err != nil || !(f >= 0) || math.IsInf(f, 0) {
			r.fail(r.values[key], "%s is %q, but must be a number of at least 0", key, r.text(key))
		}
		return f
	}
	switch n := r.values["tolerance"]; {
	case n == nil:
		return nil
	case n.Kind == document.Scalar:
		return &measure.Tolerance{Relative: number(r, "tolerance")}
	default:
		in := r.mapping("tolerance", n, "relative", "absolute")
		return &measure.Tolerance{Relative: number(in, "relative"), Absolute: number(in, "absolute")}
	}
}

// set returns the lists of a kernel that has a tune section. Unless that names
// the kernel to launch, each of the names is one to try.
func (k *kernel) set(arch string) (*variant.Set, error) {
	set := &variant.Set{Base: k.request(arch, nil), Kernels: k.tune.kernels, Defines: k.defines, Where: k.where}
	if len(set.Kernels) == 0 {
		set.Kernels, set.Base.Names = k.names, nil
	}
	if len(set.Kernels) == 0 {
		return nil, document.Errorf(k.tune.line, "tune needs the key kernel, with the name of the kernel to launch")
	}
	return set, cmp.Or(atLine(k.tune.line, set.Check()), atLine(k.tune.referenceLine, set.CheckReference(k.tune.reference)))
}

// atLine blames a line for an error that names none.
func atLine(line int, err error) error {
	if _, located := errors.AsType[*expr.Error](err); err == nil || located {
		return err
	}
	return document.Errorf(line, "%v", err)
}

// tunedRequests returns those of all variants that any of the problems allows, and charges them to b.
func (k *kernel) tunedRequests(b *budget) (requests []compiler.Request, _ error) {
	set, err := k.set("")
	if err != nil {
		return nil, err
	}
	for _, problem := range k.tune.problems {
		s, err := set.At(problem)
		if err != nil {
			return nil, atLine(k.tune.line, err)
		}
		before := *b
		points, err := b.list(k, s.Space)
		if err != nil {
			return nil, err
		}
		known := len(requests)
		for _, set.Base.Arch = range k.targets() {
			for _, p := range points {
				requests = append(requests, set.Request(s.Variant(p)))
			}
		}
		// Problems share most of their variants, which count once.
		requests, b.requests, b.bytes = Distinct(requests), before.requests, before.bytes
		if err := b.charge(k, int64(len(requests)-known)); err != nil {
			return nil, err
		}
	}
	return requests, nil
}
