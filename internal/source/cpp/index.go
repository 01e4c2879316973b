package cpp

import (
	"slices"

	"github.com/cespare/xxhash/v2"
)

// An index holds the macros of a walk, and says where each word occurs. It picks out,
// from the many thousand conditions, the few that can come to test for a file.
//
// Most units have no word that is ever asked about, so one is entered only when it has.
type index struct {
	macros map[string][]*macro
	uses   map[string]*uses
	pastes bool // some macro has ##

	units []indexed
	// latest leads from a key to the last of its links, counted from 1.
	latest map[uint64]int32
	links  []link
}

type uses struct {
	macros     []string // whose body has the word
	conditions []int
}

type indexed struct {
	unit           *Unit // nil once it has been entered
	firstCondition int
}

// A link says that a unit has a key, and leads to the link before it for that key.
type link struct{ unit, previous int32 }

func newIndex(definitions []definition) *index {
	x := &index{macros: map[string][]*macro{}, uses: map[string]*uses{}}
	for _, d := range definitions {
		x.define(d)
	}
	return x
}

// These keys stand for the use and for the definition of a word. A collision only adds work.
func useKey(word string) uint64        { return xxhash.Sum64String(word) | inUse }
func definitionKey(name string) uint64 { return useKey(name) ^ 1 }

// indexKeys returns what an index needs to know of a unit before it is entered. Literal walks never ask.
func (u *Unit) indexKeys() *wordSet {
	u.keyed.Do(u.findKeys)
	return &u.keys
}

func (u *Unit) findKeys() {
	for _, d := range u.macros {
		u.keys.addHash(definitionKey(d.name))
		for word := range d.words {
			u.keys.addHash(useKey(word))
		}
	}
	for _, c := range u.conditions {
		for word := range words(c.operand) {
			u.keys.addHash(useKey(word))
		}
	}
}

// words yields those of a macro's body, but for its parameters.
func (d definition) words(yield func(string) bool) {
	params, body := d.split()
	names := slices.AppendSeq(make([]string, 0, 16), words(params)) // on the stack
	for word := range words(body) {
		if !slices.Contains(names, word) && !yield(word) {
			return
		}
	}
}

// addLazily adds a unit, whose conditions have the numbers from firstCondition on.
func (x *index) addLazily(u *Unit, firstCondition int) {
	for _, key := range u.indexKeys().slots {
		if key != 0 {
			x.links = append(x.links, link{int32(len(x.units)), x.latest[key]})
			x.latest[key] = int32(len(x.links))
		}
	}
	x.units, x.pastes = append(x.units, indexed{u, firstCondition}), x.pastes || u.pastes
}

// enter enters the units that have a key. It cuts their links, so that the next call stops early.
func (x *index) enter(key uint64) {
	for at := x.latest[key]; at != 0; {
		l := &x.links[at-1]
		at, l.previous = l.previous, 0
		pending := x.units[l.unit]
		if pending.unit == nil {
			continue
		}
		x.units[l.unit].unit = nil
		for _, d := range pending.unit.macros {
			x.define(d)
		}
		for i, c := range pending.unit.conditions {
			for word := range words(c.operand) {
				u := x.of(word)
				u.conditions = append(u.conditions, pending.firstCondition+i)
			}
		}
	}
}

func (x *index) define(d definition) {
	known := x.macros[d.name]
	if len(known) <= maxWorlds && slices.ContainsFunc(known, func(m *macro) bool { return m.text == d.rest }) {
		return
	}
	x.macros[d.name] = append(known, &macro{text: d.rest})
	for word := range d.words {
		if u := x.of(word); len(u.macros) == 0 || u.macros[len(u.macros)-1] != d.name {
			u.macros = append(u.macros, d.name)
		}
	}
}

func (x *index) of(word string) *uses {
	if x.uses[word] == nil {
		x.uses[word] = new(uses)
	}
	return x.uses[word]
}

// has reports whether some macro or condition has a word.
func (x *index) has(word string) bool { return x.uses[word] != nil || x.latest[useKey(word)] != 0 }

func (x *index) usesOf(word string) *uses {
	x.enter(useKey(word))
	return x.uses[word]
}

func (x *index) definitions(name string) []*macro {
	x.enter(definitionKey(name))
	return x.macros[name]
}
