// Package must ends a benchmark's program at its first error, through [log.Fatal].
package must

import "log"

// Do ends the program unless err is nil.
func Do(err error) {
	if err != nil {
		log.Fatal(err) //nolint:forbidigo // only the programs under bench use it
	}
}

// Get returns value, or ends the program if err is not nil.
func Get[T any](value T, err error) T {
	Do(err)
	return value
}
