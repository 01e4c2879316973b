package gpuarray

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// A param is one declaration of a parameter list:
//
//	list  = param { "," param }
//	param = [ "const" ] type [ "const" ] [ "*" [ "__restrict__" ] ] name
type param struct {
	dtype
	name     string
	array    bool
	constant bool
	streamed bool // an array that the code only uses as name[i]
}

func (p param) written() bool { return p.array && !p.constant }

var (
	declaration = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^(const )?(.+?)( const)?( ?\* ?(?:__restrict__ )?| )([A-Za-z_]\w*)$`)
	})
	macro = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`#\s*define(?:\\\n|.)*`) })
	// A token is a comment, a name with any "." or "->" before it, or one other character.
	token = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?s)//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|(?:\.|->)?\w+|\S`)
	})
)

// parseParams reads a parameter list, and sees how the code uses each array.
func parseParams(list, preamble, code string) ([]param, error) {
	tokens := tokenize(code)
	if declaresIndex(tokens) {
		return nil, errors.New("the code declares an i, which is the name of the index")
	}
	macros := tokenize(strings.Join(macro().FindAllString(preamble, -1), "\n"))
	var params []param
	for text := range strings.SplitSeq(list, ",") {
		text = strings.Join(strings.Fields(text), " ")
		m := declaration().FindStringSubmatch(text)
		if m == nil {
			return nil, fmt.Errorf("parameter %q is not like \"float a\" or \"const float* x\"", text)
		}
		t, ok := dtypeNamed(m[2])
		if !ok {
			return nil, fmt.Errorf("parameter %q: type %s is none of int8_t to uint64_t, half, float, double, complex<float> and complex<double>", text, m[2])
		}
		p := param{dtype: t, name: m[5], array: m[4] != " ", constant: m[1]+m[3] != ""}
		if p.name == "i" || p.name == "n" || slices.ContainsFunc(params, func(q param) bool { return q.name == p.name }) {
			return nil, fmt.Errorf("parameter %q: the name is taken (i is the index, n the length)", text)
		}
		p.streamed = p.array && onlyAtIndex(tokens, p.name) && !indexes(macros, p.name)
		params = append(params, p)
	}
	if !slices.ContainsFunc(params, func(p param) bool { return p.streamed }) {
		return nil, errors.New("no array is used only as x[i], so none gives the length")
	}
	return params, nil
}

func tokenize(code string) []string {
	return slices.DeleteFunc(token().FindAllString(code, -1), func(t string) bool {
		return strings.HasPrefix(t, "//") || strings.HasPrefix(t, "/*")
	})
}

// declaresIndex reports whether i follows what can only be a type's name.
func declaresIndex(tokens []string) bool {
	for at := 1; at < len(tokens); at++ {
		before := tokens[at-1]
		if tokens[at] == "i" && strings.Trim(before, identifierBytes) == "" && before != "return" && before != "sizeof" {
			return true
		}
	}
	return false
}

// indexes reports whether name is followed by a subscript anywhere.
func indexes(tokens []string, name string) bool {
	return strings.Contains(" "+strings.Join(tokens, " "), " "+name+" [")
}

// onlyAtIndex reports whether name is used, and only as name[i]. An element whose
// address is taken must be the one in memory, as for atomicAdd(&x[i], 1).
func onlyAtIndex(tokens []string, name string) bool {
	used := false
	for at, t := range tokens {
		if t != name {
			continue
		}
		if !slices.Equal(tokens[at+1:min(at+4, len(tokens))], []string{"[", "i", "]"}) || takesAddress(tokens[:at]) {
			return false
		}
		used = true
	}
	return used
}

// takesAddress reports whether tokens end in a unary &.
func takesAddress(tokens []string) bool {
	for len(tokens) > 0 && tokens[len(tokens)-1] == "(" {
		tokens = tokens[:len(tokens)-1]
	}
	last := len(tokens) - 1
	if last < 0 || tokens[last] != "&" {
		return false
	}
	cast := last >= 2 && tokens[last-2] == "*" && tokens[last-1] == ")"
	return last == 0 || cast || strings.Trim(tokens[last-1], "(,=?:;{*") == ""
}
