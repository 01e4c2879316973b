package cache

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/internal/base/rawfs"
	"github.com/kernelc/kernelc/internal/base/stall"
)

func (d *Dir) limited() bool { return d.cfg.MaxSize > 0 || d.cfg.MaxEntries > 0 }

func (d *Dir) exceeds(u Usage) bool {
	return u.exceeds(Usage{Entries: d.cfg.MaxEntries, Size: d.cfg.MaxSize})
}

// exceeds takes a zero in limit to mean no limit.
func (u Usage) exceeds(limit Usage) bool {
	return limit.Entries > 0 && u.Entries > limit.Entries || limit.Size > 0 && u.Size > limit.Size
}

// enforceLimits adds the file just published at path to the ledger, and evicts if that is due.
func (d *Dir) enforceLimits(ctx context.Context, path string, size int64) error {
	inLedger := d.addToLedger(size)
	if !d.limited() || inLedger && !d.trimDue() {
		return nil
	}
	// One scan serves all who cross the limit together. If its process is slow
	// or frozen we scan too, which is safe.
	waitCtx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	quiet := d.locks
	quiet.Logger = orDiscard(nil)
	if unlock, err := quiet.Acquire(waitCtx, d.lockPath(filepath.Base(d.records))); err == nil {
		defer unlock()
	}
	if inLedger && !d.trimDue() {
		return nil
	}
	_, err := d.trim(ctx, path)
	return err
}

// trim evicts scratch files and then the least recently used, down to nine tenths of the limits,
// so that the next scan is many puts away. It spares the file at keep, and
// starts the ledger afresh.
func (d *Dir) trim(ctx context.Context, keep string) (removed Usage, err error) {
	// The new ledger goes in before the scan, so a Put meanwhile is counted by
	// one or both. On a full disk there is none, and evicting matters all the more.
	ledger, ledgerErr := d.newLedger()
	if ledgerErr == nil {
		defer d.sys.Discard(ledger)
	}
	files, err := d.scan(ctx)
	if err != nil {
		return Usage{}, err
	}
	found := total(files)
	target := Usage{Entries: d.cfg.MaxEntries - d.cfg.MaxEntries/10, Size: d.cfg.MaxSize - d.cfg.MaxSize/10}
	// The ledger overstates by every replaced record. In a store that is all but
	// full each such Put would scan, so it makes room as if the store were over.
	nearlyFull := keep != "" && d.exceeds(found.plus(Usage{found.Entries / 50, found.Size / 50}))
	if d.exceeds(found) || nearlyFull {
		slices.SortFunc(files, func(a, b file) int { return cmp.Or(cmp.Compare(a.worth(), b.worth()), cmp.Compare(a.used, b.used)) })
		files = slices.DeleteFunc(files, func(f file) bool { return f.path() == keep })
		removed, err = removeFiles(ctx, files, func(removed Usage) bool { return !found.minus(removed).exceeds(target) })
	}
	if ledgerErr == nil {
		d.finishLedger(ledger, found.minus(removed))
	}
	return removed, err
}

// removeFiles removes files in order until enough says so. It passes over those
// that cannot be removed, and reports the first. A reader that has a file open
// still gets all of it.
func removeFiles(ctx context.Context, files []file, enough func(removed Usage) bool) (removed Usage, first error) {
	for _, f := range files {
		if enough(removed) {
			break
		}
		if err := ctx.Err(); err != nil {
			return removed, err
		}
		stall.Progress(ctx)
		if err := remove(f.path()); err != nil {
			first = cmp.Or(first, err)
			continue
		}
		removed = removed.plus(f.usage())
	}
	return removed, first
}

// Prune removes what dead processes left behind and, if the store exceeds a
// limit, the least recently used entries. It returns the amount of the latter.
func (d *Dir) Prune(ctx context.Context) (Usage, error) {
	d.sweep(ctx)
	if err := unix.Access(d.records, unix.F_OK); rawfs.IsAbsent(err) {
		return Usage{}, ctx.Err()
	}
	return d.trim(ctx, "")
}

// Clear removes all records, kept files, notes and counters, and returns the
// amount of the first two. Files of other programs stay, and so do those that
// live processes are writing or holding as locks.
func (d *Dir) Clear(ctx context.Context) (Usage, error) {
	d.sweep(ctx)
	removed, err := d.empty(ctx)
	_, notesErr := d.notes.dir.empty(ctx)
	return removed, errors.Join(err, notesErr, remove(d.countsPath()))
}

// empty leaves the directories, which a concurrent Put may be about to use.
func (d *Dir) empty(ctx context.Context) (Usage, error) {
	files, scanErr := d.scan(ctx)
	removed, err := removeFiles(ctx, files, func(Usage) bool { return false })
	return removed, errors.Join(scanErr, err, remove(d.ledgerPath()))
}
