// Package envlist reads and edits lists of NAME=VALUE, such as os.Environ gives.
package envlist

import (
	"slices"
	"strings"
)

// Lookup returns the last value of a variable, which is the one that a child sees.
func Lookup(env []string, name string) (value string, set bool) {
	for _, entry := range slices.Backward(env) {
		if key, value, _ := strings.Cut(entry, "="); key == name {
			return value, true
		}
	}
	return "", false
}

// Get is Lookup for a variable that may as well be empty.
func Get(env []string, name string) string {
	value, _ := Lookup(env, name)
	return value
}

// Without returns a copy of env that lacks the named variables.
func Without(env []string, names ...string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(names, name)
	})
}
