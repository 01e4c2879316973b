package cpp

import (
	"slices"
	"strings"
)

// The operators that test for a file.
const (
	hasInclude     = "__has_include"
	hasIncludeNext = "__has_include_next"
	hasEmbed       = "__has_embed"
)

func (t token) isProbe() bool {
	return t.kind == identifier && (t.text == hasInclude || t.text == hasIncludeNext || t.text == hasEmbed)
}

// probing returns the words whose expansion can lead to a probe, and the conditions
// that have one. follows says which stems of a word to take into account.
func (x *index) probing(follows func(word, stem string) bool) (leads map[string]bool, conditions []int) {
	leads = map[string]bool{}
	for todo := []string{hasInclude, hasIncludeNext, hasEmbed}; len(todo) > 0; {
		word := todo[0]
		todo = todo[1:]
		if leads[word] {
			continue
		}
		leads[word] = true
		if u := x.usesOf(word); u != nil {
			todo = append(todo, u.macros...)
			conditions = append(conditions, u.conditions...)
		}
		if x.pastes {
			todo = append(todo, slices.DeleteFunc(x.stems(word), func(stem string) bool { return !follows(word, stem) })...)
		}
	}
	slices.Sort(conditions)
	return leads, slices.Compact(conditions)
}

func everyStem(_, _ string) bool { return true }

// tellingStem leaves out the stems that libraries paste into names of all kinds:
// underscores alone, and the __has_ of the operators themselves. A directive
// can be expanded to see what comes of them. Code cannot, and would always be in doubt.
func tellingStem(word, stem string) bool {
	return strings.Trim(stem, "_") != "" && !(token{kind: identifier, text: word}).isProbe()
}

// stems returns the words onto which ## could paste others to make name.
// Any digit may come from a built-in macro.
func (x *index) stems(name string) []string {
	var stems []string
	starts := []int{len(name)} // of the suffixes that can be made
	for i := len(name) - 1; i > 0; i-- {
		if slices.ContainsFunc(starts, func(end int) bool {
			return x.has(name[i:end]) || end == i+1 && isDigit(name[i])
		}) {
			starts = append(starts, i)
			if x.has(name[:i]) {
				stems = append(stems, name[:i])
			}
		}
	}
	return stems
}

// terms splits a condition at its operators. Expanded one by one, the worlds of
// unrelated macros add up rather than multiply.
func terms(line []token) [][]token {
	var out [][]token
	for i := 0; i < len(line); {
		start := i
		for i < len(line) && line[i].kind == identifier && !isNamedOperator(line[i].text) {
			for i++; i < len(line) && line[i].is("("); {
				if i = closing(line, i) + 1; i == 0 {
					return [][]token{line}
				}
			}
		}
		switch term := line[start:i]; {
		case len(term) == 0:
			i++
		case term[0].text == "defined" && (len(term) == 2 || len(term) == 4 && term[1].is("(")):
		case len(term) > 2 && term[0].isProbe() && term[2].is("<") && closing(term, 1) == len(term)-1 &&
			slices.ContainsFunc(term, func(t token) bool { return t.is(">") }):
			// Parse has this header name, and nothing in it is a macro.
		default:
			out = append(out, term)
		}
	}
	return out
}

func isNamedOperator(word string) bool { return word == "and" || word == "or" || word == "not" }
