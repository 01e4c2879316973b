package toolchain

import (
	"context"
	"errors"
	"slices"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/errs"
	"github.com/kernelc/kernelc/internal/base/wire"
)

// CodeError codes an error, or nil, for a worker's parent or for another rank. It
// keeps the error's text, and the kind by which callers tell it from others.
//
//	error = maybe( maybe(compile error) maybe(toolchain error) int (sentinel) bytes (text) )
func CodeError(c *wire.Coder, err *error) {
	f := flatten(*err)
	wire.Optional(c, &f, codeFlat)
	if *err == nil && f != nil {
		*err = f.rebuild()
	}
}

// A flatError is an error as it travels.
type flatError struct {
	refused  *cuda.CompileError
	broken   *cuda.ToolchainError
	sentinel int    // an index into sentinels, plus one
	text     string // empty if it is that of refused
}

// sentinels may only grow at its end.
func sentinels() []error {
	return []error{errs.ErrInvalid, errs.ErrNotCached, errs.ErrClosed, context.Canceled, context.DeadlineExceeded, errs.ErrTimeout}
}

func flatten(err error) *flatError {
	if err == nil {
		return nil
	}
	f := new(flatError)
	if !errors.As(err, &f.refused) {
		f.text = err.Error()
		f.broken, _ = errors.AsType[*cuda.ToolchainError](err)
		f.sentinel = 1 + slices.IndexFunc(sentinels(), func(sentinel error) bool { return errors.Is(err, sentinel) })
	}
	return f
}

func (f *flatError) rebuild() error {
	switch {
	case f.refused != nil:
		return f.refused
	case f.broken != nil && f.broken.Error() == f.text:
		return f.broken
	case f.broken != nil:
		return errs.OfKind(f.broken, errors.New(f.text))
	case f.sentinel > 0 && f.sentinel <= len(sentinels()):
		return errs.OfKind(sentinels()[f.sentinel-1], errors.New(f.text))
	}
	return errors.New(f.text)
}

func codeFlat(c *wire.Coder, f *flatError) {
	wire.Optional(c, &f.refused, codeCompileError)
	wire.Optional(c, &f.broken, codeToolchainError)
	c.Int(&f.sentinel)
	c.String(&f.text)
}

func codeCompileError(c *wire.Coder, e *cuda.CompileError) {
	for _, text := range []*string{&e.Name, &e.Log, &e.Command, &e.Hint} {
		c.String(text)
	}
	wire.Slice(c, &e.Diagnostics, func(c *wire.Coder, d *cuda.Diagnostic) {
		c.String(&d.File)
		c.Int(&d.Line)
		c.String(&d.Severity)
		c.String(&d.Message)
	})
}

// codeToolchainError keeps only the text of the cause.
func codeToolchainError(c *wire.Coder, e *cuda.ToolchainError) {
	var cause string
	if e.Err != nil {
		cause = e.Err.Error()
	}
	for _, text := range []*string{&e.Problem, &e.Command, &e.Output, &e.Hint, &cause} {
		c.String(text)
	}
	if e.Err == nil && cause != "" {
		e.Err = errors.New(cause)
	}
}
