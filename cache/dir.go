package cache

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/internal/base/errs"
	"github.com/kernelc/kernelc/internal/base/lockfile"
	"github.com/kernelc/kernelc/internal/base/rawfs"
	"github.com/kernelc/kernelc/internal/base/stall"
)

// DirConfig describes a Dir.
type DirConfig struct {
	// Path is made when first written to. Its parents are too.
	Path string

	// MaxSize and MaxEntries limit the bytes and the number of records and
	// kept files. Zero means no limit.
	MaxSize, MaxEntries int64

	// Shared is for a directory that other hosts or users reach. Path is then
	// not made private, records are synced before they are published, and use
	// is marked and locks are polled less often.
	Shared bool

	// LockWait is the longest wait for a holder that shows no sign of life.
	// Zero means 30 seconds.
	LockWait time.Duration

	// Logger is told whom Lock waits for. Nil discards.
	Logger *slog.Logger

	_ [0]func() // leaves room for fields that cannot be compared
}

// A Dir is a Store and a Locker in a directory, with one file for each record.
//
// Its limits hold whenever no Put is under way: the Put that crosses one evicts
// the least recently used tenth. Get never evicts and never waits for a writer.
// Wrap a Dir in a Tier to survive a file system that fails or hangs.
type Dir struct {
	cfg      DirConfig
	sys      *rawfs.Calls
	watchdog *watchdog
	locks    lockfile.Locker
	notes    *Tier

	records  string // holds the shards and their ledger
	sharded  bool
	sweptAt  atomic.Int64  // when work was last swept, in Unix seconds
	touchAge time.Duration // a read updates a file's time only if that is at least this old
}

// Below DirConfig.Path:
//
//	entries/X/KEY.kc       a record; X is the key's first digit
//	entries/X/KEY.kc.NAME  a file of KeepFile
//	entries/kernelc.usage  the ledger: a running total of sizes
//	notes/                 the same for Notes, without shards
//	work/*.kctmp           files being written
//	work/*.kclock          locks
//	kernelc.counts         the counters
//
// Sixteen shards keep a million entries within what directories do well, and
// cost a small cache few inodes. Files named otherwise are never removed.
const (
	shardNames   = "0123456789abcdef"
	recordSuffix = ".kc"
	tempSuffix   = ".kctmp"
	lockSuffix   = ".kclock"
)

const defaultLockWait = 30 * time.Second

// NewDir returns the store that cfg describes. It touches no file, and a Dir
// holds nothing open between calls.
func NewDir(cfg DirConfig) *Dir {
	if abs, err := filepath.Abs(cfg.Path); err == nil {
		cfg.Path = abs
	}
	cfg.LockWait = cmp.Or(max(cfg.LockWait, 0), defaultLockWait)
	cfg.Logger = orDiscard(cfg.Logger)
	sys, dog := rawfs.Real(), &watchdog{timeout: dirTimeout}

	build := func(cfg DirConfig, name string, sharded bool) *Dir {
		d := &Dir{
			cfg: cfg, sys: sys, watchdog: dog,
			records: filepath.Join(cfg.Path, name), sharded: sharded, touchAge: 100 * time.Millisecond,
		}
		d.locks = lockfile.Locker{
			Sys: sys, Mkdir: d.makeWork, Remove: os.RemoveAll,
			Wait: cfg.LockWait, MaxPoll: 50 * time.Millisecond, WarnAfter: stall.Ordinary, Logger: cfg.Logger,
		}
		if cfg.Shared {
			d.locks.MaxPoll, d.touchAge = 500*time.Millisecond, 10*time.Minute
		}
		return d
	}
	d := build(cfg, "entries", true)
	cfg.MaxEntries, cfg.MaxSize = notesLimit(cfg.MaxEntries, 16, 1024), notesLimit(cfg.MaxSize, 1<<20, 64<<20)
	d.notes = NewTier("notes", build(cfg, "notes", false), nil)
	return d
}

// notesLimit keeps the notes of a small cache in proportion to it.
func notesLimit(limit, least, most int64) int64 {
	if limit <= 0 {
		return most
	}
	return min(max(limit/10, least), most)
}

// Path returns the directory's absolute path.
func (d *Dir) Path() string { return d.cfg.Path }

// Notes returns a side store for what is cheap to work out again. Its records
// do not count as entries. It is limited to a tenth of the Dir's limits, within
// 16 to 1,024 records and 1 to 64 MiB. It neither fails nor hangs, as a Tier,
// and logs nothing.
func (d *Dir) Notes() Store { return d.notes }

