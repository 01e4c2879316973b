package disk

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Badger writes through sparse, mapped files, where a full disk is not an error
// but a SIGBUS that ends the process. So nothing here makes it write without
// having checked the space first: not a Put, not the collector, and not opening
// or closing, which flush and merge the tree.
//
// A check does not keep the space. A record's own bytes are therefore allocated
// first, but that cannot be done for the files that Badger makes by itself: new
// logs, tables and statistics. On tmpfs even reading a hole needs space. Without
// inodes Badger fails an assertion, and after a failed flush it tries for ever.
// The checks make all this rare, and only a worker process makes it harmless.

func diskFull(dir string) error {
	return fmt.Errorf("cannot write to %s; free some space, or lower the size limit: %w", dir, syscall.ENOSPC)
}

// saysFull reports whether a message blames a full disk. Badger passes on only the words of an error.
func saysFull(message string) bool {
	return strings.Contains(message, syscall.ENOSPC.Error()) || strings.Contains(message, syscall.EDQUOT.Error())
}

// requireSpace fails with ENOSPC unless the disk of dir has so many bytes free.
func requireSpace(dir string, needed int64) error {
	var disk syscall.Statfs_t
	if err := syscall.Statfs(dir, &disk); err != nil {
		return fmt.Errorf("cannot write to %s: %w", dir, err)
	}
	if disk.Blocks > 0 && disk.Bavail < uint64(needed/disk.Bsize) {
		return fmt.Errorf("%s has under %d MiB free; free some, or lower the size limit: %w", dir, needed>>20+1, syscall.ENOSPC)
	}
	return nil
}

// requireTreeSpace is requireSpace for writing the whole tree anew, and extra bytes.
func requireTreeSpace(dir string, extra int64) error {
	files, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	needed := extra + 1<<20 // for the first pages of new files
	for _, file := range files {
		var stat syscall.Stat_t
		if ext := filepath.Ext(file.Name()); (ext == ".mem" || ext == ".sst") && syscall.Stat(filepath.Join(dir, file.Name()), &stat) == nil {
			needed += stat.Blocks * 512
		}
	}
	return requireSpace(dir, needed)
}

// A logTail is the end of the newest file of one of Badger's two logs.
type logTail struct {
	ext       string
	name      string
	end       int64 // of what had been written at the last look
	allocated int64 // the end of the last allocation
}

// reserveFor makes sure of the space for a record, with s.write held.
func (s *Store) reserveFor(size int64) error {
	// The rest is for flushing the tree and for rewriting one file of the value log.
	if err := requireSpace(s.dir, size+2*memTableSize+logFileSize(s.maxSize)); err != nil {
		return err
	}
	// Another program could fill the disk between that check and the write.
	dir, err := os.Open(s.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	if err != nil {
		return err
	}
	// The slack is for headers, and for the keys that the record evicts.
	const slack = 128 << 10
	return errors.Join(s.valueLog.allocate(s.dir, names, size+slack), s.keyLog.allocate(s.dir, names, slack))
}

// allocate gives the log's next bytes their blocks on the disk. Its only error is
// a full disk: on a file system that cannot do this, the check alone must do.
func (t *logTail) allocate(dir string, names []string, size int64) error {
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return filepath.Ext(name) != t.ext })
	if len(names) == 0 {
		return nil
	}
	// The names are numbers with leading zeros, which may outgrow them.
	newest := slices.MaxFunc(names, func(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) })
	if newest != t.name {
		*t = logTail{ext: t.ext, name: newest}
	}
	fd, err := unix.Open(filepath.Join(dir, newest), unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	// Blocks that were allocated but never written count as a hole. A file system
	// that knows no holes answers with the file's size, which is sparse and huge.
	var stat unix.Stat_t
	end, err := unix.Seek(fd, t.end, unix.SEEK_HOLE)
	if err != nil || unix.Fstat(fd, &stat) != nil || end >= stat.Size {
		return nil
	}
	// Pages that the kernel has read ahead count as written, so this leaves no gap before them.
	// On tmpfs a page that is allocated twice counts as written too, so none is.
	page := int64(os.Getpagesize())
	if until := (end + size + page - 1) / page * page; until > t.allocated {
		err = unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE, t.allocated, until-t.allocated)
		if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
			return diskFull(dir)
		}
		t.allocated = until
	}
	t.end = end
	return nil
}
