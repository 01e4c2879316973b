package store

import (
	"context"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/core/entry"
)

// A second key stands for a toolchain and all that its preprocessor hands to the
// later stages, and so decides the output with no look at any file. It leads to an
// entry in one of two ways.
//
// An entry that is filed under its request gets an alias among the node's notes.
// Any other is filed with a second key as its request and no dependencies, and gets aliases too.

// An alias names an entry. Its version is part of its key.
//
//	alias = digest (request) digest (family) digest (key)
type alias struct{ request, family, key wire.Digest }

func (a *alias) code(c *wire.Coder) {
	c.Digest(&a.request)
	c.Digest(&a.family)
	c.Digest(&a.key)
}

func aliasKey(second wire.Digest) cache.Key {
	w := wire.Labelled("alias 1")
	w.Digest(second)
	return w.Sum()
}

// Alias lets a second key lead to an entry.
func (s *Store) Alias(ctx context.Context, second wire.Digest, e *entry.Entry) {
	a := alias{e.Request, e.Family(), e.Key}
	_ = s.Notes().Put(context.WithoutCancel(ctx), aliasKey(second), wire.Encode(0, a.code)) // without it, one more compile
}

// FindSecond returns an entry for the second key that is w.Request, from memory or from tiers.
func (s *Store) FindSecond(ctx context.Context, w *entry.Want, tiers []*Tier) Result {
	tiers = append([]*Tier{s.Memory}, tiers...)
	var a alias
	if note, err := s.Notes().Get(ctx, aliasKey(w.Request)); err == nil && wire.Decode(note, a.code) == nil {
		for _, t := range tiers {
			if e := t.reach(ctx, a.request, a.family, a.key); e != nil {
				return Result{Entry: e, Origin: t.Name}
			}
		}
	}
	return s.Find(ctx, w, tiers...)
}

// HasAlias reports whether Alias has been called with a key on this node, as far as it remembers.
func (s *Store) HasAlias(ctx context.Context, second wire.Digest) bool {
	_, err := s.Notes().Get(ctx, aliasKey(second))
	return err == nil
}
