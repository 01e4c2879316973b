package disk

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"strings"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"

	"github.com/kernelc/kernelc/cache"
)

const memTableSize = 8 << 20

// logFileSize is the size of one file of the value log. Space comes back a
// file at a time, so a small store needs small files.
func logFileSize(maxSize int64) int64 {
	const smallest, largest = 1 << 20, 128 << 20
	if maxSize == 0 {
		return largest
	}
	return min(max(maxSize/8, smallest), largest)
}

// A local is the database in this process.
type local struct {
	*badger.DB
	dir  string
	lock *os.File
	seed maphash.Seed
	// broken is the error of a compaction that must be undone. Nothing may be written until then.
	broken error
}

func openLocal(dir string, fileSize int64, log *slog.Logger) (*local, error) {
	if err := requireTreeSpace(dir, 0); err != nil {
		return nil, err
	}
	lock, err := lockDatabase(dir)
	if err != nil {
		return nil, err
	}
	db, err := openBadger(dir, fileSize, log)
	if err != nil {
		_ = lock.Close()
		if saysFull(err.Error()) {
			return nil, diskFull(dir)
		}
		return nil, fmt.Errorf("cannot open the database in %s; remove it to start empty: %w", dir, err)
	}
	return &local{DB: db, dir: dir, lock: lock, seed: maphash.MakeSeed()}, nil
}

func openBadger(dir string, fileSize int64, log *slog.Logger) (*badger.DB, error) {
	if err := errors.Join(undoCompaction(dir), removeEmptyLogs(dir)); err != nil {
		return nil, err
	}
	// Values go to the mapped value log and only keys to the tree, so the tree
	// is small and needs no cache of its own beside the kernel's.
	return badger.Open(badger.DefaultOptions(dir).
		WithValueThreshold(128).
		WithValueLogFileSize(fileSize).
		WithMemTableSize(memTableSize).
		WithNumMemtables(2).
		WithNumCompactors(0). // see compact.go
		WithNumLevelZeroTablesStall(math.MaxInt32).
		WithCompression(options.None).
		WithBlockCacheSize(0).
		WithDetectConflicts(false).
		WithBypassLockGuard(true).
		WithMetricsEnabled(false).
		WithLogger(databaseLog{log}))
}

// removeEmptyLogs clears what a kill leaves when it falls between creating a
// log and sizing it, or between emptying one and unlinking it. Badger refuses
// to open beside such a file, with the words "Create a new file".
func removeEmptyLogs(dir string) error {
	files, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, file := range files {
		if ext := filepath.Ext(file.Name()); ext != ".mem" && ext != ".vlog" {
			continue
		}
		if info, err := file.Info(); err == nil && info.Size() == 0 {
			if err := os.Remove(filepath.Join(dir, file.Name())); err != nil {
				return err
			}
		}
	}
	return nil
}

func (db *local) close() error { return errors.Join(db.Close(), db.lock.Close()) }

func (db *local) each(visit func(key cache.Key, size int64, version uint64)) error {
	return db.items(func(item *badger.Item) error {
		// ValueSize is off by a few bytes, but does not touch the value log.
		visit(cache.Key(item.Key()), item.ValueSize(), item.Version())
		return nil
	})
}

// items visits the records' keys, and reads no value.
func (db *local) items(visit func(*badger.Item) error) error {
	return db.View(func(txn *badger.Txn) error {
		keys := txn.NewIterator(badger.IteratorOptions{})
		defer keys.Close()
		for keys.Rewind(); keys.Valid(); keys.Next() {
			if len(keys.Item().Key()) != len(cache.Key{}) {
				continue
			}
			if err := visit(keys.Item()); err != nil {
				return err
			}
		}
		return nil
	})
}

func (db *local) read(dst []byte, key cache.Key) ([]byte, error) {
	var found []byte
	read := func(txn *badger.Txn) error {
		item, err := txn.Get(key[:])
		if err != nil {
			return err
		}
		return item.Value(func(sealed []byte) error {
			found = append(dst, sealed...) //nolint:gocritic // dst must stay as it is for a second try.
			return nil
		})
	}
	err := db.View(read)
	if err == nil && len(found) == len(dst) {
		// Badger yields nothing if the collector moved the value since the lookup.
		err = db.View(read)
	}
	switch {
	case errors.Is(err, badger.ErrKeyNotFound):
		return nil, cache.ErrNotFound
	case err != nil:
		return nil, fmt.Errorf("cannot read from %s: %w", db.dir, err)
	case len(found) == len(dst):
		return nil, valueMissing(db.dir)
	}
	return found, nil
}

func valueMissing(dir string) error {
	return fmt.Errorf("%w: its value is missing from %s", cache.ErrDamaged, dir)
}

func (db *local) update(change func(*badger.Txn) error) error {
	if db.broken != nil {
		return fmt.Errorf("the database must be opened again: %w", db.broken)
	}
	return db.Update(change)
}

func (db *local) set(key cache.Key, sealed []byte) error {
	return db.update(func(txn *badger.Txn) error { return txn.Set(key[:], sealed) })
}

func (db *local) remove(keys []cache.Key) error {
	return db.update(func(txn *badger.Txn) error {
		for i := range keys {
			if err := txn.Delete(keys[i][:]); err != nil {
				return err
			}
		}
		return nil
	})
}

func (db *local) rewrite() (found bool, err error) {
	err = db.RunValueLogGC(0.25)
	if errors.Is(err, badger.ErrNoRewrite) {
		return false, nil
	}
	return err == nil, err
}

// databaseLog passes Badger's messages on, its chatter at the debug level.
type databaseLog struct{ log *slog.Logger }

func (l databaseLog) Errorf(format string, args ...any)   { l.logf(slog.LevelError, format, args...) }
func (l databaseLog) Warningf(format string, args ...any) { l.logf(slog.LevelWarn, format, args...) }
func (l databaseLog) Infof(format string, args ...any)    { l.logf(slog.LevelDebug, format, args...) }
func (databaseLog) Debugf(string, ...any)                 {}

func (l databaseLog) logf(level slog.Level, format string, args ...any) {
	if ctx := context.Background(); l.log.Enabled(ctx, level) {
		l.log.Log(ctx, level, "badger", "says", strings.TrimSpace(fmt.Sprintf(format, args...)))
	}
}
