// Package document reads YAML and JSON as people save them, into a tree that
// keeps every name and value as typed, with its place in the file.
//
// Nothing is converted: 1.0, 010 and true are text. Aliases and merge keys are
// resolved, and a document that they would blow up is refused.
package document

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// Kind is the shape of a Node.
type Kind int

// The kinds.
const (
	// Empty is a key without a value, a document without content, or JSON's null.
	Empty Kind = iota
	Scalar
	List
	Map
)

func (k Kind) String() string {
	return [...]string{"nothing", "a single value", "a list", "a mapping"}[k]
}

// Node is one value of a document.
type Node struct {
	Kind Kind
	// Line and Column count from 1, the latter in characters.
	Line, Column int
	// Text is the value of a Scalar.
	Text string
	// Plain marks a Scalar that YAML holds without quotes.
	Plain  bool
	Items  []*Node
	Fields []Field
}

// Field is one key of a Map. No two fields of a Map have the same Key.
type Field struct {
	Key   string
	Line  int
	Value *Node
}

// Unset reports whether n stands for no value, in either language.
func (n *Node) Unset() bool {
	return n.Kind == Empty || n.Plain && (n.Text == "~" || strings.EqualFold(n.Text, "null"))
}

// Error is a fault at a line of a file.
type Error struct {
	// File is left for the caller to set.
	File string
	// Line is 0 where no line is to blame.
	Line    int
	Message string
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return fmt.Sprintf("%s: %s", e.File, e.Message)
	}
	return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Message)
}

// Errorf returns an *Error for a line.
func Errorf(line int, format string, args ...any) error {
	return &Error{Line: line, Message: fmt.Sprintf(format, args...)}
}

// Parse reads text that Decode has produced. Its errors are of type *Error.
func Parse(text string) (*Node, error) {
	if strings.Contains(text, "\x00") {
		return nil, Errorf(0, "this is not a text file")
	}
	// YAML is only nearly a superset of JSON: it refuses tabs and surrogate pairs.
	if bare := withoutCommentLines(text); json.Valid([]byte(bare)) {
		return parseJSON(bare)
	}
	return parseYAML(text)
}

// SyntaxError returns the error for a parser's complaint about a line, or for
// what came along with pasted text, if that is the real cause.
func SyntaxError(text string, line int, complaint string) error {
	number := 0
	for content := range strings.Lines(text) {
		number++
		switch code, _, _ := strings.Cut(content, "#"); {
		case number < line-1 || number > line+1:
		case strings.HasPrefix(code, "```"):
			return Errorf(number, "this line is the fence of a Markdown code block; remove it")
		case strings.Contains(code, "\u00a0"):
			return Errorf(number, "this line has a no-break space (U+00A0), as text copied from a web page does; use a plain space")
		}
	}
	return Errorf(line, "%s", complaint)
}

// Keyed returns the values of a Map under the spelling that known gives their
// keys, leaving out those that are unset. Letter case, spaces, hyphens and
// underscores do not count. Any other key is an error.
func (n *Node) Keyed(known []string) (map[string]*Node, error) {
	values := make(map[string]*Node, len(n.Fields))
	lines := make(map[string]int, len(n.Fields))
	for _, f := range n.Fields {
		want := fold(f.Key)
		i := slices.IndexFunc(known, func(key string) bool { return fold(key) == want })
		if i < 0 {
			return nil, Errorf(f.Line, "unknown key %q; the keys here are %s", f.Key, strings.Join(known, ", "))
		}
		key := known[i]
		if first, ok := lines[key]; ok {
			return nil, repeated(f, first)
		}
		lines[key] = f.Line
		if !f.Value.Unset() {
			values[key] = f.Value
		}
	}
	return values, nil
}

func repeated(f Field, first int) error {
	return Errorf(f.Line, "key %q is already on line %d; keep one of them", f.Key, first)
}

func fold(key string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || r == ' ' {
			return -1
		}
		return r
	}, strings.ToLower(key))
}
