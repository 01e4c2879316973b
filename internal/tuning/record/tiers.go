package record

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"time"

	"github.com/kernelc/kernelc/cache"
)

// lockWait bounds the wait for a record's lock, which is held for a read and a write.
const lockWait = 5 * time.Second

// A Tier is one of a Compiler's. Dir is nil unless it is a directory.
type Tier struct {
	*cache.Tier
	Dir *cache.Dir
}

// Tiers keep records, the nearest tier first. As for entries, a fault of a tier is
// a miss or a write that is dropped.
type Tiers []Tier

// Nearest returns the first tier alone, if there is one.
func (tiers Tiers) Nearest() Tiers { return tiers[:min(1, len(tiers))] }

// Get returns what the tiers know under a key, or nil. It asks no further tiers once
// enough is satisfied, and copies what it had to ask for to the first.
func (tiers Tiers) Get(ctx context.Context, key cache.Key, enough func(*Record) bool) *Record {
	var known *Record
	for i, t := range tiers {
		r, err := t.read(ctx, key)
		if err != nil {
			continue
		}
		known = Merge(known, r)
		if enough != nil && enough(known) {
			if i > 0 {
				tiers[:1].Put(ctx, known)
			}
			break
		}
	}
	return known
}

func (t Tier) read(ctx context.Context, key cache.Key) (*Record, error) {
	data, err := t.Read(ctx, key)
	if err != nil {
		return nil, err
	}
	return Decode(key, data)
}

// Put merges a record into what each tier has under its key.
func (tiers Tiers) Put(ctx context.Context, r *Record) {
	for _, t := range tiers {
		t.put(ctx, r)
	}
}

func (t Tier) put(ctx context.Context, r *Record) {
	wait, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	// Without the lock, one of two results that arrive together may be lost, and measured again.
	if unlock, err := t.Lock(wait, r.Key); err == nil {
		defer unlock()
	}
	old, err := t.read(ctx, r.Key)
	if err != nil && !errors.Is(err, cache.ErrNotFound) && !errors.Is(err, cache.ErrDamaged) {
		return // What is there may hold results that a write would destroy.
	}
	if data := Merge(old, r).Encode(); old == nil || !bytes.Equal(data, old.Encode()) {
		_ = t.Put(ctx, r.Key, data) // a tier reports its own faults
	}
}

// All yields the records of those tiers that are directories. It reads every file.
func (tiers Tiers) All(ctx context.Context) iter.Seq[*Record] {
	return func(yield func(*Record) bool) {
		for _, t := range tiers {
			if t.Dir == nil {
				continue
			}
			for listed, err := range t.Dir.Records(ctx) {
				if err != nil {
					break
				}
				if r, _ := Peek(ctx, t.Dir, listed.Key); r != nil && !yield(r) {
					return
				}
			}
		}
	}
}

// Peek reads a record without marking it as used. It returns nothing for an entry.
func Peek(ctx context.Context, dir *cache.Dir, key cache.Key) (*Record, error) {
	data, err := dir.Peek(ctx, key)
	if err != nil || !Is(data) {
		return nil, err
	}
	return Decode(key, data)
}
