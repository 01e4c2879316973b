package cpp

import (
	"context"
	"maps"
	"slices"
)

// A File is a unit under the identity that the user of a [Walker] gives it.
// A nil Unit is an empty file.
type File[ID comparable] struct {
	ID   ID
	Unit *Unit
}

// A Doubt is a reference whose name cannot be told.
type Doubt[ID comparable] struct {
	In   ID
	Text string // the directive, or outside one the macro
}

// maxWork bounds the tokens that one walk handles in expanding macros, which is
// about half a second. Every directive that is left over is a Doubt.
const maxWork = 1 << 22

// A Walker follows references from file to file.
type Walker[ID comparable] struct {
	// Open is called once for each distinct reference of each file. It returns the files to walk.
	Open func(from ID, ref Ref) []File[ID]
	// Includes, if set, gives the #includes that a file is known to make. Otherwise
	// they are all that it could make, under any outcome of the conditionals.
	Includes func(ID) []Ref
	// Literal expands no macro. The walk then misses the references that macros make.
	Literal bool
}

// Walk walks each file once, in an order that depends only on roots and on what
// Open returns. The roots must hold all that the preprocessor reads unasked: the
// source, the forced includes and the [Defines]. When ctx ends, so does the walk,
// and its result means nothing.
func (options Walker[ID]) Walk(ctx context.Context, roots []File[ID]) []Doubt[ID] {
	w := &walker[ID]{
		Walker:  options,
		ctx:     ctx,
		seen:    map[ID]bool{},
		opened:  map[reference[ID]]bool{},
		doubted: map[Doubt[ID]]bool{},
		index:   newIndex(predefined()),
	}
	w.enqueue(roots)
	// A new file may bring a definition that gives an earlier directive another meaning.
	for next := 0; next < len(w.files); {
		first := next
		for ; next < len(w.files); next++ {
			if ctx.Err() != nil {
				return nil
			}
			w.visit(w.files[next])
		}
		if w.Literal {
			return nil
		}
		w.learn(w.files[first:])
		for i := range w.includes {
			w.resolveInclude(&w.includes[i])
		}
		leads, conditions := w.index.probing(everyStem)
		w.work += len(leads) + len(conditions)
		for _, i := range conditions {
			w.resolveCondition(&w.conditions[i], leads)
		}
	}
	if w.Includes == nil { // a real preprocessor refuses these
		w.doubtProbesInCode()
	}
	return w.doubts
}

type walker[ID comparable] struct {
	Walker[ID]
	ctx  context.Context
	work int // see maxWork

	files  []File[ID] // in the order of their visits
	seen   map[ID]bool
	opened map[reference[ID]]bool

	index      *index
	includes   []place[ID]
	conditions []place[ID]
	doubts     []Doubt[ID]
	doubted    map[Doubt[ID]]bool
}

type reference[ID comparable] struct {
	from ID
	Ref
}

// A place is a site in a file of the walk.
type place[ID comparable] struct {
	*site
	in      ID
	doubted bool
}

func (w *walker[ID]) enqueue(files []File[ID]) {
	for _, f := range files {
		if f.Unit != nil && !w.seen[f.ID] {
			w.seen[f.ID] = true
			w.files = append(w.files, f)
		}
	}
}

func (w *walker[ID]) follow(from ID, ref Ref) {
	if r := (reference[ID]{from, ref}); ref.Name != "" && !w.opened[r] {
		w.opened[r] = true
		w.enqueue(w.Open(from, ref))
	}
}

func (w *walker[ID]) visit(f File[ID]) {
	if w.Includes != nil {
		for _, ref := range w.Includes(f.ID) {
			w.follow(f.ID, ref)
		}
	}
	for _, ref := range f.Unit.refs {
		if ref.Probe || w.Includes == nil {
			w.follow(f.ID, ref)
		}
	}
}

