package inputs

import (
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/internal/base/paths"
)

// A listing holds the names in a directory. Every header is looked for in each
// directory before its own, so without listings the system calls would number
// headers times directories. The names are in lower case, since some file systems
// ignore case. A nil listing says nothing.
type listing map[string]bool

// worthListing reports whether so many names were looked for in vain in a
// directory that reading it costs less than going on.
func worthListing(dir Stamp, misses int) bool {
	const fewest, bytesPerCall = 32, 512
	return int64(misses) == fewest+dir.Size/bytesPerCall
}

func list(dir string) listing {
	f, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil // it may still be searchable
	}
	defer f.Close()
	names, err := f.Readdirnames(0)
	if err != nil {
		return nil
	}
	l := listing{".": true, "..": true}
	for _, name := range names {
		l[strings.ToLower(name)] = true
	}
	return l
}

// lacks reports whether the directory surely has no such entry. Only the file
// system knows which spellings of a name beyond ASCII it takes for the same.
func (l listing) lacks(name string) bool {
	return l != nil && !l[strings.ToLower(name)] && !strings.ContainsFunc(name, func(c rune) bool { return c >= utf8.RuneSelf })
}

// appeared returns a path that now exists though a listing denied it, or "".
func (snap *snapshot) appeared(now *snapshot) string {
	for dir, was := range snap.listings {
		if stamp := snap.stamps[dir]; was == nil || stamp.stable(snap.taken) && stamp == now.stat(dir) {
			continue
		}
		for name := range list(dir) {
			if !was[name] && snap.denied[name] {
				return paths.Join(dir, name)
			}
		}
	}
	return ""
}
