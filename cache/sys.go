package cache

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"
)

// syscalls are the calls that file systems are known to fail or stall in, so
// that tests can do the same. They are raw because package os spends more on
// finalisers and its poller than reading a record costs.
type syscalls struct {
	open   func(path string, flags int, mode uint32) (int, error)
	pread  func(fd int, p []byte, offset int64) (int, error)
	write  func(fd int, p []byte) (int, error)
	fsync  func(fd int) error
	close  func(fd int) error
	rename func(from, to string) error
	flock  func(fd, how int) error
	statfs func(path string, st *unix.Statfs_t) error
}

func realSyscalls() *syscalls {
	return &syscalls{
		open: unix.Open, pread: unix.Pread, write: unix.Write, fsync: unix.Fsync,
		close: unix.Close, rename: unix.Rename, flock: unix.Flock, statfs: unix.Statfs,
	}
}

// openFile opens path without following a link or waiting for a FIFO's other
// end. The umask alone decides the mode of a new file.
func (s *syscalls) openFile(path string, flags int) (int, error) {
	for {
		fd, err := s.open(path, flags|unix.O_CLOEXEC|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY, 0o666)
		if !errors.Is(err, unix.EINTR) {
			return fd, pathError("open", path, err)
		}
	}
}

var errNotRegular = errors.New("not a regular file")

// openRegular is openFile for a path that only a regular file should occupy.
func (s *syscalls) openRegular(path string, flags int, st *unix.Stat_t) (int, error) {
	fd, err := s.openFile(path, flags)
	if err != nil {
		if errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENXIO) || errors.Is(err, unix.EISDIR) {
			err = errNotRegular
		}
		return -1, err
	}
	if err = pathError("stat", path, unix.Fstat(fd, st)); err == nil && st.Mode&unix.S_IFMT != unix.S_IFREG {
		err = errNotRegular
	}
	if err != nil {
		s.discard(fd)
		return -1, err
	}
	return fd, nil
}

// readHead returns the first n bytes of a file, or all of a shorter one.
func (s *syscalls) readHead(fd int, n int64) ([]byte, error) {
	buf := make([]byte, n)
	for have := 0; have < len(buf); {
		got, err := s.pread(fd, buf[have:], int64(have))
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return nil, err
		case got == 0:
			return buf[:have], nil
		default:
			have += got
		}
	}
	return buf, nil
}

// readFile returns at most limit bytes of a regular file.
func (s *syscalls) readFile(path string, limit int64, st *unix.Stat_t) ([]byte, error) {
	fd, err := s.openRegular(path, unix.O_RDONLY, st)
	if err != nil {
		return nil, err
	}
	defer s.discard(fd)
	head, err := s.readHead(fd, min(st.Size, limit))
	return head, pathError("read", path, err)
}

func (s *syscalls) writeAll(fd int, p []byte) error {
	for len(p) > 0 {
		n, err := s.write(fd, p)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
		p = p[max(n, 0):]
	}
	return nil
}

// discard closes a descriptor whose errors no longer matter.
func (s *syscalls) discard(fd int) { _ = s.close(fd) }

// tryFlock waits briefly for an advisory lock, since its holder may be frozen.
// Callers carry on without it.
func (s *syscalls) tryFlock(fd, how int) {
	for range 50 {
		if !errors.Is(s.flock(fd, how|unix.LOCK_NB), unix.EWOULDBLOCK) {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

// touch sets a file's times to the file system's present, which unlike any
// other time is allowed to everyone who may write to the file.
func touch(fd int) {
	_, _, _ = unix.Syscall6(unix.SYS_UTIMENSAT, uintptr(fd), 0, 0, 0, 0, 0)
}

func modTime(st *unix.Stat_t) time.Time { return time.Unix(st.Mtim.Unix()) }

func pathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}

// isAbsent reports whether err says that a path leads nowhere.
func isAbsent(err error) bool { return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) }

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