// learn notes the macros of some files, and their directives that macros can give a meaning.
func (w *walker[ID]) learn(files []File[ID]) {
	if w.index.latest == nil { // growing these would take as long as filling them
		keys, conditions := 0, 0
		for _, f := range files {
			keys, conditions = keys+f.Unit.indexKeys().used, conditions+len(f.Unit.conditions)
		}
		w.index.latest, w.index.links, w.conditions = make(map[uint64]int32, keys), make([]link, 0, keys), make([]place[ID], 0, conditions)
	}
	for _, f := range files {
		u := f.Unit
		w.index.addLazily(u, len(w.conditions))
		for i := 0; i < len(u.includes) && w.Includes == nil; i++ {
			w.includes = append(w.includes, place[ID]{site: &u.includes[i], in: f.ID})
		}
		for i := range u.conditions {
			w.conditions = append(w.conditions, place[ID]{site: &u.conditions[i], in: f.ID})
		}
	}
}

func (w *walker[ID]) doubt(d Doubt[ID]) {
	if !w.doubted[d] {
		w.doubted[d] = true
		w.doubts = append(w.doubts, d)
	}
}

// A resolution follows the references of one directive.
type resolution[ID comparable] struct {
	expander
	walker  *walker[ID]
	from    ID
	unknown bool // some name cannot be told
}

// resolve gives work a resolution for p, and turns what that cannot tell into a Doubt.
func (w *walker[ID]) resolve(p *place[ID], work func(*resolution[ID], []token)) {
	if p.doubted {
		return
	}
	r := &resolution[ID]{expander: expander{definitions: w.index.definitions}, walker: w, from: p.in}
	r.probe = func(operator string, operand []token) {
		r.follow(Ref{Probe: true, Next: operator == hasIncludeNext}, operand)
	}
	if w.work < maxWork && w.ctx.Err() == nil {
		work(r, tokenize(p.operand))
		w.work += r.steps
	} else {
		r.unknown = true
	}
	if p.doubted = r.unknown || r.exhausted(); p.doubted {
		w.doubt(Doubt[ID]{In: p.in, Text: "#" + p.directive + " " + p.operand})
	}
}

// follow follows the file name at the start of tokens.
func (r *resolution[ID]) follow(ref Ref, tokens []token) {
	names, quoted, known := headerNames(tokens)
	r.unknown = r.unknown || !known
	r.steps += len(names) * stepsPerName
	for _, name := range names {
		ref.Name, ref.Quoted = name, quoted
		r.walker.follow(r.from, ref)
	}
}

func (w *walker[ID]) resolveInclude(p *place[ID]) {
	w.resolve(p, func(r *resolution[ID], line []token) {
		for tokens := range r.worlds(line) {
			r.follow(Ref{Next: p.directive == "include_next"}, tokens)
		}
	})
}

func (w *walker[ID]) resolveCondition(p *place[ID], leads map[string]bool) {
	w.resolve(p, func(r *resolution[ID], line []token) {
		for _, term := range terms(line) {
			if slices.ContainsFunc(term, func(t token) bool { return leads[t.text] }) {
				r.evaluate(term)
			}
		}
		if r.unfinished { // a macro opened a parenthesis that reaches beyond its term
			r.evaluate(line)
		}
	})
}

// evaluate expands part of a condition for the probes that it makes on the way.
func (r *resolution[ID]) evaluate(line []token) {
	for tokens := range r.worlds(line) {
		// A name that ## made from a built-in macro may be any macro.
		r.unknown = r.unknown || slices.ContainsFunc(tokens, func(t token) bool { return t.kind == unknown && t.text != "" })
	}
}

// doubtProbesInCode reports macros for __has_include outside directives, which
// NVRTC accepts. A unit keeps too little of its code to expand them.
func (w *walker[ID]) doubtProbesInCode() {
	leads, _ := w.index.probing(tellingStem)
	for _, name := range slices.Sorted(maps.Keys(leads)) {
		if w.index.definitions(name) == nil && !(token{kind: identifier, text: name}).isProbe() {
			continue
		}
		for _, f := range w.files {
			if f.Unit.code.has(name) {
				w.doubt(Doubt[ID]{In: f.ID, Text: name})
			}
		}
	}
}
