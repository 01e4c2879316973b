package entry

import (
	"errors"
	"slices"

	"github.com/kernelc/kernelc/cache"
)

// A Reason says why a request missed, or why its result was not stored. Package
// compiler exports each one, and says what it means.
type Reason string

// The reasons that a lookup gives. [MostTelling] ranks them.
const (
	New         Reason = "new"
	NewerFormat Reason = "newer-format"
	Toolchain   Reason = "toolchain"
	Header      Reason = "header"
	Damaged     Reason = "damaged"
)

// The reasons that only package explain tells apart.
const (
	Source  Reason = "source"
	Options Reason = "options"
	Moved   Reason = "moved"
)

// The reasons for not storing a result.
const (
	Clock     Reason = "clock"
	Untracked Reason = "untracked"
	Edited    Reason = "edited"
)

// rising lists every reason that a lookup gives, from the least telling to the most.
var rising = [...]Reason{New, NewerFormat, Toolchain, Header, Damaged}

// rank puts a reason that rising lacks above all, so that it is not lost unnoticed.
func (r Reason) rank() int {
	if i := slices.Index(rising[:], r); i >= 0 || r == "" {
		return i
	}
	return len(rising)
}

// MostTelling chooses between the reasons for which two entries did not fit.
func MostTelling(a, b Reason) Reason {
	if b.rank() > a.rank() {
		return b
	}
	return a
}

// ReasonFor returns the reason for a miss on a record that could not be loaded.
func ReasonFor(err error) Reason {
	switch {
	case errors.Is(err, cache.ErrDamaged):
		return Damaged
	case errors.Is(err, cache.ErrNewerFormat):
		return NewerFormat
	}
	return New
}
