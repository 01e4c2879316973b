package cpp

import (
	"slices"
	"strings"
)

// A File is a unit under the identity that the caller of [Walk] gives it.
// A nil Unit is an empty file.
type File[ID comparable] struct {
	ID   ID
	Unit *Unit
}

// A Doubt is a reference whose name cannot be told.
type Doubt[ID comparable] struct {
	In    ID
	Line  int
	Text  string // the directive
	Probe bool   // it is a test for a file, which no list of the files read would show
}

// Walk calls open once for each distinct reference that each file could make
// under any outcome of the conditionals, and walks the files that open returns,
// each ID once. The order of the calls depends only on roots and on what open returns.
//
// The roots must hold all that the preprocessor reads unasked: the source, the
// forced includes and the [Defines].
func Walk[ID comparable](roots []File[ID], open func(from ID, ref Ref) []File[ID]) []Doubt[ID] {
	w := &walker[ID]{
		open:   open,
		seen:   map[ID]bool{},
		opened: map[reference[ID]]bool{},
		macros: map[string][]*macro{},
		index:  index{uses: map[string]*uses{}},
	}
	// The only built-in macros that a path is likely to contain.
	w.define(definition{"linux", " 1"})
	w.define(definition{"unix", " 1"})
	w.enqueue(roots)
	// A new file may bring a definition that gives an earlier directive another meaning.
	for len(w.queue) > 0 {
		for len(w.queue) > 0 {
			f := w.queue[0]
			w.queue = w.queue[1:]
			w.visit(f)
		}
		for i := range w.includes {
			w.resolveInclude(&w.includes[i])
		}
		leads, conditions := w.index.probing()
		for _, i := range conditions {
			w.resolveCondition(&w.conditions[i], leads)
		}
	}
	return w.doubts
}

type walker[ID comparable] struct {
	open   func(ID, Ref) []File[ID]
	queue  []File[ID]
	seen   map[ID]bool
	opened map[reference[ID]]bool

	macros     map[string][]*macro
	index      index
	includes   []place[ID]
	conditions []place[ID]
	doubts     []Doubt[ID]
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
			w.queue = append(w.queue, f)
		}
	}
}

func (w *walker[ID]) follow(from ID, ref Ref) {
	if r := (reference[ID]{from, ref}); ref.Name != "" && !w.opened[r] {
		w.opened[r] = true
		w.enqueue(w.open(from, ref))
	}
}

func (w *walker[ID]) visit(f File[ID]) {
	u := f.Unit
	for _, d := range u.macros {
		w.define(d)
	}
	for i := range u.includes {
		w.includes = append(w.includes, place[ID]{site: &u.includes[i], in: f.ID})
	}
	for i := range u.conditions {
		w.index.addCondition(len(w.conditions), u.conditions[i].operand)
		w.conditions = append(w.conditions, place[ID]{site: &u.conditions[i], in: f.ID})
	}
	for _, ref := range u.refs {
		w.follow(f.ID, ref)
	}
}

func (w *walker[ID]) define(d definition) {
	known := w.macros[d.name]
	if len(known) <= maxWorlds && slices.ContainsFunc(known, func(m *macro) bool { return m.text == d.rest }) {
		return
	}
	w.macros[d.name] = append(known, &macro{text: d.rest})
	w.index.addMacro(d)
}

func (w *walker[ID]) doubt(p *place[ID], probe bool) {
	p.doubted = true
	d := Doubt[ID]{In: p.in, Line: p.line, Text: "#" + p.directive + " " + p.operand, Probe: probe}
	if !slices.Contains(w.doubts, d) {
		w.doubts = append(w.doubts, d)
	}
}

// followName follows the file name at the start of tokens, and reports whether it can be told.
func (w *walker[ID]) followName(from ID, ref Ref, tokens []token) bool {
	names, quoted, known := headerNames(tokens)
	for _, name := range names {
		ref.Name, ref.Quoted = name, quoted
		w.follow(from, ref)
	}
	return known
}

func (w *walker[ID]) resolveInclude(p *place[ID]) {
	if p.doubted {
		return
	}
	e := expander{macros: w.macros}
	known := true
	for tokens := range e.worlds(tokenize(p.operand)) {
		known = w.followName(p.in, Ref{Next: p.directive == "include_next"}, tokens) && known
		// The value of a probe can be part of a name.
		known = known && !slices.ContainsFunc(tokens, func(t token) bool { return strings.Contains(t.text, "__has_") && p.directive != "embed" })
	}
	if !known || e.exhausted() {
		w.doubt(p, false)
	}
}

func (w *walker[ID]) resolveCondition(p *place[ID], leads map[string]bool) {
	if p.doubted {
		return
	}
	e := expander{macros: w.macros}
	line := tokenize(p.operand)
	known := true
	for _, term := range terms(line) {
		if slices.ContainsFunc(term, func(t token) bool { return leads[t.text] }) {
			known = w.followProbes(p.in, &e, term, leads) && known
		}
	}
	if e.unfinished { // a macro opened a parenthesis that reaches beyond its term
		known = w.followProbes(p.in, &e, line, leads) && known
	}
	if !known || e.exhausted() {
		w.doubt(p, true)
	}
}

// followProbes follows the probes in every expansion of line, and reports whether all can be told.
func (w *walker[ID]) followProbes(from ID, e *expander, line []token, leads map[string]bool) bool {
	known := true
	for tokens := range e.worlds(line) {
		for i, t := range tokens {
			switch {
			case t.kind == unknown && t.text != "":
				for name := range leads {
					known = known && !strings.HasPrefix(name, t.text)
				}
			case t.kind == identifier && isProbe(t.text) && i+1 < len(tokens) && tokens[i+1].is("("):
				e.unfinished = e.unfinished || closing(tokens, i+1) < 0
				known = w.followName(from, Ref{Probe: true, Next: t.text == hasIncludeNext}, tokens[i+2:]) && known
			}
		}
	}
	return known
}
