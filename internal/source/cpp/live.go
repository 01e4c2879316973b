package cpp

import (
	"slices"
	"strings"
)

// ExpandsClock reports whether the date or the time, as named in the unit, can
// reach the code of a source that is made of all the given units. That is not so
// if only a macro names it, and no code can come to use that macro.
func (u *Unit) ExpandsClock(all []*Unit) bool {
	return u.clock && (u.clockInCode || reachesCode(u, clockNames, all))
}

// ExpandsPath is ExpandsClock for __FILE__ and its kin.
func (u *Unit) ExpandsPath(all []*Unit) bool {
	return u.path && (u.pathInCode || reachesCode(u, pathNames, all))
}

// AsksForPath reports whether the text names __builtin_FILE or source_location,
// which leave no path in preprocessed text.
func (u *Unit) AsksForPath() bool { return u.builtinPath }

// reachesCode follows the macros of home that name one of the built-in names outwards, through
// the macros that use them, until it comes to one that some code uses or that ## could form.
func reachesCode(home *Unit, builtins string, all []*Unit) bool {
	x := newIndex(nil)
	for _, u := range all {
		for _, d := range u.macros {
			x.define(d)
		}
		x.pastes = x.pastes || u.pastes
	}
	inCode := func(word string) bool {
		return slices.ContainsFunc(all, func(u *Unit) bool { return u.code.has(word) })
	}
	isPiece := func(word string) bool {
		return x.uses[word] != nil || strings.Trim(word, "0123456789") == "" || inCode(word)
	}
	var todo []string
	for _, d := range home.macros {
		for word := range words(d.rest) {
			if slices.Contains(strings.Fields(builtins), word) {
				todo = append(todo, d.name)
			}
		}
	}
	for seen := map[string]bool{}; len(todo) > 0; todo = todo[1:] {
		name := todo[0]
		if seen[name] {
			continue
		}
		seen[name] = true
		if inCode(name) || x.pastes && pasteable(name, isPiece, maxPieces) {
			return true
		}
		if u := x.uses[name]; u != nil {
			todo = append(todo, u.macros...)
		}
	}
	return false
}

// pasteable reports whether a name is made of two to n pieces.
func pasteable(name string, isPiece func(string) bool, n int) bool {
	for i := 1; i < len(name) && n > 1; i++ {
		if isPiece(name[:i]) && (isPiece(name[i:]) || pasteable(name[i:], isPiece, n-1)) {
			return true
		}
	}
	return false
}

// PastesClock returns a unit that uses a macro like __##x##__, and has the rest
// of a clock's name. Neither that unit nor the macro's can see that alone.
func PastesClock[ID comparable](units map[ID]*Unit) (in ID, found bool) {
	for _, home := range units {
		for i := 0; home != nil && home.pastes && i < len(home.macros); i++ {
			pieces := home.macros[i].clockPieces()
			if pieces == nil {
				continue
			}
			for id, u := range units {
				if u != nil && u.code.has(home.macros[i].name) && !u.clock && spells(slices.Concat(pieces, u.pieces), clockNames) {
					return id, true
				}
			}
		}
	}
	return in, false
}
