// Package cmdline reads the command lines of nvcc and NVRTC, and knows which
// options leave a compile fit for a cache.
package cmdline

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"
)

// Option is one option of a command line, or a word that is none.
type Option struct {
	// Name is the long name without dashes, whichever spelling was used. It is
	// empty for an unknown option and for an input file.
	Name  string
	Value string
	// Words are the one or two words as typed.
	Words []string
}

// A List is a parsed command line.
type List []Option

// Words returns the command line as typed.
func (l List) Words() (words []string) {
	for _, o := range l {
		words = append(words, o.Words...)
	}
	return words
}

// Parse groups the words of a command line of nvcc or NVRTC. It fails
// only if the last option lacks its value, and returns that one as unknown.
func Parse(words []string) (List, error) {
	var options List
	for len(words) > 0 {
		name, value, attached := strings.Cut(words[0], "=")
		s, known := vocabulary()[name]
		if !known && len(name) > 2 {
			if letter := vocabulary()[name[:2]]; letter.value == joined && fitsLetter(name[1], words[0][2:]) {
				s, value, attached = letter, words[0][2:], true
			}
		}
		n := 1
		if s.value != noValue && !attached {
			if len(words) == 1 {
				return append(options, Option{Words: words}), fmt.Errorf("option %s needs a value", name)
			}
			value, n = words[1], 2
		}
		options = append(options, Option{Name: s.long, Value: value, Words: words[:n:n]})
		words = words[n:]
	}
	return options, nil
}

// fitsLetter keeps unknown options such as -march=native and -link from being
// read as -m and -l with a value.
func fitsLetter(letter byte, value string) bool {
	switch letter {
	case 'O', 'm', 't':
		return strings.Trim(value, "0123456789") == ""
	case 'l':
		return value != "ink" && value != "ib"
	}
	return true
}

// Expand replaces each --options-file by the options that its files hold. read
// returns the words of one file that such an option names.
func (l List) Expand(read func(o Option, file string) ([]string, error)) (expanded List, err error) {
	for _, o := range l {
		if o.Name != "options-file" {
			expanded = append(expanded, o)
			continue
		}
		for _, file := range SplitList(o.Value) {
			words, err := read(o, file)
			if err != nil {
				return nil, err
			}
			inner, err := Parse(words)
			if err == nil {
				inner, err = inner.Expand(read)
			}
			if err != nil {
				return nil, err
			}
			expanded = append(expanded, inner...)
		}
	}
	return expanded, nil
}

// Options are the parts of a command line that a Job has fields for, and the rest.
type Options struct {
	Include, SystemInclude, Defines, Forced []string
	OptionFiles                             []string
	// Archs are the values of -arch as typed.
	Archs []string
	// Rest holds all other options in order. It keeps -U, which a back end must
	// apply before Defines: the defines that a later -U cancels are left out.
	Rest List
}

// Split sorts a command line by Options.Add.
func (l List) Split() (o Options) {
	o.Add(l)
	return o
}

// Add sorts further options into o. Commas separate paths as they do for nvcc,
// unless written "\,". They separate defines only where every part is one, so
// -DA=1,B=2 is two defines and -DV=fmaxf(1,2) is one.
func (o *Options) Add(l List) {
	for _, option := range l {
		switch option.Name {
		case "include-path":
			o.Include = append(o.Include, SplitList(option.Value)...)
		case "system-include":
			o.SystemInclude = append(o.SystemInclude, SplitList(option.Value)...)
		case "pre-include":
			o.Forced = append(o.Forced, SplitList(option.Value)...)
		case "options-file":
			o.OptionFiles = append(o.OptionFiles, SplitList(option.Value)...)
		case "gpu-architecture":
			o.Archs = append(o.Archs, option.Value)
		case "define-macro":
			o.Defines = append(o.Defines, splitDefines(option.Value)...)
		case "undefine-macro":
			names := SplitList(option.Value)
			o.Defines = slices.DeleteFunc(o.Defines, func(define string) bool {
				return slices.Contains(names, MacroName(define))
			})
			fallthrough
		default:
			o.Rest = append(o.Rest, option)
		}
	}
}

// SplitList splits an option's value at the commas that are neither escaped nor
// between double quotes, and drops empty parts.
func SplitList(value string) []string {
	var parts []string
	var part []byte
	quoted := false
	for i := 0; i < len(value); i++ {
		switch c := value[i]; {
		case strings.HasPrefix(value[i:], `\,`):
			part = append(part, ',')
			i++
		case c == ',' && !quoted:
			parts, part = append(parts, string(part)), nil
		default:
			quoted = quoted != (c == '"')
			part = append(part, c)
		}
	}
	return slices.DeleteFunc(append(parts, string(part)), func(part string) bool { return part == "" })
}

