package manifest

import (
	"cmp"
	"encoding/base64"
	"slices"
	"strings"
	"unicode"

	"github.com/kballard/go-shellquote"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/app/document"
	"github.com/kernelc/kernelc/internal/nvidia/toolkit"
)

// reader gives the values of one mapping their types, and keeps the first fault.
type reader struct {
	values map[string]*document.Node
	err    *error // shared with the readers of nested mappings
}

// newReader reads a mapping that may have these keys, and keeps the first fault in err.
func newReader(n *document.Node, err *error, keys ...string) *reader {
	values, fault := n.Keyed(keys)
	*err = cmp.Or(*err, fault)
	return &reader{values, err}
}

func (r *reader) fail(n *document.Node, format string, args ...any) {
	if *r.err == nil {
		*r.err = document.Errorf(n.Line, format, args...)
	}
}

func (r *reader) common() kernel {
	var backends []string
	for _, b := range compiler.Backends() {
		backends = append(backends, string(b))
	}
	return kernel{
		archs:   r.archs(),
		backend: compiler.Backend(r.choice("backend", backends...)),
		emit:    compiler.Format(r.choice("emit", "cubin", "ptx", "fatbin", "ltoir", "object")),
		include: r.list("include"),
		options: r.options(),
		names:   r.list("names"),
		defines: r.defines(),
		where:   r.expressions("where"),
	}
}

// items returns the items of a list. A single value is a list of one.
func items(n *document.Node) []*document.Node {
	switch {
	case n == nil:
		return nil
	case n.Kind == document.List:
		return n.Items
	}
	return []*document.Node{n}
}

func (r *reader) scalar(what string, n *document.Node) string {
	if encoded := field(n, "base64"); encoded != nil && len(n.Fields) == 1 {
		data, err := base64.StdEncoding.DecodeString(encoded.Text)
		if err != nil {
			r.fail(n, "%s: %v", what, err)
		}
		return string(data)
	}
	if n.Kind != document.Scalar {
		r.fail(n, "%s takes a single value here, not %s; quote text that holds brackets, braces or a colon", what, n.Kind)
	}
	return n.Text
}

func (r *reader) text(key string) string {
	n := r.values[key]
	if n == nil {
		return ""
	}
	if len(n.Items) == 1 {
		n = n.Items[0]
	}
	return r.scalar(key, n)
}

func (r *reader) choice(key string, allowed ...string) string {
	text := r.text(key)
	choice := strings.ToLower(strings.TrimSpace(text))
	if choice != "" && !slices.Contains(allowed, choice) {
		r.fail(r.values[key], "%s is %q; choose from %s", key, text, strings.Join(allowed, ", "))
	}
	return choice
}

func (r *reader) list(key string) []string {
	var texts []string
	for _, item := range r.whole(key, r.values[key]) {
		if item.Kind != document.Empty {
			texts = append(texts, r.scalar(key, item))
		}
	}
	return texts
}

// whole returns the items of a list, unless YAML has cut one such as
// [gemm<float, 128>] at its comma, which no compiler's error would explain.
func (r *reader) whole(what string, n *document.Node) []*document.Node {
	list := items(n)
	for i := 1; i < len(list); i++ {
		r.checkUncut(what, list[i-1], list[i].Line)
	}
	return list
}

func (r *reader) checkUncut(what string, n *document.Node, nextLine int) {
	if n.Plain && n.Line == nextLine && leavesOpen(n.Text) {
		r.fail(n, "%s: the comma after %s ends the value; put the whole value in quotes", what, n.Text)
	}
}

// leavesOpen reports whether text opens an argument list and does not close it.
func leavesOpen(text string) bool {
	if strings.Count(text, "(") > strings.Count(text, ")") {
		return true
	}
	template, _, found := strings.Cut(text, "<")
	return found && strings.ContainsFunc(template, unicode.IsLetter) && !strings.ContainsAny(text, ">)") && !strings.Contains(text, "<<")
}

func (r *reader) archs() []string {
	var archs []string
	for _, item := range items(r.values["arch"]) {
		parsed, err := ParseArchs(r.scalar("arch", item))
		if err != nil {
			r.fail(item, "%v", err)
		}
		archs = append(archs, parsed...)
	}
	return archs
}

// ParseArchs reads architectures that are set apart by commas, semicolons or spaces.
func ParseArchs(text string) ([]string, error) {
	return toolkit.ParseArchs(strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) }))
}

// options also takes a command line, such as `-O3 -lineinfo`, in place of the list.
func (r *reader) options() []string {
	n := r.values["options"]
	if n == nil || !strings.Contains(n.Text, " ") {
		return r.list("options")
	}
	oneValue := (strings.HasPrefix(n.Text, "-D") || strings.HasPrefix(n.Text, "-I")) && n.Text[2] != ' ' && !strings.Contains(n.Text, " -")
	if oneValue {
		return []string{n.Text}
	}
	words, err := shellquote.Split(n.Text)
	if err != nil {
		r.fail(n, "options: %v; write them as a list", err)
	}
	return words
}

func (r *reader) defines() []define {
	var defines []define
	for _, item := range r.whole("defines", r.values["defines"]) {
		if item.Kind != document.Map || field(item, "base64") != nil && item != r.values["defines"] {
			defines = append(defines, fixed([]string{r.scalar("defines", item)})...)
			continue
		}
		for i, f := range item.Fields {
			if i+1 < len(item.Fields) && item.Fields[i+1].Value.Kind == document.Empty {
				r.checkUncut(f.Key, f.Value, item.Fields[i+1].Line)
			}
			defines = append(defines, r.define(f))
		}
	}
	return defines
}

func (r *reader) define(f document.Field) define {
	d := define{Name: f.Key}
	for _, value := range r.whole(f.Key, f.Value) {
		if value.Kind == document.Empty {
			d.Choices = append(d.Choices, f.Key)
		} else {
			d.Choices = append(d.Choices, f.Key+"="+r.scalar(f.Key, value))
		}
	}
	if len(d.Choices) == 0 {
		r.fail(f.Value, "%s has an empty list, which leaves no variant to compile; give it a value", f.Key)
	}
	return d
}

func (r *reader) headers() map[string]string {
	n := r.values["headers"]
	if n == nil {
		return nil
	}
	if n.Kind != document.Map {
		r.fail(n, "headers is a mapping from path to text, not %s; directories go under include", n.Kind)
	}
	headers := make(map[string]string, len(n.Fields))
	for _, f := range n.Fields {
		headers[f.Key] = r.scalar(f.Key, f.Value)
	}
	return headers
}
