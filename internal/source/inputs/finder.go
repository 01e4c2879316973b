package inputs

import (
	"context"
	"encoding/binary"
	"runtime"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/internal/base/paths"
	"github.com/kernelc/kernelc/internal/base/wire"
)

// A finder runs searches along one search path, and numbers the files that they find.
type finder struct {
	snapshot   *snapshot
	searchPath *SearchPath
	found      []string // spelled paths, by number
	// A file is identified by its directory and its name there. Its inode will not do,
	// since a quoted include looks beside it. Nor will its path, which a cycle of includes
	// can spell in endless ways.
	numbers map[dirEntry]int
}

type dirEntry struct {
	dir  inode
	name string
}

type match struct {
	number int
	path   string // as spelled
	stamp  Stamp
	kind   dirKind
	dir    int // index in the search path, or -1
}

func newFinder(snap *snapshot, p *SearchPath) *finder {
	return &finder{snapshot: snap, searchPath: p, numbers: map[dirEntry]int{}}
}

// abs returns the path by which this process reaches a spelled one.
func (f *finder) abs(path string) string { return paths.Join(f.searchPath.workDir, path) }

// search returns the files that s could lead to, and whether the preprocessor
// is sure to look no further.
func (f *finder) search(s search) (matches []match, final bool) {
	try := func(dir string, k dirKind, index int) bool {
		stamp := f.snapshot.find(f.abs(dir), s.name)
		if stamp.absent() || stamp.dir() {
			return false
		}
		matches = append(matches, match{path: paths.Join(dir, s.name), stamp: stamp, kind: k, dir: index})
		return stamp.regular() && k <= dirInclude && s.flags&flagAll == 0
	}
	if strings.HasPrefix(s.name, "/") {
		try("/", dirOfIncluder, -1)
		return matches, true
	}
	if dir, ok := f.startDir(s.start); ok && try(dir, dirOfIncluder, -1) {
		return matches, true
	}
	for i, dir := range f.searchPath.dirs {
		if try(dir.path, dir.kind, i) {
			return matches, true
		}
	}
	return matches, false
}

func (f *finder) startDir(s start) (dir string, ok bool) {
	switch {
	case s == fromSource && f.searchPath.source != "":
		dir, _ = split(f.searchPath.source)
		return dir, true
	case s == fromWorkDir && f.searchPath.workDir != "":
		return "", true
	case s >= fromFile && int(s-fromFile) < len(f.found):
		dir, _ = split(f.found[s-fromFile])
		return dir, true
	}
	return "", false
}

// number gives each match the number of its file.
func (f *finder) number(matches []match) {
	for i, m := range matches {
		dir, name := split(f.abs(m.path))
		entry := dirEntry{f.snapshot.stat(dir).inode(), name}
		n, ok := f.numbers[entry]
		if !ok {
			n = len(f.found)
			f.numbers[entry] = n
			f.found = append(f.found, m.path)
		} else if first, _ := split(f.abs(f.found[n])); first != dir {
			f.snapshot.watched[first], f.snapshot.watched[dir] = struct{}{}, struct{}{}
		}
		matches[i].number = n
	}
}

// A result is what the searches of a recipe found.
type result struct {
	sum     wire.Digest
	matches [][]match // by search
	// fingerprints has fingerprintSize bytes for each search, by which a later run tells
	// which of them changed. Zero stands for no match.
	fingerprints []byte
	appeared     []string // paths at which one of absentRoots now exists
}

const fingerprintSize = 4

func (s *steps) run(snap *snapshot, p *SearchPath) *result {
	f := newFinder(snap, p)
	out := &result{matches: make([][]match, len(s.searches)), fingerprints: make([]byte, fingerprintSize*len(s.searches))}
	var unread []string
	for i, step := range s.searches {
		out.matches[i], _ = f.search(step)
		known := len(f.found)
		f.number(out.matches[i])
		if step.flags&flagContent != 0 && len(s.searches) >= 2*stampsPerWorker && len(snap.files) == 0 {
			for _, path := range f.found[known:] {
				unread = append(unread, f.abs(path))
			}
		}
	}
	snap.preload(context.Background(), unread, runtime.GOMAXPROCS(0), false)

	w := wire.Labelled("found")
	for i, matches := range out.matches {
		if len(matches) == 0 {
			continue
		}
		digest := f.digest(s.searches[i], matches)
		binary.BigEndian.PutUint32(out.fingerprints[fingerprintSize*i:], binary.BigEndian.Uint32(digest[:])|1)
		w.Int(i + 1)
		w.Digest(digest)
		wire.List(&w, matches, func(m match) {
			w.Int(m.number)
			if s.embedded&EmbeddedPaths != 0 {
				w.String(m.path)
			}
		})
	}
	w.Int(0)
	for _, dir := range p.dirs {
		for _, name := range s.absentRoots {
			if !snap.find(f.abs(dir.path), name).absent() {
				out.appeared = append(out.appeared, paths.Join(dir.path, name))
			}
		}
	}
	w.Strings(out.appeared)
	s.putOrder(&w, out.matches)
	s.putCopies(&w, f, out.matches)
	if s.embedded&(EmbeddedPaths|ExceptSource) == EmbeddedPaths {
		w.String(p.source)
	}
	if s.embedded&EmbeddedWorkDir != 0 {
		w.String(p.workDir)
	}
	out.sum = w.Sum()
	return out
}

// digest stands for what one search found.
func (f *finder) digest(s search, matches []match) wire.Digest {
	var w wire.Writer
	wire.List(&w, matches, func(m match) {
		w.Bool(m.stamp.regular())
		w.Bool(m.kind == dirOfIncluder)
		w.Bool(m.kind >= dirSystem) // warnings are off in system headers
		if s.flags&flagShadows != 0 || len(matches) > 1 {
			w.Int(int(m.kind))
		}
		if s.flags&flagContent != 0 && m.stamp.regular() {
			w.Digest(f.snapshot.read(f.abs(m.path), false).Sum)
		}
	})
	return w.Sum()
}

// putOrder writes the order of the directories that had matches, where it can
// matter: #include_next goes on from the directory of the file that says it.
func (s *steps) putOrder(w *wire.Writer, matches [][]match) {
	var used []int
	matters := false
	for i, list := range matches {
		for _, m := range list {
			used = append(used, m.dir)
			matters = matters || s.searches[i].flags&flagAll != 0
		}
	}
	if !matters {
		used = nil
	}
	ranks := slices.Compact(slices.Sorted(slices.Values(used)))
	wire.List(w, used, func(dir int) { w.Int(slices.Index(ranks, dir)) })
}

// putCopies writes which files #pragma once takes for the same. NVRTC goes by the
// inode, and gcc by content, size and time.
func (s *steps) putCopies(w *wire.Writer, f *finder, matches [][]match) {
	byContent := map[wire.Digest][]match{}
	for i, list := range matches {
		for _, m := range list {
			if s.searches[i].flags&flagOnce == 0 || !m.stamp.regular() {
				continue
			}
			content := f.snapshot.read(f.abs(m.path), false).Sum
			copies := byContent[content]
			if slices.ContainsFunc(copies, func(other match) bool { return other.number == m.number }) {
				continue
			}
			for _, other := range copies {
				w.Bool(other.stamp.inode() == m.stamp.inode())
				w.Bool(sizeAndTime(other.stamp) == sizeAndTime(m.stamp))
			}
			byContent[content] = append(copies, m)
		}
	}
}