func (d *Dir) work() string                { return d.cfg.Path + "/work" }
func (d *Dir) makeWork() error             { return d.mkdir(d.work()) }
func (d *Dir) lockPath(name string) string { return d.work() + "/" + name + lockSuffix }

func (d *Dir) recordPath(key Key) string {
	name := key.String()
	if d.sharded {
		return d.records + "/" + name[:1] + "/" + name + recordSuffix
	}
	return d.records + "/" + name + recordSuffix
}

// Get implements Store.
func (d *Dir) Get(ctx context.Context, key Key) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	data, err := d.read(key, true)
	if err != nil && errors.Is(err, unix.ESTALE) {
		// Another host replaced the file. A second look-up finds the new one.
		return d.read(key, true)
	}
	return data, err
}

// Peek is Get without marking the record as used, for listing and verifying.
func (d *Dir) Peek(ctx context.Context, key Key) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return d.read(key, false)
}

func (d *Dir) read(key Key, use bool) ([]byte, error) {
	path := d.recordPath(key)
	var st unix.Stat_t
	fd, err := d.sys.OpenRegular(path, unix.O_RDONLY, &st)
	switch {
	case err == nil:
	case rawfs.IsAbsent(err):
		return nil, ErrNotFound
	case errors.Is(err, rawfs.ErrNotRegular):
		return nil, rawfs.PathError("read", path, fmt.Errorf("%w: %w", ErrDamaged, err))
	default:
		return nil, err
	}
	defer d.sys.Discard(fd)

	data, err := d.readRecord(fd, key, st.Size)
	if err != nil {
		return nil, rawfs.PathError("read", path, err)
	}
	if use {
		d.markUsed(fd, &st)
	}
	return data, nil
}

func (d *Dir) readRecord(fd int, key Key, size int64) ([]byte, error) {
	if size > 1<<20 { // A damaged file may be larger than memory.
		head, err := d.sys.ReadHead(fd, int64(headerSize))
		if err != nil {
			return nil, err
		}
		if err := checkHeader(head, size); err != nil {
			return nil, err
		}
	}
	record, err := d.sys.ReadHead(fd, size)
	if err != nil {
		return nil, err
	}
	return Unseal(key, record)
}

func (d *Dir) markUsed(fd int, st *unix.Stat_t) {
	if time.Since(time.Unix(st.Mtim.Unix())).Abs() >= d.touchAge {
		rawfs.Touch(fd)
	}
}

// Put implements Store. It refuses a record that alone exceeds MaxSize.
func (d *Dir) Put(ctx context.Context, key Key, data []byte) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	path := d.recordPath(key)
	var st unix.Stat_t
	head, err := d.sys.ReadFile(path, preambleSize, &st)
	if err == nil && errors.Is(checkPreamble(head, recordMagic, recordVersion), ErrNewerFormat) {
		return nil
	}
	return d.add(ctx, path, bytes.NewReader(Seal(key, data)))
}

// A content is what a file is to hold.
type content interface {
	io.Reader
	Size() int64
}

// add publishes a file that counts against the limits, and enforces them.
func (d *Dir) add(ctx context.Context, path string, content content) error {
	size := content.Size()
	if d.exceeds(Usage{Entries: 1, Size: size}) {
		return errs.OfKind(ErrTooLarge, fmt.Errorf("%d bytes do not fit in %s, which is limited to %d: raise the limit", size, d.cfg.Path, d.cfg.MaxSize))
	}
	// Sweeping comes first: abandoned files may be what fills the disk.
	if now := time.Now().Unix(); now-d.sweptAt.Load() >= 60 {
		d.sweptAt.Store(now)
		d.sweep(ctx)
	}
	if err := d.publish(ctx, path, content); err != nil {
		return err
	}
	return d.enforceLimits(ctx, path, size)
}

// Delete removes the record under key, if there is one.
func (d *Dir) Delete(ctx context.Context, key Key) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return remove(d.recordPath(key))
}

// Lock implements Locker.
func (d *Dir) Lock(ctx context.Context, key Key) (unlock func(), err error) {
	return d.locks.Acquire(ctx, d.lockPath(key.String()))
}

// remove removes whatever has taken one of our names.
func remove(path string) error {
	if err := os.RemoveAll(path); !rawfs.IsAbsent(err) {
		return err
	}
	return nil
}
