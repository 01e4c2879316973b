package record

import (
	"context"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/stall"
	"github.com/kernelc/kernelc/internal/base/wire"
)

// A Subject is a request whose variants are tuned, as one back end would compile it now.
type Subject struct {
	Label, Backend string
	// Request stands for the source, the target and the options, and Source for the first alone.
	Request, Source wire.Digest
	// Toolchain is zero where compiling is off and any will do.
	Toolchain wire.Digest
}

// ChoicesKey returns the key of the choices for the request with an ID.
func ChoicesKey(request wire.Digest) cache.Key {
	w := wire.Labelled("tuning choices")
	w.Digest(request)
	return w.Sum()
}

// Inputs says what went into an artifact besides its options.
type Inputs struct {
	// Tracked is false, and the rest zero, for an artifact that the cache does not hold.
	Tracked bool
	Source  wire.Digest
	// Headers stands for which files were looked for, and Content for what was found.
	Headers, Content wire.Digest
}

// Code codes the inputs.
func (in *Inputs) Code(c *wire.Coder) {
	c.Bool(&in.Tracked)
	for _, d := range [...]*wire.Digest{&in.Source, &in.Headers, &in.Content} {
		c.Digest(d)
	}
}

// Internals is what tuning needs of a Compiler beyond its public methods. Request
// is compiler.Request, which this package cannot import.
type Internals[Request any] interface {
	Tiers() Tiers
	// RankPolicy says how long to wait for a rank that shows no sign of life.
	RankPolicy() stall.Policy
	// Subjects returns one for each back end that may serve a request. It compiles nothing.
	Subjects(ctx context.Context, req Request) ([]Subject, error)
	// Inputs describes the artifact with a key, which has just been served for a request.
	Inputs(ctx context.Context, req Request, key cache.Key) Inputs
	// FileSum returns the digest of a file's content, which it reads only if the node does not know it.
	FileSum(ctx context.Context, path string) (wire.Digest, error)
}

// Access is embedded in a Compiler. Its method is not exported, so it gives this
// module a way to the Internals and adds nothing to the public API.
type Access[Request any] struct{ held Internals[Request] }

// NewAccess returns the Access to some internals.
func NewAccess[Request any](in Internals[Request]) Access[Request] { return Access[Request]{in} }

func (a Access[Request]) internals() Internals[Request] { return a.held } //nolint:unused // the linter does not follow a generic interface

// A holder is anything that embeds an Access.
type holder[Request any] interface{ internals() Internals[Request] }

// InternalsOf returns those of a Compiler.
func InternalsOf[Request any](c holder[Request]) Internals[Request] { return c.internals() }
