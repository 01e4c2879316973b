package inputs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/internal/base/paths"
	"github.com/kernelc/kernelc/internal/base/turns"
)

// A snapshot is one look at the file system. It asks about each path once, so that its
// answers agree with each other, and it records which paths they depend on.
type snapshot struct {
	tracker *Tracker
	taken   time.Time

	stamps map[string]Stamp // of what each path leads to
	links  map[string]Stamp // of the symbolic links themselves
	files  map[string]File  // those that were read
	// listings answer for absent names in some directories, and denied has those names.
	listings map[string]listing
	denied   map[string]bool
	// err is the first fault that may be transient, such as a stale NFS handle. After one,
	// none of the snapshot's answers can be trusted.
	err error

	// The answers stay right while the watched paths keep their stamps, and while the
	// missing children of each directory stay absent.
	watched map[string]struct{}
	missing map[string][]string
}

func (t *Tracker) newSnapshot() *snapshot {
	return &snapshot{
		tracker: t, taken: t.now(),
		stamps: map[string]Stamp{}, links: map[string]Stamp{}, files: map[string]File{},
		listings: map[string]listing{}, denied: map[string]bool{},
		watched: map[string]struct{}{}, missing: map[string][]string{},
	}
}

// fork returns a snapshot that gives the same answers, and records afresh which paths
// they depend on.
func (snap *snapshot) fork() *snapshot {
	w := *snap
	w.watched, w.missing = map[string]struct{}{}, map[string][]string{}
	return &w
}

// clone returns a snapshot that gives the same answers, and goes its own way from here.
func (snap *snapshot) clone() *snapshot {
	c := snap.fork()
	c.stamps, c.links, c.files = maps.Clone(c.stamps), maps.Clone(c.links), maps.Clone(c.files)
	c.listings, c.denied = maps.Clone(c.listings), maps.Clone(c.denied)
	return c
}

func (snap *snapshot) stat(path string) Stamp {
	if s, ok := snap.stamps[path]; ok {
		return s
	}
	return snap.add(path, linkStampOf(path))
}

// statAll fills a new snapshot, faster than stat would. It sorts paths.
func (snap *snapshot) statAll(paths []string) {
	slices.Sort(paths)
	snap.stamps = make(map[string]Stamp, 2*len(paths)) // with room for their directories, and for places tried in vain
	for i, s := range stampAll(paths, unix.AT_SYMLINK_NOFOLLOW) {
		snap.add(paths[i], s)
	}
}

// readAhead fills a new snapshot with the status of some files, and the Tracker's memory with their content.
func (snap *snapshot) readAhead(ctx context.Context, dir string, names []string) {
	files := make([]string, len(names))
	for i, name := range names {
		files[i] = paths.Join(dir, name)
	}
	snap.statAll(files)
	snap.files = make(map[string]File, len(files))
	snap.preload(ctx, files, max(1, runtime.GOMAXPROCS(0)/2), true) // the compiler may be running too
}

// preload fills the Tracker's memory with files whose status the snapshot has, on up to so many cores.
func (snap *snapshot) preload(ctx context.Context, files []string, cores int, parse bool) {
	t := snap.tracker
	turns.Spread(len(files), min(cores, maxStampWorkers, 1+len(files)/stampsPerWorker), func(i int) {
		if path, stamp := files[i], snap.stamps[files[i]]; ctx.Err() == nil && stamp.regular() && stamp.stable(snap.taken) {
			// The compiles of a batch have the same files. Whoever needs one meets any error again.
			_, _, _ = t.reading.Do(path, func() (any, error) { return t.file(path, stamp, parse) })
		}
	})
}

// add notes the status of a path itself, and returns that of what it leads to.
func (snap *snapshot) add(path string, s Stamp) Stamp {
	if s.link() {
		snap.links[path] = s
		s = StampOf(path)
	}
	if s.Errno != 0 && s.Errno != unix.EACCES && s.Errno != unix.ELOOP && s.Errno != unix.ENAMETOOLONG {
		snap.fail(fmt.Errorf("%s: %w", path, s.Errno))
	}
	snap.stamps[path] = s
	return s
}

func (snap *snapshot) fail(err error) {
	if snap.err == nil {
		snap.err = err
	}
}

// find returns the status of name under dir. It descends a step at a time,
// since one absent directory answers for all the names below it.
func (snap *snapshot) find(dir, name string) Stamp {
	path, s := dir, snap.stat(dir)
	for step := range strings.SplitSeq(name, "/") {
		if step == "" {
			continue
		}
		if !s.dir() {
			snap.watched[path] = struct{}{}
			return Stamp{Errno: s.Errno}
		}
		if snap.listings[path].lacks(step) {
			snap.watched[path], snap.denied[strings.ToLower(step)] = struct{}{}, true
			return Stamp{}
		}
		parent := path
		path = paths.Join(path, step)
		if s = snap.stat(path); s.absent() {
			if _, dangling := snap.links[path]; !dangling {
				snap.miss(parent, path)
				return s
			}
		}
	}
	snap.watched[path] = struct{}{}
	return s
}

// miss notes that a directory lacks a child, and lists a directory that often does.
func (snap *snapshot) miss(dir, child string) {
	if known := snap.missing[dir]; slices.Contains(known[:min(len(known), maxWatchedChildren+1)], child) {
		return
	}
	snap.missing[dir] = append(snap.missing[dir], child)
	if _, tried := snap.listings[dir]; !tried && worthListing(snap.stamps[dir], len(snap.missing[dir])) {
		snap.listings[dir] = list(dir)
	}
}

// read returns the content of a file that find has seen. A file that the user
// may not read has the zero File: the compiler cannot read it either.
func (snap *snapshot) read(path string, parse bool) File {
	if f, ok := snap.files[path]; ok && (f.unit != nil || !parse) {
		return f
	}
	stamp := snap.stat(path)
	f, err := snap.tracker.file(path, stamp, parse)
	switch {
	case errors.Is(err, fs.ErrPermission):
	case err != nil:
		snap.fail(err)
	case f.Stamp != stamp:
		snap.fail(fmt.Errorf("%s: %w", path, ErrEdited))
	}
	snap.files[path] = f
	return f
}

// split returns a path's directory, "" if it names none, and its last element.
func split(path string) (dir, base string) {
	switch i := strings.LastIndexByte(path, '/'); i {
	case -1:
		return "", path
	case 0:
		return "/", path[1:]
	default:
		return path[:i], path[i+1:]
	}
}
