package inputs

import (
	"context"

	"github.com/kernelc/kernelc/internal/base/wire"
)

// FileSum returns the digest of a file that may be large. It leaves that in the stat
// cache, so that no process of the node reads the file again until its status changes.
func (t *Tracker) FileSum(ctx context.Context, path string) (wire.Digest, error) {
	label := wire.Labelled(statCacheLabel + " of one file")
	label.String(path)
	key := label.Sum()
	if cached := t.loadSum(ctx, key); cached != nil {
		return cached.sum, nil
	}
	f, err := t.Read(path)
	if err == nil && f.Stable {
		cached := &cachedSum{sum: f.Sum, stamps: digestStamps([]Stamp{f.Stamp}), paths: []string{path}}
		_ = t.notes.Put(ctx, key, wire.Encode(0, cached.code)) // a lost note costs time only
	}
	return f.Sum, err
}
