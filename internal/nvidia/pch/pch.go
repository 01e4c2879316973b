// Package pch is how a worker lets package nvrtc share precompiled headers with
// the other processes of its machine.
//
// Such a header is an image of the compiler's memory. NVIDIA does not promise
// that it serves another process, and a bad one can crash the compiler. So only a
// worker, which can be replaced, puts a Sharing into the context of a compile.
package pch

import (
	"context"
	"io"
	"os"
	"time"

	"github.com/kernelc/kernelc/internal/base/wire"
)

// A Store keeps headers and small notes for one NVRTC build on one machine.
type Store interface {
	// Lock fails only with its context.
	Lock(ctx context.Context, key wire.Digest) (unlock func(), err error)
	Open(ctx context.Context, key wire.Digest) (*os.File, error)
	Put(ctx context.Context, key wire.Digest, content *io.SectionReader) error
	// Note returns nil if there is none. SetNote may fail silently.
	Note(ctx context.Context, key wire.Digest) []byte
	SetNote(ctx context.Context, key wire.Digest, note []byte)
}

// Sharing is what a worker lends one compile.
type Sharing struct {
	// Store may be nil, and then headers stay in the worker's memory.
	Store Store
	// InUse is called before the compiler reads or writes a header, so that a crash
	// can be put down to it. After that it is called with the zero key.
	InUse func(key wire.Digest)
	// Status, if set, returns a digest of the status of the files at some paths. If stable is set, any later change to them changes it.
	Status func(paths []string) (sum wire.Digest, stable bool)
	// InWorker says that the process ends when it is idle, and so may hold on to memory.
	InWorker bool
	// Off forbids precompiled headers altogether.
	Off bool
}

type contextKey struct{}

// With returns a context that carries s.
func With(ctx context.Context, s Sharing) context.Context {
	return context.WithValue(ctx, contextKey{}, s)
}

// From returns the Sharing in ctx. Outside a worker, that shares nothing.
func From(ctx context.Context) Sharing {
	if s, ok := ctx.Value(contextKey{}).(Sharing); ok {
		return s
	}
	return Sharing{InUse: func(wire.Digest) {}}
}

// A Verdict is what is known about precompiling some #include lines.
type Verdict int

// The verdicts. Of two that differ, the later one in this list holds.
const (
	Unseen Verdict = iota
	// Worthwhile is for lines that are heavy or look so, and were asked for before.
	Worthwhile
	// Useless is for lines that are light, or whose header cannot be made or used.
	Useless
)

// retryAfter is how long Useless holds. Its cause may be a typing error that has since
// been mended, or a compile that was cancelled. Trying again costs a few seconds.
const retryAfter = time.Minute

// A mark is the note that holds a verdict.
//
//	mark = verdict unix-seconds
type mark struct {
	verdict Verdict
	seconds int64
}

func (m *mark) code(c *wire.Coder) {
	c.Int((*int)(&m.verdict))
	wire.Number(c, &m.seconds)
}

// VerdictOn returns the verdict that SetVerdict left in a store.
func VerdictOn(ctx context.Context, s Store, key wire.Digest) Verdict {
	var m mark
	err := wire.Decode(s.Note(ctx, key), m.code)
	if err != nil || m.verdict >= Useless && time.Since(time.Unix(m.seconds, 0)).Abs() > retryAfter {
		return Unseen
	}
	return min(m.verdict, Useless)
}

// SetVerdict leaves a verdict for the machine's other processes.
func SetVerdict(ctx context.Context, s Store, key wire.Digest, v Verdict) {
	s.SetNote(ctx, key, wire.Encode(0, (&mark{v, time.Now().Unix()}).code))
}
