package disk

import (
	"errors"
	"fmt"
	"hash/maphash"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/dgraph-io/badger/v4"

	"github.com/kernelc/kernelc/cache"
)

// When a compaction cannot create a table, as on a full disk, Badger 4.9 drops the
// error, and replaces the old tables with nothing. So its own compactors are off,
// and each compaction here is a transaction: the old files and a copy of the
// manifest are kept until the new tree has been seen to hold the same records.

// undoFile is that copy. Opening the database puts it back.
const undoFile = "MANIFEST.undo"

// compact merges the whole tree.
func (db *local) compact() error {
	// Dropping a prefix is Badger's only way to flush on demand. No record's key
	// can start with one that is longer than itself.
	marker := make([]byte, 2*len(cache.Key{}))
	if err := db.update(func(txn *badger.Txn) error { return txn.Set(marker, nil) }); err != nil {
		return err
	}
	if err := db.awaitFlushes(); err != nil {
		return err
	}
	before, err := db.digest()
	if err != nil {
		return err
	}
	if err := saveManifest(db.dir); err != nil {
		return err
	}
	unpin := db.pin()
	if db.broken = db.merge(marker, before); db.broken != nil {
		return db.broken
	}
	unpin()
	return nil
}

// merge commits the compaction if the tree still has the given digest.
func (db *local) merge(marker []byte, want uint64) error {
	if err := db.DropPrefix(marker); err != nil {
		return err
	}
	if err := db.Flatten(1); err != nil {
		return err
	}
	if got, err := db.digest(); err != nil || got != want {
		return errors.Join(err, diskFull(db.dir))
	}
	return errors.Join(os.Remove(filepath.Join(db.dir, undoFile)), syncDir(db.dir))
}

// pin keeps Badger from deleting any file that is now in use, by opening an iterator.
func (db *local) pin() (unpin func()) {
	txn := db.NewTransaction(false)
	keys := txn.NewIterator(badger.IteratorOptions{})
	return func() {
		keys.Close()
		txn.Discard()
	}
}

// awaitFlushes waits until only one memory table has a log. The manifest then stays as it is.
func (db *local) awaitFlushes() error {
	for end := time.Now().Add(30 * time.Second); time.Now().Before(end); time.Sleep(5 * time.Millisecond) {
		if logs, err := fs.Glob(os.DirFS(db.dir), "*.mem"); err != nil || len(logs) <= 1 {
			return err
		}
	}
	return fmt.Errorf("the newest keys have not reached the tables in %s", db.dir)
}

// digest sums up which versions of which records there are.
func (db *local) digest() (sum uint64, err error) {
	type record struct {
		key     cache.Key
		version uint64
	}
	err = db.each(func(key cache.Key, _ int64, version uint64) {
		sum += maphash.Comparable(db.seed, record{key, version})
	})
	return sum, err
}

func saveManifest(dir string) error {
	manifest, err := os.ReadFile(filepath.Join(dir, badger.ManifestFilename))
	if err != nil {
		return err
	}
	f, err := os.Create(filepath.Join(dir, undoFile+".new"))
	if err != nil {
		return err
	}
	_, err = f.Write(manifest)
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), filepath.Join(dir, undoFile))
}

// undoCompaction takes back one that did not finish. Badger then deletes its new tables.
func undoCompaction(dir string) error {
	err := os.Rename(filepath.Join(dir, undoFile), filepath.Join(dir, badger.ManifestFilename))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func syncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
