package toolkit

import (
	"slices"
	"strings"
)

// NamesHeavyLibrary guesses, before any compile has shown it, that a source's headers take seconds to parse.
func NamesHeavyLibrary(source string) bool {
	return NamesHeader(source, "cub/", "thrust/", "cute/", "cutlass/")
}

// NamesHeader reports whether source seems to name a header that has one of some beginnings.
func NamesHeader(source string, beginnings ...string) bool {
	return slices.ContainsFunc(beginnings, func(name string) bool {
		return strings.Contains(source, "<"+name) || strings.Contains(source, `"`+name)
	})
}