func splitDefines(value string) []string {
	parts := SplitList(value)
	if len(parts) < 2 {
		return parts
	}
	for _, part := range parts {
		if name, _, _ := strings.Cut(part, "="); !isIdentifier(name) || !balanced(part) {
			return []string{value}
		}
	}
	return parts
}

func balanced(text string) bool {
	return strings.Count(text, "(") == strings.Count(text, ")") && strings.Count(text, "{") == strings.Count(text, "}")
}

// MacroName returns the macro that the value of a -D defines.
func MacroName(define string) string {
	define = strings.TrimSpace(define)
	if i := strings.IndexAny(define, "=( \t"); i >= 0 {
		return define[:i]
	}
	return define
}

func isIdentifier(name string) bool {
	for i, c := range name {
		if letter := c == '_' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'; !letter && (i == 0 || c < '0' || c > '9') {
			return false
		}
	}
	return name != ""
}

// Passed returns the words that an option such as -Xcompiler hands on. Quotes
// group words; nothing is expanded.
func (o Option) Passed() []string {
	var words []string
	for _, part := range SplitList(o.Value) {
		split, err := shellquote.Split(part)
		if err != nil {
			split = []string{part}
		}
		words = append(words, split...)
	}
	return words
}

// Host returns the words that -Xcompiler hands to the host compiler.
func (l List) Host() (words []string) {
	for _, o := range l {
		if o.Name == "compiler-options" {
			words = append(words, o.Passed()...)
		}
	}
	return words
}

// HostDefines returns the macros that the options define through -Xcompiler.
func (l List) HostDefines() (defines []string) {
	for _, word := range l.Host() {
		if define, ok := strings.CutPrefix(word, "-D"); ok {
			defines = append(defines, define)
		}
	}
	return defines
}

// HostCompiler returns the value of the last -ccbin, if there is one.
func (l List) HostCompiler() (value string, ok bool) {
	for _, o := range l {
		if o.Name == "compiler-bindir" {
			value, ok = o.Value, true
		}
	}
	return value, ok
}

// The flags by which ptxas and the host compiler record the places of source lines.
const (
	ptxasDebug = "-lineinfo --generate-line-info -g --device-debug"
	hostDebug  = "-g* --debug* -flto* -fsanitize* -finstrument*"
)

// Debug reports whether the options put the paths of sources into the image.
func (l List) Debug() bool {
	return l.Has("generate-line-info", "device-debug") || slices.ContainsFunc(l, func(o Option) bool {
		return o.Name == "ptxas-options" && slices.ContainsFunc(o.Passed(), func(word string) bool {
			return matches(word, ptxasDebug)
		})
	})
}

// Has reports whether there is an option with one of the long names.
func (l List) Has(names ...string) bool {
	return slices.ContainsFunc(l, func(o Option) bool { return slices.Contains(names, o.Name) })
}

// Only returns the options with one of the long names.
func (l List) Only(names ...string) List {
	return slices.DeleteFunc(slices.Clone(l), func(o Option) bool { return !slices.Contains(names, o.Name) })
}

// PreprocessorFlag returns how both nvcc and the host compiler spell an option,
// or "" if it is not the preprocessor's.
func (o Option) PreprocessorFlag() string {
	return map[string]string{
		"include-path": "-I", "system-include": "-isystem", "pre-include": "-include",
		"define-macro": "-D", "undefine-macro": "-U",
	}[o.Name]
}

// PastPreprocessor returns the options that can change more of the device's code than its preprocessed text.
func (l List) PastPreprocessor() List {
	return slices.DeleteFunc(slices.Clone(l), func(o Option) bool {
		return o.PreprocessorFlag() != "" || o.Name == "compiler-options" || o.Name == "threads"
	})
}

// With returns the list with one more option, given by its long name.
func (l List) With(name, value string) List {
	return append(slices.Clip(l), Option{Name: name, Value: value, Words: []string{"--" + name, value}})
}

// Relocatable reports whether the device code is to be linked with that of other units.
func (l List) Relocatable() bool {
	return slices.ContainsFunc(l, func(o Option) bool {
		return o.Name == "device-c" || o.Name == "relocatable-device-code" && o.Value != "false"
	})
}

// LTO reports whether the options put LTO-IR, which holds the working directory, into the output.
func (l List) LTO() bool {
	return l.Has("dlink-time-opt", "lto", "gen-opt-lto") || slices.ContainsFunc(l, func(o Option) bool { return strings.Contains(o.Value, "lto_") })
}

// HostDebug reports whether the options put the places of source lines into host code.
func (l List) HostDebug() bool {
	return l.Has("debug", "device-debug") || slices.ContainsFunc(l.Host(), func(word string) bool {
		return matches(word, hostDebug) && word != "-g0"
	})
}

// Threaded reports whether the options let nvcc run its passes side by side.
func (l List) Threaded() bool {
	return slices.ContainsFunc(l, func(o Option) bool { return o.Name == "threads" && o.Value != "1" })
}
