// Package errs holds the kinds of error that several rooms report.
// Package compiler exports and documents them.
package errs

import "errors"

// The kinds of failure that callers tell apart with errors.Is.
var (
	ErrInvalid   = errors.New("invalid request")
	ErrNotCached = errors.New("not in the cache")
	ErrClosed    = errors.New("the compiler is closed")
	ErrTimeout   = errors.New("timed out")
)

// OfKind returns an error that reads as err, and also matches kind.
func OfKind(kind, err error) error { return kindError{err, kind} }

// Invalid blames the request or the settings for err, if there is one.
func Invalid(err error) error {
	if err == nil {
		return nil
	}
	return OfKind(ErrInvalid, err)
}

type kindError struct {
	error
	kind error
}

func (e kindError) Unwrap() []error { return []error{e.error, e.kind} }
