// Package expr evaluates the expressions of a manifest, such as BM * BN <= 8192.
//
// They are C's, with its precedence and its integer division, so that a condition
// means the same here and in a static_assert. Integers have 64 bits, and an
// overflow is an error. Beyond C there are texts in quotes, which can be compared
// for equality, and the functions min, max and cdiv, which divides and rounds up.
// The words and, or and not are as in Python.
//
// An Expr is immutable, and so safe for concurrent use.
package expr

import (
	"fmt"
	"slices"
	"strings"
)

// A Source is the text of an expression, and the line of a file that holds it, or 0.
type Source struct {
	Text string
	Line int
}

// An Error is a fault of an expression.
type Error struct {
	Source
	Problem string
}

func (e *Error) Error() string { return fmt.Sprintf("%s: %s", e.Text, e.Problem) }

// An Expr is an expression whose names have been resolved.
type Expr struct {
	Source
	names []string
	uses  []int
	eval  node
}

// A node evaluates a part of an expression.
type node func(values []Value) (Value, error)

func (n node) holds(values []Value) (bool, error) {
	v, err := n(values)
	if err != nil {
		return false, err
	}
	f, ok := v.Float()
	if !ok {
		return false, notNumber(v)
	}
	return f != 0, nil
}

// Parse reads an expression that may use the given names. Of two equal names the
// later counts. The error is an [*Error].
func Parse(src Source, names []string) (*Expr, error) {
	p := parser{rest: src.Text, names: names}
	eval, err := p.whole()
	if err != nil {
		return nil, &Error{src, err.Error()}
	}
	slices.Sort(p.uses)
	return &Expr{src, names, slices.Compact(p.uses), eval}, nil
}

// Uses returns the indexes of the names that the expression uses, in rising order.
func (e *Expr) Uses() []int { return e.uses }

// Eval returns the expression's value, given one for each name. The error is an [*Error].
func (e *Expr) Eval(values []Value) (Value, error) {
	v, err := e.eval(values)
	if err != nil {
		return v, e.Errorf(values, "%v", err)
	}
	return v, nil
}

// Holds reports whether the expression's value is not zero.
func (e *Expr) Holds(values []Value) (bool, error) {
	holds, err := e.eval.holds(values)
	if err != nil {
		return false, e.Errorf(values, "%v", err)
	}
	return holds, nil
}

// Count returns the expression's value, which must be an integer of at least least.
func (e *Expr) Count(values []Value, least int) (int, error) {
	v, err := e.Eval(values)
	if err != nil {
		return 0, err
	}
	n, whole := v.Int()
	if !whole || n < int64(least) {
		return 0, e.Errorf(values, "it must be an integer of at least %d, but is %s", least, v)
	}
	return int(n), nil
}

// Errorf returns an [*Error] that also says which values the expression had been given.
func (e *Expr) Errorf(values []Value, format string, args ...any) error {
	var given []string
	for _, i := range e.uses {
		given = append(given, e.names[i]+"="+values[i].String())
	}
	problem := fmt.Sprintf(format, args...)
	if len(given) > 0 {
		problem += " with " + strings.Join(given, ", ")
	}
	return &Error{e.Source, problem}
}
