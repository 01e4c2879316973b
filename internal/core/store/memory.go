package store

import (
	"context"
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/core/entry"
)

// itemOverhead is what an item costs beside its entry's bytes, roughly.
const itemOverhead = 1 << 10

// Memory holds entries inside the process, up to a number of bytes. Besides
// being a tier, it lets its owner keep entries under keys of its own, each with a T.
type Memory[T any] struct {
	limit int64

	mu    sync.Mutex
	size  int64
	items *simplelru.LRU[cache.Key, Item[T]]

	adding sync.Mutex
}

// An Item is an entry in Memory.
type Item[T any] struct {
	Entry *entry.Entry
	With  T
	// Size is that of With, in bytes.
	Size int
}

func (it Item[T]) size() int64 { return int64(cap(it.Entry.Data)+it.Size) + itemOverhead }

// NewMemory returns an empty Memory. With a negative limit it keeps nothing.
func NewMemory[T any](limit int64) *Memory[T] {
	m := &Memory[T]{limit: limit}
	m.items, _ = simplelru.NewLRU(math.MaxInt, func(_ cache.Key, it Item[T]) { m.size -= it.size() }) // fails only for no room
	return m
}

// Tier returns m as a tier.
func (m *Memory[T]) Tier() *Tier { return &Tier{Name: InMemory, prompt: true, records: m} }

// Off reports whether it keeps nothing.
func (m *Memory[T]) Off() bool { return m.limit < 0 }

// Get returns the item under a key, and marks it as used.
func (m *Memory[T]) Get(key cache.Key) (Item[T], bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.items.Get(key)
}

// Put adds an item, and drops the least recently used ones to make room.
func (m *Memory[T]) Put(key cache.Key, it Item[T]) {
	if it.size() > m.limit {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.items.Remove(key)
	m.items.Add(key, it)
	m.size += it.size()
	for m.size > m.limit {
		m.items.RemoveOldest()
	}
}

// Clear drops all items.
func (m *Memory[T]) Clear() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.items.Purge()
}

func (m *Memory[T]) load(_ context.Context, key cache.Key) (*entry.Entry, error) {
	if it, ok := m.Get(key); ok {
		return it.Entry, nil
	}
	return nil, cache.ErrNotFound
}

func (m *Memory[T]) store(_ context.Context, key cache.Key, e *entry.Entry) error {
	m.Put(key, Item[T]{Entry: e})
	return nil
}

// Lock has one lock for all keys, since it is held only to add an entry.
func (m *Memory[T]) Lock(context.Context, cache.Key) (unlock func(), err error) {
	m.adding.Lock()
	return m.adding.Unlock, nil
}
