package cpp

import (
	"slices"
	"strings"
)

// A macro is one definition of a name.
type macro struct {
	text string // definition.rest; the other fields are filled on first use

	parsed   bool
	function bool
	variadic bool // the last parameter takes the remaining arguments
	params   []string
	body     []token
}

// split returns the parameter list of a definition, if it has one, and the body.
func (d definition) split() (params, body string) {
	if !strings.HasPrefix(d.rest, "(") {
		return "", d.rest
	}
	params, body, _ = strings.Cut(d.rest, ")")
	return params, body
}

func (m *macro) parse() *macro {
	if m.parsed {
		return m
	}
	params, body := definition{rest: m.text}.split()
	m.parsed, m.function, m.body = true, params != "", tokenize(body)
	list := tokenize(params)
	for i, t := range list {
		switch {
		case t.kind == identifier:
			m.params = append(m.params, t.text)
		case t.is("..."):
			m.variadic = true
			if list[i-1].kind != identifier {
				m.params = append(m.params, "__VA_ARGS__")
			}
		}
	}
	return m
}

// param returns the index of the parameter that t names, or -1.
func (m *macro) param(t token) int {
	if t.kind != identifier {
		return -1
	}
	return slices.Index(m.params, t.text)
}

// A call is one use of a macro.
type call struct {
	*macro
	args     [][]token
	expanded [][]token // of args, each filled when first needed
}

// substitute replaces the parameters in part of a macro's body, and applies # and ##.
func (e *expander) substitute(c *call, body []token) []token {
	out := make([]token, 0, len(body))
	for i := 0; i < len(body) && !e.exhausted(); {
		pasted := body[i].isPaste() && len(out) > 0 && i+1 < len(body)
		if pasted {
			i++
		}
		tokens, n := e.operand(c, body[i:], pasted)
		if len(tokens) == 0 {
			tokens = []token{{kind: padding}}
		}
		tokens[0].spaced = tokens[0].spaced || body[i].spaced
		last := len(out) - 1
		switch {
		case !pasted:
			out = append(out, tokens...)
		case out[last].is(",") && c.variadic && c.param(body[i]) == len(c.params)-1:
			// GNU's ", ## __VA_ARGS__" pastes nothing, and drops the comma with the arguments.
			if c.args[len(c.args)-1] == nil {
				out = out[:last]
			}
			out = append(out, tokens...)
		default:
			out = append(append(out[:last], paste(out[last], tokens[0])...), tokens[1:]...)
			e.steps += len(out[last].text)
		}
		e.steps += len(tokens)
		i += n
	}
	return out
}

// operand returns a fresh copy of what the first n tokens of body stand for.
func (e *expander) operand(c *call, body []token, pasted bool) (tokens []token, n int) {
	first := body[0]
	if c.function && first.isHash() && len(body) > 1 && !body[1].isHash() {
		tokens, n = e.operand(c, body[1:], true)
		text := stringify(tokens)
		e.steps += len(text.text)
		return []token{text}, n + 1
	}
	if c.variadic && first.text == "__VA_OPT__" && len(body) > 1 && body[1].is("(") {
		if end := closing(body, 1); end > 0 {
			if len(unpad(e.argument(c, len(c.args)-1))) > 0 {
				tokens = e.nested(func() []token { return e.substitute(c, body[2:end]) })
			}
			return tokens, end + 1
		}
	}
	switch p := c.param(first); {
	case p < 0:
		return []token{first}, 1
	case pasted || len(body) > 1 && body[1].isPaste():
		return unpad(c.args[p]), 1
	default:
		return slices.Clone(e.argument(c, p)), 1
	}
}

// argument returns an argument with its macros expanded.
func (e *expander) argument(c *call, p int) []token {
	if c.expanded[p] == nil {
		c.expanded[p] = e.nested(func() []token { return e.expand(c.args[p]) })
	}
	return c.expanded[p]
}
