// Package cpp finds every file that a C++ preprocessor could read or test for,
// without running one and without doing any I/O. It supplies what watching a
// compiler does not show: __has_include, and the includes of a compile that has
// not run or could not be watched.
//
// The guarantee is one-sided. Conditionals are never evaluated, and a macro may
// have any of the definitions that it has anywhere, or none. So a [Walker] reports
// more references than a real run makes, but of a run that succeeds it misses
// none unless it also reports a [Doubt]. Where preprocessors or language
// standards read a text differently (trigraphs, blanks after a backslash, a
// lone carriage return, a stray apostrophe), every reading counts.
//
// A [Unit] is immutable and may be shared between goroutines and walks.
//
// Limits: a universal character name and the character that it stands for are
// different macro names here, and C++20 header units are not references. A clock
// or path macro that ## forms is noticed if its pieces, at most three, are in one
// file, and a clock also if some are in a macro that the file's code uses. A macro
// for __has_include that ## forms is noticed if that happens in a directive.
package cpp

import (
	"bytes"
	"slices"
	"strings"
	"sync"
)

// A Ref is a file name as a directive or an operator gives it.
type Ref struct {
	Name   string
	Quoted bool // "name" rather than <name>
	Next   bool // #include_next or __has_include_next
	Probe  bool // only tested for, by __has_include and its kin
}

// A Unit is what one file's text can contribute to a walk.
type Unit struct {
	refs       []Ref // spelled out in the text
	includes   []site
	conditions []site
	macros     []definition
	code       wordSet // the identifiers outside #define and #if
	keys       wordSet // see indexKeys
	keyed      sync.Once
	pieces     []string // words that are a volatile name or a part of one
	// These say whether the text names the clock or its path at all, and whether
	// it does so other than by the whole name in the body of a macro.
	clock, clockInCode bool
	path, pathInCode   bool
	builtinPath        bool
	depends, pastes    bool
	once               bool
	lendsOnce          bool
}

// A site is a directive whose operand means something only after expansion.
type site struct {
	directive string
	operand   string
}

// A definition is a #define. Few are ever expanded, so it stays text.
type definition struct {
	name string
	rest string // parameters and body; it starts with "(" only if function-like
}

// Parse summarises a file. It accepts any bytes and does not keep text.
func Parse(text []byte) *Unit {
	u := new(Unit)
	u.once = bytes.Contains(text, []byte("once")) && bytes.Contains(text, []byte("ragma"))
	u.depends = namesDependency(text)
	u.read(text)
	u.finish()
	return u
}

func namesDependency(text []byte) bool {
	for {
		before, after, found := bytes.Cut(text, []byte("dependency"))
		before = bytes.TrimRight(before, " \t\r\n\\")
		if !found || bytes.HasSuffix(before, []byte("GCC")) || bytes.HasSuffix(before, []byte("clang")) {
			return found
		}
		text = after
	}
}

// Refs returns the references that the text spells out. A nil Unit has none.
func (u *Unit) Refs() []Ref {
	if u == nil {
		return nil
	}
	return u.refs
}

// ComputesIncludes reports whether a macro gives the name for some #include.
func (u *Unit) ComputesIncludes() bool { return u != nil && len(u.includes) > 0 }

// NamesDependency reports whether the text may have #pragma GCC dependency, which
// looks for a file and leaves no trace of that.
func (u *Unit) NamesDependency() bool { return u.depends }

// Defines summarises the NAME[=VALUE] arguments of -D options.
func Defines(defs []string) *Unit {
	u := new(Unit)
	for _, def := range defs {
		name, value, ok := strings.Cut(def, "=")
		if !ok {
			value = "1"
		}
		u.read([]byte("#define " + name + " " + value))
	}
	u.finish()
	return u
}

// UsesClock reports whether the text mentions __DATE__, __TIME__ or
// __TIMESTAMP__ outside comments and literals.
func (u *Unit) UsesClock() bool { return u.clock }

// MaybeOnce reports whether the text has the words of #pragma once, or could
// hand "once" to a macro that makes a _Pragma of it.
func (u *Unit) MaybeOnce() bool { return u.once }

// LendsOnce reports whether the text could do to other files what #pragma once
// does: by #import, or by a macro for them to use.
func (u *Unit) LendsOnce() bool { return u.lendsOnce }

// read adds every reading of text. Nearly all files have just one.
func (u *Unit) read(text []byte) {
	text = bytes.TrimPrefix(text, []byte("\xef\xbb\xbf")) // the byte order mark
	readings := []dialect{0}
	for i := 0; i < len(readings); i++ {
		disputed := scan(u, text, readings[i])
		for quirk := dialect(1); quirk <= disputed; quirk <<= 1 {
			if other := readings[i] | quirk; disputed&quirk != 0 && !slices.Contains(readings, other) {
				readings = append(readings, other)
			}
		}
	}
}

func (u *Unit) finish() {
	u.pastes = slices.ContainsFunc(u.macros, func(d definition) bool { return strings.Contains(d.rest, "##") || strings.Contains(d.rest, "%:%:") })
	u.once = u.once || u.code.has("once")
	u.clock, u.clockInCode = u.names(clockNames)
	u.path, u.pathInCode = u.names(pathNames)
	u.path, u.pathInCode = u.path || u.builtinPath, u.pathInCode || u.builtinPath
}

// names reports whether the text has one of some built-in names, and whether
// it has one in its code or in pieces.
func (u *Unit) names(builtins string) (anywhere, inCode bool) {
	all := strings.Fields(builtins)
	pieces := slices.DeleteFunc(slices.Clone(u.pieces), func(piece string) bool { return slices.Contains(all, piece) })
	inCode = spells(pieces, builtins) || slices.ContainsFunc(all, u.code.has)
	return spells(u.pieces, builtins), inCode
}
