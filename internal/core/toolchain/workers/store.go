package workers

import (
	"context"
	"io"
	"os"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/wire"
)

// A store keeps precompiled headers in the node tier. It is a pch.Store.
type store struct {
	dir *cache.Dir
	// scope goes into every key. A header serves only the toolchain, the machine and
	// the user that made it, even where the directory is copied or mounted elsewhere.
	scope wire.Digest
}

func newStore(dir *cache.Dir, toolchain wire.Digest) *store {
	host, _ := os.Hostname()
	machine, _ := os.ReadFile("/etc/machine-id") // either of the two may be missing or common
	w := wire.Labelled("precompiled headers 1")
	w.Digest(toolchain)
	w.String(host)
	w.Bytes(machine)
	w.Int(os.Geteuid())
	return &store{dir, w.Sum()}
}

func (s *store) key(key wire.Digest) cache.Key {
	var w wire.Writer
	w.Digest(s.scope)
	w.Digest(key)
	return w.Sum()
}

// Lock goes without the lock where there is none to be had. That only repeats work.
func (s *store) Lock(ctx context.Context, key wire.Digest) (func(), error) {
	if unlock, err := s.dir.Lock(ctx, s.key(key)); err == nil {
		return unlock, nil
	}
	return func() {}, context.Cause(ctx)
}

func (s *store) Open(ctx context.Context, key wire.Digest) (*os.File, error) {
	return s.dir.OpenScratch(ctx, s.key(key))
}

func (s *store) Put(ctx context.Context, key wire.Digest, content *io.SectionReader) error {
	return s.dir.PutScratch(ctx, s.key(key), content)
}

func (s *store) Note(ctx context.Context, key wire.Digest) []byte {
	note, _ := s.dir.Notes().Get(ctx, s.key(key))
	return note
}

func (s *store) SetNote(ctx context.Context, key wire.Digest, note []byte) {
	_ = s.dir.Notes().Put(ctx, s.key(key), note)
}
