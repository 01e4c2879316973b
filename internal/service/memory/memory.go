// Package memory keeps records in the process, within a size limit. It is the
// cache of a kernelcd --job without --dir, which therefore needs no disk and
// leaves nothing behind. A [Store] is safe for concurrent use.
package memory

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"sync"
	"syscall"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/service/disk"
)

// A Store is a [cache.Store] that evicts the least recently used records.
type Store struct {
	maxSize int64

	mu            sync.Mutex
	records       *simplelru.LRU[cache.Key, []byte]
	size, evicted int64
}

// New returns an empty store. A maxSize of zero means no limit.
func New(maxSize int64) *Store {
	s := &Store{maxSize: maxSize}
	s.records, _ = simplelru.NewLRU(math.MaxInt, func(_ cache.Key, data []byte) { s.size -= int64(len(data)) }) // fails only for no room
	return s
}

// Get returns the record under key, and marks it as used.
func (s *Store) Get(ctx context.Context, key cache.Key) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s.mu.Lock()
	data, ok := s.records.Get(key)
	s.mu.Unlock()
	if !ok {
		return nil, cache.ErrNotFound
	}
	return bytes.Clone(data), nil
}

// Put stores a record and evicts others to make room. For one over the limit, the error is [syscall.EFBIG].
func (s *Store) Put(ctx context.Context, key cache.Key, data []byte) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if s.overLimit(int64(len(data))) {
		return fmt.Errorf("a record of %d bytes is over the limit of %d: %w", len(data), s.maxSize, syscall.EFBIG)
	}
	data = bytes.Clone(data)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.records.Remove(key)
	s.records.Add(key, data)
	for s.size += int64(len(data)); s.overLimit(s.size); s.evicted++ {
		s.records.RemoveOldest()
	}
	return nil
}

func (s *Store) overLimit(size int64) bool { return s.maxSize > 0 && size > s.maxSize }

// Usage returns the store's present usage.
func (s *Store) Usage() disk.Usage {
	s.mu.Lock()
	defer s.mu.Unlock()
	return disk.Usage{Entries: int64(s.records.Len()), Size: s.size, Evicted: s.evicted}
}
