package ranks

import (
	"bytes"
	"context"
	"errors"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/errs"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/core/entry"
	"github.com/kernelc/kernelc/internal/core/store"
	"github.com/kernelc/kernelc/internal/nvidia/diagnostic"
)

// A product is an entry or an error on its way between ranks:
//
//	product = int (rank) bytes (host) digest (paths) bytes (origin) bytes (not stored)
//	          bytes (entry) int (error kind) list(bytes) (the error's texts)
//
// Its version is that of package collective's messages.
type product struct {
	// rank, host and paths are those of the rank that made it.
	rank  int
	host  string
	paths wire.Digest
	found store.Result
	err   error
}

// flat holds the fields of a product that are sent in another form.
type flat struct {
	notStored string
	entry     []byte
	kind      errorKind
	texts     []string
}

func (p *product) code(c *wire.Coder, f *flat) {
	c.Int(&p.rank)
	c.String(&p.host)
	c.Digest(&p.paths)
	c.String(&p.found.Origin)
	c.String(&f.notStored)
	c.Bytes(&f.entry)
	c.Int((*int)(&f.kind))
	c.Strings(&f.texts)
}

func (p *product) encode() []byte {
	var f flat
	if e := p.found.Entry; e != nil {
		f.entry, f.notStored = e.Data, string(e.NotStored)
	}
	f.kind, f.texts = classify(p.err)
	return wire.Encode(len(f.entry)+256, func(c *wire.Coder) { p.code(c, &f) })
}

// decodeProduct returns a product with neither entry nor error if data is not one.
func decodeProduct(data []byte) *product {
	p, f := new(product), new(flat)
	if wire.Decode(data, func(c *wire.Coder) { p.code(c, f) }) != nil {
		return new(product)
	}
	p.err = f.kind.rebuild(f.texts)
	if p.err != nil {
		return p
	}
	// The copy lets go of the message, which holds every other product too.
	if e, err := entry.Decode(bytes.Clone(f.entry)); err == nil {
		p.found.Entry, e.Paths = e, p.paths
		if f.notStored != "" {
			e.MarkNotStored(entry.Reason(f.notStored))
		}
	}
	return p
}

func (p *product) failure() *Failure { return &Failure{Rank: p.rank, Host: p.host, Err: p.err} }

// An errorKind is a kind of error that callers tell apart.
type errorKind int

const (
	noError errorKind = iota
	otherError
	compileError
	toolchainError
	sentinelError // plus its index in sentinels
)

// sentinels may only grow at its end.
func sentinels() []error {
	return []error{errs.ErrInvalid, errs.ErrNotCached, errs.ErrClosed, context.Canceled, context.DeadlineExceeded, errs.ErrTimeout}
}

func classify(err error) (errorKind, []string) {
	if err == nil {
		return noError, nil
	}
	if refused, ok := errors.AsType[*cuda.CompileError](err); ok {
		return compileError, []string{refused.Name, refused.Log, refused.Command, refused.Hint}
	}
	if broken, ok := errors.AsType[*cuda.ToolchainError](err); ok {
		return toolchainError, []string{err.Error(), broken.Problem, broken.Command, broken.Output, broken.Hint}
	}
	for i, sentinel := range sentinels() {
		if errors.Is(err, sentinel) {
			return sentinelError + errorKind(i), []string{err.Error()}
		}
	}
	return otherError, []string{err.Error()}
}

func (k errorKind) rebuild(texts []string) error {
	var t [5]string
	copy(t[:], texts)
	switch i := int(k - sentinelError); {
	case k == noError:
		return nil
	case k == compileError:
		return &cuda.CompileError{Name: t[0], Log: t[1], Command: t[2], Hint: t[3], Diagnostics: diagnostic.Parse(t[1])}
	case k == toolchainError:
		return errs.OfKind(&cuda.ToolchainError{Problem: t[1], Command: t[2], Output: t[3], Hint: t[4]}, errors.New(t[0]))
	case i >= 0 && i < len(sentinels()):
		return errs.OfKind(sentinels()[i], errors.New(t[0]))
	}
	return errors.New(t[0])
}
