package inputs

import (
	"errors"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/internal/base/turns"
	"github.com/kernelc/kernelc/internal/base/wire"
)

const (
	// racyWindow is how old a change must be before status is trusted. It covers
	// file systems with timestamps of a second, and a server's clock that lags.
	racyWindow = 2 * time.Second
	// fineTick bounds the step of the kernel's clock for timestamps.
	fineTick = 10 * time.Millisecond
	// Each goroutine of stampAll takes this many paths at least.
	stampsPerWorker = 32
	maxStampWorkers = 8
)

// A Stamp is the status of a path. The zero Stamp is that of an absent one.
type Stamp struct {
	Dev, Ino           uint64
	Mode               uint32
	Size, Mtime, Ctime int64
	// Errno is set if the status could not be had.
	Errno syscall.Errno
}

// StampOf returns the status of what path leads to.
func StampOf(path string) Stamp { return stampAt(unix.AT_FDCWD, path, 0) }

// stampEach is stampAt for each of paths, and faster if they are sorted. Most of
// the cost of a status is the walk to it, so it walks once to a directory that
// holds a run of them.
func stampEach(paths []string, stamps []Stamp, flags int) {
	const worthOpening = 4
	for i := 0; i < len(paths); {
		dir := paths[i][:strings.LastIndexByte(paths[i], '/')+1]
		end := i + 1
		for end < len(paths) && isChild(dir, paths[end]) {
			end++
		}
		fd, skip := unix.AT_FDCWD, 0
		if end-i >= worthOpening && isChild(dir, paths[i]) {
			if opened, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err == nil {
				fd, skip = opened, len(dir)
			}
		}
		for ; i < end; i++ {
			stamps[i] = stampAt(fd, paths[i][skip:], flags)
		}
		if skip > 0 {
			unix.Close(fd)
		}
	}
}

// stampAll shares a long list among goroutines, since on a network file system each status is a round trip.
func stampAll(paths []string, flags int) []Stamp {
	stamps := make([]Stamp, len(paths))
	if len(paths) < 2*stampsPerWorker {
		stampEach(paths, stamps, flags)
		return stamps
	}
	workers := min(len(paths)/stampsPerWorker, maxStampWorkers)
	turns.Spread(workers, workers, func(worker int) {
		from, to := worker*len(paths)/workers, (worker+1)*len(paths)/workers
		stampEach(paths[from:to], stamps[from:to], flags)
	})
	return stamps
}

func isChild(dir, path string) bool {
	name, ok := strings.CutPrefix(path, dir)
	return ok && name != "" && !strings.Contains(name, "/")
}

func linkStampOf(path string) Stamp { return stampAt(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW) }

// stampAt makes a network file system ask its server. The compiler's open(2)
// would too, while stat(2) may answer from attributes that are a minute old.
func stampAt(fd int, path string, flags int) Stamp {
	var x unix.Statx_t
	err := error(unix.EINTR)
	for errors.Is(err, unix.EINTR) {
		err = unix.Statx(fd, path, flags|unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, &x)
	}
	if err == nil {
		return Stamp{
			Dev: unix.Mkdev(x.Dev_major, x.Dev_minor), Ino: x.Ino, Mode: uint32(x.Mode), Size: int64(x.Size),
			Mtime: x.Mtime.Sec*1e9 + int64(x.Mtime.Nsec), Ctime: x.Ctime.Sec*1e9 + int64(x.Ctime.Nsec),
		}
	}
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) { // an old kernel, or a container's filter
		var st unix.Stat_t
		if err = unix.Fstatat(fd, path, &st, flags); err == nil {
			return Stamp{Dev: st.Dev, Ino: st.Ino, Mode: st.Mode, Size: st.Size, Mtime: st.Mtim.Nano(), Ctime: st.Ctim.Nano()}
		}
	}
	errno := unix.EIO
	errors.As(err, &errno)
	if errno == unix.ENOENT || errno == unix.ENOTDIR {
		return Stamp{}
	}
	return Stamp{Errno: errno}
}

func (s Stamp) absent() bool  { return s == Stamp{} }
func (s Stamp) regular() bool { return s.Mode&unix.S_IFMT == unix.S_IFREG }
func (s Stamp) dir() bool     { return s.Mode&unix.S_IFMT == unix.S_IFDIR }
func (s Stamp) link() bool    { return s.Mode&unix.S_IFMT == unix.S_IFLNK }

// An inode identifies a file under any of its names.
type inode struct{ dev, ino uint64 }

func (s Stamp) inode() inode { return inode{s.Dev, s.Ino} }

// coarse reports whether the file system seems to keep whole seconds only.
func (s Stamp) coarse() bool { return s.Ctime%1e9 == 0 }

// tickEnd is the time from which a write is sure to change the stamp.
func (s Stamp) tickEnd() time.Time {
	if s.coarse() {
		return time.Unix(0, s.Ctime).Add(time.Second + fineTick)
	}
	return time.Unix(0, s.Ctime).Add(fineTick)
}

// stable reports whether any later write is sure to change a stamp that was taken at
// now. On a file system that gives no ctime, it never is.
func (s Stamp) stable(now time.Time) bool {
	if s.Mode == 0 {
		return true
	}
	return s.Ctime != 0 && now.Sub(time.Unix(0, s.Ctime)) > racyWindow
}

// ChangedSince reports whether the file may have been written after t.
func (s Stamp) ChangedSince(t time.Time) bool {
	if s.coarse() {
		t = t.Truncate(time.Second)
	}
	return s.Ctime >= t.UnixNano()
}

func codeStamp(c *wire.Coder, s *Stamp) {
	wire.Number(c, &s.Dev)
	wire.Number(c, &s.Ino)
	wire.Number(c, &s.Mode)
	wire.Number(c, &s.Size)
	wire.Number(c, &s.Mtime)
	wire.Number(c, &s.Ctime)
	wire.Number(c, &s.Errno)
}
