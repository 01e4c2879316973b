package expr

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// maxLength bounds an expression, and with it the depth of the recursion.
const maxLength = 10_000

// The levels of precedence, loosest first.
const (
	levelOr = iota + 1
	levelAnd
	levelNot
	levelBitOr
	levelBitXor
	levelBitAnd
	levelEquality
	levelOrder
	levelShift
	levelSum
	levelProduct
)

// operators holds the binary ones, by level.
var operators = [...][]string{
	levelOr:       {"||", "or"},
	levelAnd:      {"&&", "and"},
	levelBitOr:    {"|"},
	levelBitXor:   {"^"},
	levelBitAnd:   {"&"},
	levelEquality: {"==", "!="},
	levelOrder:    {"<", "<=", ">", ">="},
	levelShift:    {"<<", ">>"},
	levelSum:      {"+", "-"},
	levelProduct:  {"*", "/", "%"},
}

// levelOf returns -1 for a token that is no binary operator.
func levelOf(token string) int {
	return slices.IndexFunc(operators[:], func(level []string) bool { return slices.Contains(level, token) })
}

// A parser reads by precedence climbing, and keeps the first fault.
type parser struct {
	token, rest string // token is empty at the end, and after a fault
	names       []string
	uses        []int
	err         error
}

func (p *parser) fail(format string, args ...any) node {
	p.err = cmp.Or(p.err, fmt.Errorf(format, args...))
	p.token, p.rest = "", ""
	return nil
}

func (p *parser) whole() (node, error) {
	if len(p.rest) > maxLength {
		return nil, errors.New("the expression is too long")
	}
	p.next()
	n := p.conditional()
	switch p.token {
	case "":
	case "=":
		p.fail("write == to compare")
	default:
		p.fail("unexpected %s", p.token)
	}
	return n, p.err
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isLetter(c byte) bool { return c == '_' || 'a' <= c|0x20 && c|0x20 <= 'z' || c >= 0x80 }

// next moves on by one token, and returns the one that it left.
func (p *parser) next() string {
	left, s := p.token, strings.TrimSpace(p.rest)
	n := min(1, len(s))
	switch {
	case s == "":
	case s[0] == '"' || s[0] == '\'':
		n = strings.IndexByte(s[1:], s[0]) + 2
		if n == 1 {
			p.fail("a quote is not closed")
			return left
		}
	case isLetter(s[0]):
		for n < len(s) && (isLetter(s[n]) || isDigit(s[n])) {
			n++
		}
	case isDigit(s[0]) || s[0] == '.':
		signOfExponent := func() bool { return (s[n] == '-' || s[n] == '+') && s[n-1]|0x20 == 'e' && s[1]|0x20 != 'x' }
		for n < len(s) && (isLetter(s[n]) || isDigit(s[n]) || s[n] == '.' || signOfExponent()) {
			n++
		}
	case len(s) > 1 && levelOf(s[:2]) > 0:
		n = 2
	}
	p.token, p.rest = s[:n], s[n:]
	return left
}

func (p *parser) expect(token string) {
	if p.next() != token {
		p.fail("a %s is missing", token)
	}
}

func (p *parser) conditional() node {
	condition := p.binary(levelOr)
	if p.token != "?" {
		return condition
	}
	p.next()
	yes := p.conditional()
	p.expect(":")
	return choose(condition, yes, p.conditional())
}

// binary reads operands that are joined by operators of the given level or a tighter one.
func (p *parser) binary(least int) node {
	left := p.operand()
	for level, previous := levelOf(p.token), 0; level >= least; level, previous = levelOf(p.token), level {
		if level == previous && (level == levelOrder || level == levelEquality) {
			return p.fail("C would compare the result of one comparison in the next; join the two with &&")
		}
		op := p.next()
		switch right := p.binary(level + 1); level {
		case levelOr:
			left = choose(left, constant(Int(1)), negate(negate(right)))
		case levelAnd:
			left = choose(left, negate(negate(right)), constant(Int(0)))
		default:
			left = combine(op, left, right)
		}
	}
	return left
}

func (p *parser) operand() node {
	switch token := p.next(); {
	case token == "":
		return p.fail("a value is missing at the end")
	case token == "(":
		defer p.expect(")")
		return p.conditional()
	case token == "not":
		return negate(p.binary(levelNot))
	case token == "!":
		return negate(p.operand())
	case token == "-" || token == "+":
		return combine(token, constant(Int(0)), p.operand())
	case token == "~":
		return combine("^", constant(Int(-1)), p.operand())
	case token[0] == '"' || token[0] == '\'':
		return constant(Value{kind: text, s: token[1 : len(token)-1]})
	case Read(token).kind != text:
		return constant(Read(token))
	case !isLetter(token[0]):
		return p.fail("unexpected %s", token)
	case p.token == "(":
		return p.call(token)
	default:
		return p.name(token)
	}
}

func (p *parser) call(function string) node {
	if function != "min" && function != "max" && function != "cdiv" {
		return p.fail("unknown function %s; the functions are min, max and cdiv, which divides and rounds up", function)
	}
	p.next()
	n := p.conditional()
	for first := true; first || p.token == "," && function != "cdiv"; first = false {
		p.expect(",")
		n = combine(function, n, p.conditional())
	}
	p.expect(")")
	return n
}

func (p *parser) name(name string) node {
	for i, known := range slices.Backward(p.names) {
		if known == name {
			p.uses = append(p.uses, i)
			return func(values []Value) (Value, error) { return values[i], nil }
		}
	}
	if len(p.names) == 0 {
		return p.fail("unknown name %s; there are no names here", name)
	}
	return p.fail("unknown name %s; the names here are %s, and a text goes in quotes", name, strings.Join(p.names, ", "))
}

func constant(v Value) node { return func([]Value) (Value, error) { return v, nil } }

func negate(n node) node { return choose(n, constant(Int(0)), constant(Int(1))) }

// choose evaluates only the side that it takes, so that B != 0 && A / B is safe.
func choose(condition, yes, no node) node {
	return func(values []Value) (Value, error) {
		switch holds, err := condition.holds(values); {
		case err != nil:
			return Value{}, err
		case holds:
			return yes(values)
		}
		return no(values)
	}
}

func combine(op string, left, right node) node {
	return func(values []Value) (Value, error) {
		a, err := left(values)
		if err != nil {
			return a, err
		}
		b, err := right(values)
		if err != nil {
			return b, err
		}
		return apply(op, a, b)
	}
}
