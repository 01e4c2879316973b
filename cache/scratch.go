package cache

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/internal/base/rawfs"
)

// scratchSuffix makes a scratch file look like a kept one, which is how earlier
// releases count and evict it. No kept file's name has a "+".
const scratchSuffix = ".+scratch"

// PutScratch stores a large file that only saves time on this machine, such as a
// precompiled header. It counts against the limits, and is evicted before any
// record. The error wraps ErrTooLarge if it would fill more than a quarter of the
// store, and errors.ErrUnsupported on a network file system.
//
// Scratch files have no checksum, and are not listed or bundled. The wait for a
// hung file system is bounded, as in a Tier.
func (d *Dir) PutScratch(ctx context.Context, key Key, content *io.SectionReader) error {
	if d.exceeds(Usage{Size: 4 * content.Size()}) {
		return fmt.Errorf("%w: %d bytes are more than a quarter of the limit of %s", ErrTooLarge, content.Size(), d.cfg.Path)
	}
	return d.watchdog.run(ctx, func(ctx context.Context) error {
		if err := d.requireLocal(); err != nil {
			return err
		}
		return d.add(ctx, d.recordPath(key)+scratchSuffix, content)
	})
}

// OpenScratch opens a file that this user stored with PutScratch, and marks it as
// used. It stays readable if it is evicted, and the caller may remove it by its Name.
func (d *Dir) OpenScratch(ctx context.Context, key Key) (*os.File, error) {
	return watch(ctx, d.watchdog, func(context.Context) (*os.File, error) {
		if err := d.requireLocal(); err != nil {
			return nil, err
		}
		var st unix.Stat_t
		path := d.recordPath(key) + scratchSuffix
		fd, err := d.sys.OpenRegular(path, unix.O_RDONLY, &st)
		if err != nil {
			return nil, rawfs.PathError("open", path, err)
		}
		if int(st.Uid) != os.Geteuid() {
			d.sys.Discard(fd)
			return nil, rawfs.PathError("open", path, unix.EACCES)
		}
		d.markUsed(fd, &st)
		return os.NewFile(uintptr(fd), path), nil
	}, func(late *os.File) { _ = late.Close() })
}

func (d *Dir) requireLocal() error {
	fs, _, err := fileSystemAt(d.sys, d.cfg.Path)
	if err == nil && fs.kind == network {
		return fmt.Errorf("%s is on %s: %w", d.cfg.Path, fs.name, errors.ErrUnsupported)
	}
	return err
}

// worth orders files for eviction, the least first.
func (f file) worth() int {
	if strings.HasSuffix(f.name, scratchSuffix) {
		return 0
	}
	return 1
}
