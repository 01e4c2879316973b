// Package kernelname leads from a kernel's name in its source, such as saxpy or
// ns::gemm<float, 128>, to its symbol in an image.
package kernelname

import (
	"fmt"
	"slices"
	"strings"
)

// Request adds name to a request's names if it must be among them: a template has
// to be instantiated, and only the compiler knows the symbol of a qualified name.
// Any other is left out, so that the request has the same key as without it.
func Request(names []string, name string) []string {
	if strings.ContainsAny(name, "<:") && !slices.Contains(names, name) {
		return append(slices.Clip(names), name)
	}
	return names
}

// Symbols returns the symbols that name may stand for. named holds those of a
// request's names, and kernels those of all the image's kernels.
func Symbols(name string, named map[string]string, kernels []string) []string {
	if symbol, ok := named[name]; ok {
		return []string{symbol}
	}
	// The symbol of a function outside any namespace is _Z, the name's length, the name, and its parameters.
	prefix := fmt.Sprintf("_Z%d%s", len(name), name)
	var found []string
	for _, symbol := range kernels {
		if symbol == name || strings.HasPrefix(symbol, prefix) {
			found = append(found, symbol)
		}
	}
	return found
}
