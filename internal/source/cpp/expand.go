package cpp

import (
	"iter"
	"slices"
)

// The bounds on expanding one directive. Past any of them it is a Doubt.
const (
	maxWorlds    = 1024
	maxSteps     = 1 << 18 // tokens handled, in all worlds together
	stepsPerName = 64      // what a name counts for, since the caller must look for it
	maxDepth     = 200     // of arguments within arguments
)

// An expander expands one line in every world. A world gives each macro that
// the line reaches one of its definitions, or none.
type expander struct {
	definitions func(name string) []*macro
	probe       func(operator string, operand []token) // told of each __has_include met

	choices []choice          // the current world, in the order in which the names were met
	world   map[string]*macro // the choices made so far in this expansion
	active  map[string]bool   // the macros whose expansion is being rescanned

	steps, depth int
	unfinished   bool // a line ended within the parentheses of a call
}

type choice struct{ taken, of int }

// worlds yields the expansion of a line in each world, and stops early if exhausted.
func (e *expander) worlds(line []token) iter.Seq[[]token] {
	return func(yield func([]token) bool) {
		e.choices, e.world, e.active = nil, map[string]*macro{}, map[string]bool{}
		for range maxWorlds {
			clear(e.world)
			out := e.expand(line)
			if e.exhausted() || !yield(unpad(out)) || !e.nextWorld() {
				return
			}
		}
		e.steps = maxSteps
	}
}

func (e *expander) exhausted() bool { return e.steps >= maxSteps }

// nextWorld advances the choices like an odometer. Which names come after a
// changed choice depends on it, so they are dropped and met afresh.
func (e *expander) nextWorld() bool {
	for i, c := range slices.Backward(e.choices) {
		if c.taken+1 < c.of {
			e.choices[i].taken++
			e.choices = e.choices[:i+1]
			return true
		}
	}
	return false
}

// lookup returns the definition of a name in the current world, or nil.
func (e *expander) lookup(name token) *macro {
	m, met := e.world[name.text]
	if met {
		return m
	}
	defs := e.definitions(name.text)
	if mayBeBuiltin(name.text) && !name.isProbe() {
		defs = append(slices.Clip(defs), &macro{parsed: true, body: []token{{kind: unknown, text: builtinStart(name.text)}}})
	}
	if len(defs) == 0 {
		return nil
	}
	if len(e.world) == len(e.choices) {
		e.choices = append(e.choices, choice{of: len(defs) + 1})
	}
	if taken := e.choices[len(e.world)].taken; taken < len(defs) {
		m = defs[taken].parse()
	}
	e.world[name.text] = m
	return m
}

func (e *expander) nested(f func() []token) []token {
	if e.depth == maxDepth {
		e.steps = maxSteps
		return nil
	}
	e.depth++
	defer func() { e.depth-- }()
	return f()
}

// A stack holds the tokens still to be scanned, the next one last.
type stack []token

func (s *stack) push(tokens []token) {
	*s = append(*s, tokens...)
	slices.Reverse((*s)[len(*s)-len(tokens):])
}

func (s stack) opensCall() bool {
	for _, t := range slices.Backward(s) {
		if t.kind != macroEnd && t.kind != padding {
			return t.is("(")
		}
	}
	return false
}

func (e *expander) pop(in *stack) (t token, ok bool) {
	for len(*in) > 0 && !e.exhausted() {
		e.steps++
		t, *in = (*in)[len(*in)-1], (*in)[:len(*in)-1]
		if t.kind != macroEnd {
			t.painted = t.painted || t.kind == identifier && e.active[t.text]
			return t, true
		}
		delete(e.active, t.text)
	}
	return token{}, false
}

// expand replaces the macros in a line, as the current world defines them.
func (e *expander) expand(line []token) []token {
	var in stack
	in.push(line)
	out := make([]token, 0, len(line))
	for {
		t, ok := e.pop(&in)
		if !ok {
			return e.evaluateProbes(out)
		}
		if t.kind != identifier || t.painted {
			out = append(out, t)
			continue
		}
		m := e.lookup(t)
		if m == nil || m.function && !in.opensCall() {
			out = append(out, t)
			continue
		}
		c := &call{macro: m}
		if m.function && !e.collect(&in, c) {
			continue
		}
		body := e.substitute(c, m.body)
		e.active[t.text] = true
		in = append(in, token{kind: macroEnd, text: t.text})
		in.push(body)
		in = append(in, token{kind: padding, spaced: t.spaced})
	}
}

// collect reads the arguments of a call. A wrong number of them is let pass,
// since preprocessors differ on when that is an error.
func (e *expander) collect(in *stack, c *call) bool {
	args := [][]token{nil}
	for depth := 0; ; {
		t, ok := e.pop(in)
		last := len(args) - 1
		switch {
		case !ok:
			e.unfinished = true
			return false
		case t.is("("):
			depth++
			if depth == 1 {
				continue
			}
		case t.is(")"):
			depth--
			if depth == 0 {
				c.args, c.expanded = make([][]token, len(c.params)), make([][]token, len(c.params))
				copy(c.args, args)
				return true
			}
		case t.is(",") && depth == 1 && (!c.variadic || len(args) < len(c.params)):
			args = append(args, []token{})
			continue
		}
		args[last] = append(args[last], t)
	}
}

// evaluateProbes reports each probe in expanded tokens, and leaves an unknown number in its place.
func (e *expander) evaluateProbes(tokens []token) []token {
	if !slices.ContainsFunc(tokens, token.isProbe) {
		return tokens
	}
	tokens = unpad(tokens)
	out := tokens[:0]
	for i := 0; i < len(tokens) && !e.exhausted(); i++ {
		t := tokens[i]
		if t.isProbe() && i+1 < len(tokens) && tokens[i+1].is("(") {
			e.probe(t.text, tokens[i+2:])
			e.steps += len(tokens) - i
			if end := closing(tokens, i+1); end >= 0 {
				t.kind, t.text, i = unknown, "", end
			} else {
				e.unfinished = true
			}
		}
		out = append(out, t)
	}
	return out
}
