package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/internal/base/lockfile"
	"github.com/kernelc/kernelc/internal/base/rawfs"
	"github.com/kernelc/kernelc/internal/base/stall"
)

// publish makes content appear at path all at once, or leaves no trace.
func (d *Dir) publish(ctx context.Context, path string, content content) error {
	fd, temp, err := d.createTemp()
	if err != nil {
		return err
	}
	// Quotas and network file systems report a failed write as late as close.
	err = d.writeTemp(ctx, fd, content)
	err = cmp.Or(err, d.sys.Close(fd))
	if err == nil {
		err = d.moveInto(temp, path)
	}
	if err != nil {
		_ = unix.Unlink(temp)
	}
	return rawfs.PathError("write", path, err)
}

// writeTemp does not sync on a node: after a crash the checksum turns a torn file
// into a miss. Other hosts, though, must not see the name before the data.
func (d *Dir) writeTemp(ctx context.Context, fd int, content content) error {
	buffer := make([]byte, min(content.Size(), 1<<20))
	for left := content.Size(); left > 0; left -= int64(len(buffer)) {
		chunk := buffer[:min(left, int64(len(buffer)))]
		if _, err := io.ReadFull(content, chunk); err != nil {
			return err
		}
		if err := d.sys.WriteAll(fd, chunk); err != nil {
			return err
		}
		stall.Progress(ctx)
	}
	if !d.cfg.Shared {
		return nil
	}
	if err := d.sys.Fsync(fd); !errors.Is(err, unix.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

// createTemp names the file for its process, so that sweep can tell when it is abandoned.
func (d *Dir) createTemp() (fd int, path string, err error) {
	path = fmt.Sprintf("%s/%s-%016x%s", d.work(), lockfile.Self(), rand.Uint64(), tempSuffix)
	const flags = unix.O_RDWR | unix.O_CREAT | unix.O_EXCL | unix.O_APPEND
	fd, err = d.sys.OpenFile(path, flags)
	if rawfs.IsAbsent(err) {
		if err = d.makeWork(); err == nil {
			fd, err = d.sys.OpenFile(path, flags)
		}
	}
	return fd, path, err
}

// moveInto renames temp to path, making path's directory and removing what is in the way if need be.
func (d *Dir) moveInto(temp, path string) error {
	err := d.sys.Rename(temp, path)
	parent := filepath.Dir(path)
	switch {
	case errors.Is(err, unix.EEXIST):
		return remove(temp) // A file system that will not replace: another writer won the race.
	case errors.Is(err, unix.EISDIR):
		err = remove(path)
	case rawfs.IsAbsent(err):
		if errors.Is(err, unix.ENOTDIR) && filepath.Dir(parent) == d.records {
			_ = unix.Unlink(parent) // A file has taken the shard's place.
		}
		err = d.mkdir(parent)
	default:
		return err
	}
	if err != nil {
		return err
	}
	return d.sys.Rename(temp, path)
}

// mkdir makes dir, which lies in the store. Privacy rests on the top directory
// alone and all below it follows the umask, so a store that was given to a
// group, or made in a group's setgid directory, works for all its members.
func (d *Dir) mkdir(dir string) error {
	parent := filepath.Dir(d.cfg.Path)
	if err := os.MkdirAll(parent, 0o777); err != nil {
		return err
	}
	mode := fs.FileMode(0o700)
	if info, err := os.Stat(parent); d.cfg.Shared || err == nil && info.Mode()&fs.ModeSetgid != 0 {
		mode = 0o777
	}
	if err := os.MkdirAll(d.cfg.Path, mode); err != nil {
		return err
	}
	return os.MkdirAll(dir, 0o777)
}

// abandonedAge is when a file of a process on another host counts as
// abandoned. It is far above any write and any likely skew between clocks.
const abandonedAge = time.Hour

// sweep removes the temporary files and locks of processes that are gone.
// Removing too much would only fail a Put or repeat a compile.
func (d *Dir) sweep(ctx context.Context) {
	files, _ := os.ReadDir(d.work())
	for _, file := range files {
		stall.Progress(ctx)
		path := d.work() + "/" + file.Name()
		switch {
		case strings.HasSuffix(path, tempSuffix):
			info, err := file.Info()
			if err == nil && (lockfile.ParseProcess(file.Name()).Dead() || time.Since(info.ModTime()) > abandonedAge) {
				_ = remove(path)
			}
		case strings.HasSuffix(path, lockSuffix):
			d.locks.Sweep(path, abandonedAge)
		}
	}
}
