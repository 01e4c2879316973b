// Package badger is a [cache.Store] on the Badger database, which keeps a
// million entries in a few hundred files.
//
// One process owns the directory, which should be on a local disk. A record
// whose Put has returned survives the death of that process; after a power cut
// the newest records may be missing, but none is ever wrong. A [Store] is safe
// for concurrent use.
//
// A full disk is an error, unless another program takes the last space just while
// Badger makes a new file: that ends the process. kernelcd does not have this limit,
// since it runs Badger in a process of its own.
package badger

import (
	"context"
	"errors"
	"log/slog"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/service/disk"
)

// Config describes a [Store].
type Config struct {
	// Dir is made if it is missing, for its owner alone.
	Dir string
	// MaxSize limits the bytes of all records; the least recently used go first.
	// Zero means no limit. The directory may be half as large again, since the
	// space of evicted records comes back in batches.
	MaxSize int64
	// Logger hears of evictions and of the database's warnings. Nil discards.
	Logger *slog.Logger

	_ [0]func() // leaves room for fields that cannot be compared
}

// A Store is an open database.
type Store struct{ disk *disk.Store }

// A HeldError says that another process has the directory open.
type HeldError struct {
	Dir    string
	Holder string // such as "process 4711 (kernelcd) on login1"
}

func (e *HeldError) Error() string { return (*disk.HeldError)(e).Error() }

// Open opens or creates a store. If another process has it open, the error is a [*HeldError].
func Open(cfg Config) (*Store, error) {
	s, err := disk.Open(disk.Config{Dir: cfg.Dir, MaxSize: cfg.MaxSize, Logger: cfg.Logger})
	if held, ok := errors.AsType[*disk.HeldError](err); ok {
		return nil, (*HeldError)(held)
	} else if err != nil {
		return nil, err
	}
	return &Store{s}, nil
}

// Close waits for the calls under way and gives up the directory.
//
// Closing writes. If the disk is too full for that, the error is [syscall.ENOSPC]
// and the store stays open. The process may then end without losing a record.
func (s *Store) Close() error { return s.disk.Close() }

// Get returns the record under key, verified, and marks it as used.
func (s *Store) Get(ctx context.Context, key cache.Key) ([]byte, error) { return s.disk.Get(ctx, key) }

// AppendSealed is Get for a server: it appends the record to dst as [cache.Seal]
// made it, and leaves the verifying to whoever receives it.
func (s *Store) AppendSealed(ctx context.Context, dst []byte, key cache.Key) ([]byte, error) {
	return s.disk.AppendSealed(ctx, dst, key)
}

// Put stores a record and evicts others to make room.
//
// A record must fit in one of the database's files: an eighth of MaxSize, but at
// least 1 MiB and at most 128 MiB. For a larger one the error is [syscall.EFBIG].
func (s *Store) Put(ctx context.Context, key cache.Key, data []byte) error {
	return s.disk.Put(ctx, key, data)
}

// Usage describes what a store holds.
type Usage struct {
	Entries int64
	Size    int64 // of the records, in bytes
	Evicted int64 // entries, since Open
}

// Usage returns the store's present usage. It is cheap.
func (s *Store) Usage() Usage { return Usage(s.disk.Usage()) }
