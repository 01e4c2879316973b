package inputs

import (
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/kernelc/kernelc/internal/base/wire"
)

// A Recipe is an encoded list of searches. It holds no directory's path.
//
//	recipe = packed( int (embedded) list(search) list(bytes) (absent roots) )
//	search = int (start) bytes (name) int (flags)
//
// Its version is that of the entry that holds it.
type Recipe struct {
	ID   wire.Digest
	Data []byte
}

// Embedded says which paths the compiler's output holds. They are then part of a
// recipe's sum.
type Embedded int

// The paths that an image can embed.
const (
	EmbeddedPaths   Embedded = 1 << iota // of the source and the headers, as spelled
	EmbeddedWorkDir                      // the working directory
	ExceptSource                         // with EmbeddedPaths: only those of the headers
)

// A start is where a search looks before the search path.
type start int

const (
	fromNowhere start = iota
	fromSource
	fromWorkDir
	fromFile // plus i: beside the i-th file found
)

type flags int

const (
	flagAll     flags = 1 << iota // every match counts, as for #include_next
	flagContent                   // the matches are read, and not only tested for
	flagShadows                   // the toolchain has a match too, so the kind of directory matters
	flagOnce                      // a match may say #pragma once, so its copies matter
)

type search struct {
	start start
	name  string
	flags flags
}

// steps is a decoded Recipe.
type steps struct {
	embedded Embedded
	searches []search
	// absentRoots are the first elements of the names that the toolchain's headers
	// include, such as "bits". While none of the user's directories has such an entry, the
	// user shadows none of those headers.
	absentRoots []string
}

func (s *steps) code(c *wire.Coder) {
	c.Int((*int)(&s.embedded))
	wire.Slice(c, &s.searches, func(c *wire.Coder, s *search) {
		c.Int((*int)(&s.start))
		c.String(&s.name)
		c.Int((*int)(&s.flags))
	})
	c.Strings(&s.absentRoots)
}

func (s *steps) recipe() Recipe {
	data := wire.Encode(0, s.code)
	return Recipe{ID: sha256.Sum256(data), Data: wire.Pack(data)}
}

func (r Recipe) steps() (*steps, error) {
	s := new(steps)
	if err := wire.DecodePacked(r.Data, s.code); err != nil {
		return nil, fmt.Errorf("recipe: %w", err)
	}
	return s, nil
}

// A Sum is the digest of what a recipe finds along a search path.
type Sum struct {
	Digest wire.Digest
	// Constant says that no file was asked about, so that it will never change.
	Constant bool
}

// Check runs a recipe. Most calls only compare the status of a few paths with
// what was seen before, in this process or another.
func (t *Tracker) Check(ctx context.Context, r Recipe, p *SearchPath) (Sum, error) {
	key := statCacheKey(r, p)
	if cached := t.loadSum(ctx, key); cached != nil {
		return Sum{cached.sum, len(cached.paths) == 0}, nil
	}
	s, err := r.steps()
	if err != nil {
		return Sum{}, err
	}
	snap := t.newSnapshot()
	sum := s.run(snap, p).sum
	if snap.err != nil {
		return Sum{}, snap.err
	}
	t.storeSum(ctx, key, sum, snap)
	return Sum{sum, len(snap.stamps) == 0}, nil
}

func statCacheKey(r Recipe, p *SearchPath) wire.Digest {
	w := wire.Labelled(statCacheLabel)
	w.Digest(r.ID)
	w.Digest(p.ID())
	return w.Sum()
}
