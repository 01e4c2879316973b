// Package atomicfile writes the files that users name: outputs, bundles and
// recorded manifests.
//
// A reader sees the old content or the new, never a part, however many
// processes write the same path at once. Nothing is synced to disk.
package atomicfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// maxLinks is the kernel's own bound on a chain of symbolic links.
const maxLinks = 40

// WriteBytes replaces the file at path with data.
func WriteBytes(path string, data []byte) error {
	// Replacing a file costs ext4 a write to disk, and a job one for each rank.
	if holds(path, data) && touch(path) == nil {
		return nil
	}
	return Write(path, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

func holds(path string, data []byte) bool {
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() || info.Size() != int64(len(data)) {
		return false
	}
	old, err := os.ReadFile(path)
	return err == nil && bytes.Equal(old, data)
}

// touch makes a file new in the eyes of make, by its file system's clock.
func touch(path string) error { return unix.UtimesNanoAt(unix.AT_FDCWD, path, nil, 0) }

// Write replaces the file at path with what fill writes, unless fill fails.
// It follows symbolic links and keeps an existing file's permissions. What
// cannot be replaced, such as a device, a pipe or /dev/fd/3, is written in place.
func Write(path string, fill func(io.Writer) error) error {
	target, info := follow(path)
	var err error
	if info != nil && !info.Mode().IsRegular() {
		err = writeInPlace(target, fill)
	} else {
		err = replace(target, info, fill)
	}
	if err == nil {
		return nil
	}
	// The name of the temporary file would mean nothing to the user.
	if cause, ok := errors.AsType[*fs.PathError](err); ok && (cause.Path == target || strings.Contains(cause.Path, tempPrefix)) {
		return fmt.Errorf("cannot write %s: %w", path, cause.Err)
	}
	return err
}

// follow resolves a chain of links, even one that ends nowhere yet.
// The status is nil where there is no file.
func follow(path string) (string, fs.FileInfo) {
	for hops := 0; ; hops++ {
		info, err := os.Lstat(path)
		if err != nil {
			return path, nil
		}
		dir, _ := filepath.Split(path)
		if info.Mode()&fs.ModeSymlink == 0 || hops == maxLinks || holdsDescriptors(dir) {
			return path, info
		}
		next, err := os.Readlink(path)
		if err != nil {
			return path, info
		}
		if !filepath.IsAbs(next) {
			next = dir + next
		}
		path = next
	}
}

// holdsDescriptors reports whether the links in dir stand for open files.
func holdsDescriptors(dir string) bool {
	resolved, err := filepath.EvalSymlinks(dir)
	return err == nil && strings.HasPrefix(resolved, "/proc/")
}

func writeInPlace(path string, fill func(io.Writer) error) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	return cmp.Or(fill(f), f.Close())
}

const tempPrefix = ".kernelc-tmp-"

func replace(path string, old fs.FileInfo, fill func(io.Writer) error) error {
	dir, _ := filepath.Split(path)
	temp := dir + tempPrefix + strconv.FormatUint(rand.Uint64(), 36)
	f, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	if old != nil {
		_ = f.Chmod(old.Mode().Perm()) // Some file systems have no modes.
	}
	if err = cmp.Or(fill(f), f.Close()); err == nil {
		if err = unix.Rename(temp, path); err == nil {
			return nil
		}
		err = &fs.PathError{Op: "rename", Path: path, Err: err}
	}
	os.Remove(temp)
	return err
}
