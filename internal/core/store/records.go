package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/core/entry"
)

// A Record is a file of a directory tier.
type Record struct {
	cache.Record
	Tier *Tier
}

// Dirs returns those tiers that are directories.
func Dirs(tiers []*Tier) []*Tier {
	return slices.DeleteFunc(slices.Clone(tiers), func(t *Tier) bool { return t.Dir == nil })
}

// CheckDirs refuses two tiers with one name on one directory.
func CheckDirs(tiers []*Tier) error {
	for i, t := range tiers {
		for _, other := range tiers[:i] {
			if t.Name != other.Name || t.path == "" || other.path == "" {
				continue
			}
			if path := resolve(t.path); path == resolve(other.path) && !unwritable(path) {
				return fmt.Errorf("two tiers are named %q and lie in %s; remove one of them", t.Name, path)
			}
		}
	}
	return nil
}

// resolve follows the symbolic links in as much of an absolute path as exists.
func resolve(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(resolve(parent), filepath.Base(path))
	}
	return path
}

// unwritable reports whether a directory exists, but can hold no locks.
func unwritable(dir string) bool {
	err := unix.Access(dir, unix.W_OK)
	return errors.Is(err, unix.EROFS) || errors.Is(err, unix.EACCES)
}

// Records yields the records of those tiers that are directories.
func Records(ctx context.Context, tiers []*Tier) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		for _, t := range Dirs(tiers) {
			for r, err := range t.Dir.Records(ctx) {
				if !yield(Record{r, t}, err) {
					return
				}
			}
		}
	}
}

// Read returns a record's entry, without marking it as used.
func (r Record) Read(ctx context.Context) (*entry.Entry, *entry.Provenance, error) {
	data, err := r.Tier.Dir.Peek(ctx, r.Key)
	if err != nil {
		return nil, nil, err
	}
	e, err := entry.Decode(data)
	if err != nil {
		return nil, nil, err
	}
	p, err := e.DecodeProvenance()
	return e, p, err
}

// Import adds the records of a bundle to the directories, or none if one is
// damaged. It returns how many of them are there afterwards.
func (s *Store) Import(ctx context.Context, records map[cache.Key][]byte) (int, error) {
	var entries []*entry.Entry
	for _, key := range slices.SortedFunc(maps.Keys(records), func(a, b cache.Key) int { return bytes.Compare(a[:], b[:]) }) {
		e, err := entry.Decode(records[key])
		if err == nil && e.Key != key {
			err = cache.ErrDamaged
		}
		if err != nil {
			return 0, fmt.Errorf("record %.12s of the bundle: %w", key, err)
		}
		entries = append(entries, e)
	}

	dirs := Dirs(s.Tiers())
	for _, e := range entries {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		Publish(ctx, e, dirs...)
	}
	// Tiers drop what they cannot store. Here the user must hear of it.
	kept := 0
	for _, e := range entries {
		if slices.ContainsFunc(dirs, func(t *Tier) bool { return t.Holds(ctx, e) }) {
			kept++
		}
	}
	if kept < len(entries) {
		return kept, errors.Join(ctx.Err(), fmt.Errorf(
			"only %d of the bundle's %d entries are in the cache: it is full, read-only, or its limits are too low", kept, len(entries)))
	}
	return kept, nil
}
