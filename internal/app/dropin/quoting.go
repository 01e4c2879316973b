package dropin

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/kballard/go-shellquote"

	"github.com/kernelc/kernelc/internal/nvidia/cmdline"
)

// isOrdinary reports whether text, which may also hold the extra characters,
// means just what it says to nvcc and to the shell that nvcc starts.
func isOrdinary(text, extra string) bool {
	if text == "" || strings.TrimSpace(text) != text || strings.ContainsAny(text[:1], "-@=") {
		return false
	}
	return !strings.ContainsFunc(text, func(c rune) bool {
		letter := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || c > 0x7f && c != utf8.RuneError
		return !letter && !strings.ContainsRune("0123456789_-+=./:@%"+extra, c)
	})
}

// alsoOrdinary returns the brackets and quotes that an option's value may have. Those
// of a target never reach a shell, and those around a host flag only group its words.
func alsoOrdinary(o cmdline.Option) string {
	unquotable := func(part string) bool {
		_, err := shellquote.Split(part)
		return err != nil
	}
	switch {
	case o.Name == "generate-code" || o.Name == "gpu-code":
		return `[]"`
	case o.Name == "compiler-options" && strings.Count(o.Value, `"`)%2 == 0 && !slices.ContainsFunc(cmdline.SplitList(o.Value), unquotable):
		return `'"`
	}
	return ""
}

// splitValues takes apart the value of -D, -I or their kin as nvcc does: at each comma
// that is neither escaped nor between quotes. A define keeps its quotes, and a path loses them.
func splitValues(o cmdline.Option) ([]string, error) {
	define := o.Name == "define-macro"
	items, quoted := []string{""}, false
	for i := 0; i < len(o.Value); i++ {
		switch c := o.Value[i]; {
		case c == ',' && !quoted:
			items = append(items, "")
			continue
		case c == '"':
			quoted = !quoted
		case define && (strings.HasPrefix(o.Value[i:], `\,`) || strings.HasPrefix(o.Value[i:], `\"`)):
			i++
		}
		items[len(items)-1] += o.Value[i : i+1]
	}
	extra := ` ()<>[]{}*&|^~!?;#'",`
	for i, item := range items {
		if !define {
			items[i], extra = unquoted(item), " "
		}
		if quoted || strings.Count(item, `"`)%2 != 0 || !isOrdinary(items[i], extra) {
			return nil, errSpecial
		}
	}
	return items, nil
}

func unquoted(text string) string {
	if len(text) > 1 && text[0] == '"' && text[len(text)-1] == '"' {
		return text[1 : len(text)-1]
	}
	return text
}

// splitVariable splits the text of a variable. It declines quoting, for which nvcc has rules of its own.
func splitVariable(name string) ([]string, error) {
	text := os.Getenv(name)
	if strings.ContainsAny(text, `"'\#`) {
		return nil, fmt.Errorf("%s: %w", name, errSpecial)
	}
	return strings.FieldsFunc(text, func(c rune) bool { return strings.ContainsRune(" \t\r\n", c) }), nil
}

// splitFile splits the text of an options file, in which build tools put double quotes around paths.
func splitFile(text string) ([]string, error) {
	for i, part := range strings.Split(text, `"`) {
		if strings.ContainsAny(part, `'\#`) || i%2 == 1 && !isOrdinary(strings.TrimLeft(part, "-"), " ") {
			return nil, errSpecial
		}
	}
	return shellquote.Split(strings.ReplaceAll(text, "\r", " "))
}
