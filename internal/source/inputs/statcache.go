package inputs

import (
	"context"
	"crypto/sha256"
	"maps"
	"slices"
	"time"

	"github.com/kernelc/kernelc/internal/base/wire"
)

const (
	// Up to this many absent children of a directory are watched one by one, since a
	// directory changes for many reasons. For more, the directory is watched instead.
	maxWatchedChildren = 4
	// A sum is left for other processes only if that saves more than reading the note
	// costs.
	minPathsForNote = 32
)

// A cachedSum is an item of the stat cache: while its paths keep their stamps, running
// the recipe again would give the same sum. As a note it is
//
//	note = digest (sum) digest (stamps) list(bytes) (paths)
//
// and its version is part of the note's key.
type cachedSum struct {
	sum, stamps wire.Digest
	paths       []string
}

const statCacheLabel = "witness 1"

func (cached *cachedSum) code(c *wire.Coder) {
	c.Digest(&cached.sum)
	c.Digest(&cached.stamps)
	c.Strings(&cached.paths)
}

// cachedSum returns sum with the paths that it depends on, or nil if one of them
// changed too recently for its status to be trusted.
func (snap *snapshot) cachedSum(sum wire.Digest) *cachedSum {
	for _, f := range snap.files {
		if !f.Stable {
			return nil
		}
	}
	paths := slices.Collect(maps.Keys(snap.watched))
	for dir, children := range snap.missing {
		if len(children) > maxWatchedChildren {
			children = []string{dir}
		}
		paths = append(paths, children...)
	}
	slices.Sort(paths)
	paths = slices.Compact(paths)
	stamps := make([]Stamp, len(paths))
	for i, path := range paths {
		if stamps[i] = snap.stamps[path]; !stamps[i].stable(snap.taken) {
			return nil
		}
	}
	return &cachedSum{sum: sum, stamps: digestStamps(stamps), paths: paths}
}

func (cached *cachedSum) valid() bool { return StampsOf(cached.paths) == cached.stamps }

// StampsOf returns a digest of the status of some paths.
func StampsOf(paths []string) wire.Digest { return digestStamps(stampAll(paths, 0)) }

// FileStampsOf is StampsOf with each directory taken for absent. It also reports
// whether any later write to a file is sure to change the digest.
func FileStampsOf(paths []string) (sum wire.Digest, stable bool) {
	now, stamps := time.Now(), stampAll(paths, 0)
	for i, s := range stamps {
		if s.dir() {
			stamps[i] = Stamp{}
		}
	}
	return digestStamps(stamps), !slices.ContainsFunc(stamps, func(s Stamp) bool { return s.Errno != 0 || !s.stable(now) })
}

func digestStamps(stamps []Stamp) wire.Digest {
	return sha256.Sum256(wire.Encode(40*len(stamps), func(c *wire.Coder) {
		for i := range stamps {
			codeStamp(c, &stamps[i])
		}
	}))
}

// loadSum returns a cached sum that is still valid, from memory or from the notes, or
// nil.
func (t *Tracker) loadSum(ctx context.Context, key wire.Digest) *cachedSum {
	if cached, ok := t.statCache.Peek(key); ok {
		if cached != nil && cached.valid() {
			return cached
		}
		return nil // the notes are no newer than what this process saw
	}
	note, err := t.notes.Get(ctx, key)
	if err != nil {
		return nil
	}
	cached := new(cachedSum)
	if wire.Decode(note, cached.code) != nil || !cached.valid() {
		return nil
	}
	t.statCache.Add(key, cached)
	return cached
}

// storeSum puts the sum that a snapshot gave into the stat cache.
func (t *Tracker) storeSum(ctx context.Context, key, sum wire.Digest, snap *snapshot) {
	cached := snap.cachedSum(sum)
	earlier, _ := t.statCache.Peek(key)
	t.statCache.Add(key, cached)
	if cached == nil || len(snap.stamps) < minPathsForNote || (earlier != nil && earlier.stamps == cached.stamps) {
		return
	}
	_ = t.notes.Put(ctx, key, wire.Encode(0, cached.code)) // a lost note costs time only
}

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
