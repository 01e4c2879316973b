package expr

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
)

type kind uint8

const (
	integer kind = iota
	float
	text
)

// A Value is an integer, a floating-point number or a text. The zero Value is the integer 0.
type Value struct {
	kind kind
	i    int64
	f    float64
	s    string // the text, or how a number was written
}

// Int returns an integer as a Value.
func Int(i int64) Value { return Value{i: i} }

func truth(holds bool) Value {
	if holds {
		return Int(1)
	}
	return Int(0)
}

// Read returns what the value of a macro means to C: 010 is 8, 2u is 2, 0.5f is a
// number and true is 1. Anything else, such as float, is a text.
func Read(s string) Value {
	word := strings.TrimSpace(s)
	if word == "true" || word == "false" {
		return Value{i: truth(word == "true").i, s: s}
	}
	// Go's parsers also accept inf, nan and underscores, which are names to C.
	if digits := strings.TrimLeft(word, "+-."); digits == "" || !isDigit(digits[0]) || strings.Contains(word, "_") {
		return Value{kind: text, s: s}
	}
	if i, err := strconv.ParseInt(strings.TrimRight(word, "uUlL"), 0, 64); err == nil {
		return Value{i: i, s: s}
	}
	if f, err := strconv.ParseFloat(strings.TrimRight(word, "fF"), 64); err == nil && strings.ContainsAny(word, ".eEpP") {
		return Value{kind: float, f: f, s: s}
	}
	return Value{kind: text, s: s}
}

// Int returns the value if it is a whole number.
func (v Value) Int() (int64, bool) {
	if v.kind == float && v.f == math.Trunc(v.f) && math.Abs(v.f) < 1<<63 {
		return int64(v.f), true
	}
	return v.i, v.kind == integer
}

// Float returns the value if it is a number.
func (v Value) Float() (float64, bool) {
	if v.kind == integer {
		return float64(v.i), true
	}
	return v.f, v.kind == float
}

// String returns the value as it was written, if it was.
func (v Value) String() string {
	switch {
	case v.kind == text || v.s != "":
		return v.s
	case v.kind == float:
		return strconv.FormatFloat(v.f, 'g', -1, 64)
	}
	return strconv.FormatInt(v.i, 10)
}

var (
	errOverflow = errors.New("the result does not fit in 64 bits")
	errByZero   = errors.New("division by zero")
)

func notNumber(v Value) error { return fmt.Errorf("%q is not a number", v.s) }

// apply returns a op b, for any operator that needs both sides.
func apply(op string, a, b Value) (Value, error) {
	var order int
	x, _ := a.Float()
	y, _ := b.Float()
	switch {
	case a.kind == integer && b.kind == integer:
		order = cmp.Compare(a.i, b.i)
	case a.kind != text && b.kind != text:
		order = cmp.Compare(x, y)
	case op == "==" || op == "!=":
		order = cmp.Compare(a.String(), b.String())
	case a.kind == text:
		return Value{}, notNumber(a)
	default:
		return Value{}, notNumber(b)
	}
	switch op {
	case "==", "!=":
		return truth((order == 0) == (op == "==")), nil
	case "<", ">=":
		return truth((order < 0) == (op == "<")), nil
	case ">", "<=":
		return truth((order > 0) == (op == ">")), nil
	case "min", "max":
		if (order < 0) == (op == "min") {
			return a, nil
		}
		return b, nil
	}
	if a.kind == float || b.kind == float {
		f, err := applyToFloats(op, x, y)
		return Value{kind: float, f: f}, err
	}
	i, err := applyToIntegers(op, a.i, b.i)
	return Int(i), err
}

func applyToFloats(op string, x, y float64) (f float64, err error) {
	switch op {
	case "+":
		f = x + y
	case "-":
		f = x - y
	case "*":
		f = x * y
	case "/":
		if y == 0 {
			return 0, errByZero
		}
		f = x / y
	default:
		return 0, fmt.Errorf("%s takes integers", op)
	}
	if math.IsInf(f, 0) {
		return 0, errOverflow
	}
	return f, nil
}

func applyToIntegers(op string, x, y int64) (i int64, err error) {
	fits := true
	switch op {
	case "+":
		i = x + y
		fits = (i > x) == (y > 0)
	case "-":
		i = x - y
		fits = (i < x) == (y > 0)
	case "*":
		i = x * y
		fits = x == 0 || i/x == y && (x != -1 || y != math.MinInt64)
	case "/", "%", "cdiv":
		return divide(op, x, y)
	case "<<", ">>":
		if y < 0 || y > 63 {
			return 0, fmt.Errorf("a shift by %d bits", y)
		}
		if op == ">>" {
			return x >> y, nil
		}
		i = x << y
		fits = i>>y == x
	case "&":
		i = x & y
	case "|":
		i = x | y
	case "^":
		i = x ^ y
	}
	if !fits {
		return 0, errOverflow
	}
	return i, nil
}

func divide(op string, x, y int64) (int64, error) {
	switch {
	case y == 0:
		return 0, errByZero
	case op == "%":
		return x % y, nil
	case x == math.MinInt64 && y == -1:
		return 0, errOverflow
	case op == "cdiv" && x%y != 0 && (x < 0) == (y < 0):
		return x/y + 1, nil
	}
	return x / y, nil
}
