// Package disk keeps records in a Badger database, within a size limit. It is
// package cache/badger, and the --dir of kernelcd.
//
// Badger cannot be kept from ending its process when the disk fills (see space.go).
// So kernelcd runs it in a worker process, which only writes, and reads the records
// from Badger's files itself. A worker's death then costs nothing but the write
// under way. A [Store] is safe for concurrent use.
package disk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/kernelc/kernelc/cache"
)

// The directory, version 1:
//
//	holder   locked by the owner, and naming it:  "process " PID " (" PROGRAM ") on " HOST
//	v1/      the database. A key is the 32 bytes of a cache.Key, its value the bytes of cache.Seal.
//	         During a compaction it also holds MANIFEST.undo, a copy of Badger's manifest
const (
	holderFile  = "holder"
	databaseDir = "v1"
)

// Config describes a [Store]. The first three fields are those of cache/badger.
type Config struct {
	Dir     string
	MaxSize int64
	Logger  *slog.Logger
	// Worker runs Badger in another process. The program must call [RunIfWorker].
	Worker bool
}

// A database is Badger, in this process or in a worker. Changes must come one
// at a time, but read may run beside anything.
type database interface {
	// each visits all records. A later write has a higher version.
	each(visit func(key cache.Key, size int64, version uint64)) error
	// read appends a record to dst.
	read(dst []byte, key cache.Key) ([]byte, error)
	set(key cache.Key, sealed []byte) error
	remove(keys []cache.Key) error
	// compact merges the tree. Only then does Badger know which values are dead.
	compact() error
	// rewrite frees one file of the value log, if there is one of which a quarter is dead.
	rewrite() (found bool, err error)
	close() error
}

// A Store is an open database.
type Store struct {
	dir       string
	maxSize   int64
	maxRecord int64
	log       *slog.Logger
	holder    *os.File
	db        database
	index     index

	// open is held for reading around each use of db, which must not be closed under a reader.
	open   sync.RWMutex
	closed bool
	// write orders changes, so that the index always describes the database.
	write            sync.Mutex
	valueLog, keyLog logTail

	wake       chan struct{} // tells the collector that there is garbage
	stop       context.CancelFunc
	collecting sync.WaitGroup
}

// Open opens or creates a store. If another process has it open, the error is a [*HeldError].
func Open(cfg Config) (*Store, error) {
	if cfg.Dir == "" || cfg.MaxSize < 0 {
		return nil, errors.New("a Badger store needs a directory, and a size limit that is not negative")
	}
	s := &Store{
		dir:       filepath.Join(cfg.Dir, databaseDir),
		maxSize:   cfg.MaxSize,
		maxRecord: logFileSize(cfg.MaxSize),
		log:       cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)),
		valueLog:  logTail{ext: ".vlog"},
		keyLog:    logTail{ext: ".mem"},
		wake:      make(chan struct{}, 1),
	}
	if s.maxSize > 0 {
		s.maxRecord = min(s.maxRecord, s.maxSize)
	}
	err := os.MkdirAll(s.dir, 0o700)
	if err != nil {
		return nil, err
	}
	if s.holder, err = hold(cfg.Dir); err != nil {
		return nil, err
	}
	if cfg.Worker {
		s.db, err = supervise(s.dir, logFileSize(cfg.MaxSize), s.log)
	} else {
		s.db, err = openLocal(s.dir, logFileSize(cfg.MaxSize), s.log)
	}
	if err != nil {
		return nil, errors.Join(err, s.holder.Close())
	}
	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	if err := s.load(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.collecting.Go(func() { s.collector(ctx) })
	return s, nil
}

// Close waits for the calls under way and gives up the directory.
//
// Closing writes. If the disk is too full for that, the error is [syscall.ENOSPC]
// and the store stays open. The process may then end without losing a record.
func (s *Store) Close() error {
	s.stop()
	s.collecting.Wait()
	s.open.Lock()
	defer s.open.Unlock()
	if s.closed {
		return nil
	}
	if err := requireTreeSpace(s.dir, 0); errors.Is(err, syscall.ENOSPC) {
		return err
	}
	s.closed = true
	return errors.Join(s.db.close(), s.holder.Close())
}

// Get returns the record under key, verified, and marks it as used.
func (s *Store) Get(ctx context.Context, key cache.Key) ([]byte, error) {
	sealed, err := s.AppendSealed(ctx, nil, key)
	if err != nil {
		return nil, err
	}
	return cache.Unseal(key, sealed)
}

// AppendSealed is Get for a server: it appends the record to dst as [cache.Seal]
// made it, and leaves the verifying to whoever receives it.
func (s *Store) AppendSealed(ctx context.Context, dst []byte, key cache.Key) ([]byte, error) {
	if err := s.enter(ctx); err != nil {
		return nil, err
	}
	defer s.open.RUnlock()
	return s.read(dst, key)
}

// Put stores a record and evicts others to make room. For one that does not fit in a
// file of the value log, the error is [syscall.EFBIG].
func (s *Store) Put(ctx context.Context, key cache.Key, data []byte) error {
	sealed := cache.Seal(key, data)
	size := int64(len(sealed))
	if size > s.maxRecord {
		return fmt.Errorf("a record of %d bytes is over the limit of %d for %s: %w", size, s.maxRecord, s.dir, syscall.EFBIG)
	}
	if err := s.enter(ctx); err != nil {
		return err
	}
	defer s.open.RUnlock()
	s.write.Lock()
	defer s.write.Unlock()

	if err := s.reserveFor(size); err != nil {
		return err
	}
	if old, err := s.read(nil, key); err == nil {
		if _, err := cache.Unseal(key, old); errors.Is(err, cache.ErrNewerFormat) {
			return nil
		}
	}
	if err := s.db.set(key, sealed); err != nil {
		return fmt.Errorf("cannot write to %s: %w", s.dir, err)
	}
	s.index.add(key, size)
	return s.evict()
}

// Usage describes what a store holds.
type Usage struct {
	Entries int64
	Size    int64 // of the records, in bytes
	Evicted int64 // entries, since Open
}

// Usage returns the store's present usage. It is cheap.
func (s *Store) Usage() Usage { return s.index.usage() }

// enter begins a use of the database, which s.open.RUnlock ends.
func (s *Store) enter(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s.open.RLock()
	if s.closed {
		s.open.RUnlock()
		return fmt.Errorf("%s: %w", s.dir, fs.ErrClosed)
	}
	return nil
}

func (s *Store) read(dst []byte, key cache.Key) ([]byte, error) {
	if !s.index.touch(key) {
		return nil, cache.ErrNotFound
	}
	return s.db.read(dst, key)
}
