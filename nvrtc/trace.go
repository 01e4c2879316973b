package nvrtc

import (
	"io"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/internal/base/rawfs"
	"github.com/kernelc/kernelc/internal/base/turns"
	"github.com/kernelc/kernelc/internal/base/wire"
)

// A trace is what a compile saw of the disk.
type trace struct {
	// read lists the files that were opened, as the compiler spelled them.
	read  []string
	bytes int
	// files holds, by absolute path, each file that was read or looked for.
	files map[string]sighting
}

// The zero sighting is that of an absent file.
type sighting struct {
	present, opened bool
	modified        unix.Timespec // NVRTC itself refuses a precompiled header after a touch
	inode           uint64        // by which #pragma once knows a file
	content         uint64
}

// look notes the first state in which a file was found.
func (t *trace) look(path string, status *unix.Stat_t, err error) {
	if _, seen := t.files[path]; seen {
		return
	}
	if t.files == nil {
		t.files = make(map[string]sighting)
	}
	t.files[path] = sight(status, err)
}

func sight(status *unix.Stat_t, err error) sighting {
	if err != nil || status.Mode&unix.S_IFMT != unix.S_IFREG {
		return sighting{}
	}
	return sighting{present: true, modified: status.Mtim, inode: status.Ino}
}

// opened notes the text of a file that look has been told of.
func (t *trace) opened(name, path string, text []byte) {
	s := t.files[path]
	s.opened, s.content = true, xxhash.Sum64(text)
	t.files[path] = s
	t.read = append(t.read, name)
	t.bytes += len(text)
}

// include adds what an earlier part of the same compile saw.
func (t *trace) include(earlier trace) {
	t.read = union(earlier.read, t.read)
	if t.files == nil {
		t.files = make(map[string]sighting)
	}
	maps.Copy(t.files, earlier.files)
}

// tried returns the paths of all files that were read or looked for. It is never nil.
func (t *trace) tried() []string {
	return append([]string{}, slices.Sorted(maps.Keys(t.files))...)
}

func (t *trace) code(c *wire.Coder) {
	c.Strings(&t.read)
	c.Int(&t.bytes)
	wire.Map(c, &t.files, func(c *wire.Coder, s *sighting) {
		c.Bool(&s.present)
		c.Bool(&s.opened)
		wire.Number(c, &s.modified.Sec)
		wire.Number(c, &s.modified.Nsec)
		wire.Number(c, &s.inode)
		wire.Number(c, &s.content)
	})
}

// holds reports whether a compile would see the same now. It reads every file
// again, which takes a hundredth of the time of parsing them.
func (t *trace) holds() bool {
	const readers = 4
	paths := t.tried()
	var changed atomic.Bool
	turns.Spread(readers, readers, func(first int) {
		buffer := make([]byte, 256<<10)
		for i := first; i < len(paths); i += readers {
			var status unix.Stat_t
			then, now := t.files[paths[i]], sight(&status, unix.Stat(paths[i], &status))
			if now.present && then.opened {
				now.content, now.opened = sumOf(paths[i], buffer)
			}
			if now != then {
				changed.Store(true)
				return
			}
		}
	})
	return !changed.Load()
}

// sumOf does without an os.File, which costs more than reading a small header does.
func sumOf(path string, buffer []byte) (sum uint64, ok bool) {
	fd, err := rawfs.OpenToRead(path, unix.O_NONBLOCK)
	if err != nil {
		return 0, false
	}
	defer fd.Close()
	hash := xxhash.New()
	_, err = io.CopyBuffer(hash, fd, buffer)
	return hash.Sum64(), err == nil
}
