package cache

import (
	"bytes"
	"context"
	"crypto/sha256"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// KeepFile stores text as a plain file, for tools such as debuggers, and
// returns its path. The path depends only on the store, text and the last
// element of name, in which it ends. The file counts against the limits and is
// evicted like a record; keeping it again restores it or marks it as used.
//
// The wait for a hung file system is bounded, as in a Tier. The path is
// returned even with an error.
func (d *Dir) KeepFile(name string, text []byte) (path string, err error) {
	path = d.KeptPath(name, text)
	text = bytes.Clone(text) // The call may outlive ours.
	return path, d.watchdog.run(context.Background(), func(ctx context.Context) error {
		if d.hasText(path, text) {
			return nil
		}
		return d.add(ctx, path, bytes.NewReader(text))
	})
}

// KeptPath returns the path that KeepFile would, and touches no file.
func (d *Dir) KeptPath(name string, text []byte) string {
	return d.recordPath(sha256.Sum256(text)) + "." + plainName(name)
}

// hasText reports whether the file at path has text, and if so marks it as used.
func (d *Dir) hasText(path string, text []byte) bool {
	var st unix.Stat_t
	fd, err := d.sys.OpenRegular(path, unix.O_RDONLY, &st)
	if err != nil {
		return false
	}
	defer d.sys.Discard(fd)
	if have, err := d.sys.ReadHead(fd, min(st.Size, int64(len(text))+1)); err != nil || !bytes.Equal(have, text) {
		return false
	}
	d.markUsed(fd, &st)
	return true
}

// plainName makes name short, and safe in any file system, shell and #line directive.
func plainName(name string) string {
	name = strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '.' || r == '-' {
			return r
		}
		return '_'
	}, filepath.Base(name))
	return name[max(0, len(name)-100):]
}
