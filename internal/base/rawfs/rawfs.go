// Package rawfs is the file system calls of the cache and of its locks. They are raw
// because package os spends more on finalisers and its poller than reading a record costs.
package rawfs

import (
	"errors"
	"io"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"
)

// Calls are those that file systems are known to fail or stall in, so that tests can
// do the same.
type Calls struct {
	Open   func(path string, flags int, mode uint32) (int, error)
	Pread  func(fd int, p []byte, offset int64) (int, error)
	Write  func(fd int, p []byte) (int, error)
	Fsync  func(fd int) error
	Close  func(fd int) error
	Rename func(from, to string) error
	Flock  func(fd, how int) error
	Statfs func(path string, st *unix.Statfs_t) error
}

// Real returns the kernel's calls.
func Real() *Calls {
	return &Calls{
		Open: unix.Open, Pread: unix.Pread, Write: unix.Write, Fsync: unix.Fsync,
		Close: unix.Close, Rename: unix.Rename, Flock: unix.Flock, Statfs: unix.Statfs,
	}
}

// OpenFile opens path without following a link or waiting for a FIFO's other
// end. The umask alone decides the mode of a new file.
func (s *Calls) OpenFile(path string, flags int) (int, error) {
	return open(s.Open, path, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY)
}

// open repeats a call that a signal has interrupted.
func open(call func(path string, flags int, mode uint32) (int, error), path string, flags int) (int, error) {
	for {
		if fd, err := call(path, flags|unix.O_CLOEXEC, 0o666); !errors.Is(err, unix.EINTR) {
			return fd, PathError("open", path, err)
		}
	}
}

// ErrNotRegular reports a directory, a link, a FIFO or the like where a file should
// be.
var ErrNotRegular = errors.New("not a regular file")

// OpenRegular is OpenFile for a path that only a regular file should occupy.
func (s *Calls) OpenRegular(path string, flags int, st *unix.Stat_t) (int, error) {
	fd, err := s.OpenFile(path, flags)
	if err != nil {
		if errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENXIO) || errors.Is(err, unix.EISDIR) {
			err = ErrNotRegular
		}
		return -1, err
	}
	err = PathError("stat", path, unix.Fstat(fd, st))
	if err == nil && st.Mode&unix.S_IFMT != unix.S_IFREG {
		err = ErrNotRegular
	}
	if err != nil {
		s.Discard(fd)
		return -1, err
	}
	return fd, nil
}

// ReadHead returns the first n bytes of a file, or all of a shorter one.
func (s *Calls) ReadHead(fd int, n int64) ([]byte, error) {
	buf := make([]byte, n)
	for have := 0; have < len(buf); {
		got, err := s.Pread(fd, buf[have:], int64(have))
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

// ReadFile returns at most limit bytes of a regular file.
func (s *Calls) ReadFile(path string, limit int64, st *unix.Stat_t) ([]byte, error) {
	fd, err := s.OpenRegular(path, unix.O_RDONLY, st)
	if err != nil {
		return nil, err
	}
	defer s.Discard(fd)
	head, err := s.ReadHead(fd, min(st.Size, limit))
	return head, PathError("read", path, err)
}

// WriteAll writes all of p, or fails.
func (s *Calls) WriteAll(fd int, p []byte) error {
	for len(p) > 0 {
		n, err := s.Write(fd, p)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
		p = p[max(n, 0):]
	}
	return nil
}

// Discard closes a descriptor whose errors no longer matter.
func (s *Calls) Discard(fd int) { _ = s.Close(fd) }

// TryFlock waits briefly for an advisory lock, since its holder may be frozen.
// Callers carry on without it.
func (s *Calls) TryFlock(fd, how int) {
	for range 50 {
		if !errors.Is(s.Flock(fd, how|unix.LOCK_NB), unix.EWOULDBLOCK) {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

// Touch sets a file's times to the file system's present, which unlike any
// other time is allowed to everyone who may write to the file.
func Touch(fd int) {
	_, _, _ = unix.Syscall6(unix.SYS_UTIMENSAT, uintptr(fd), 0, 0, 0, 0, 0)
}

// PathError adds a path to err, unless that is nil.
func PathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}

// IsAbsent reports whether err says that a path leads nowhere.
func IsAbsent(err error) bool { return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) }

// A Reader is the descriptor of a file that is open for reading.
type Reader int

// OpenToRead opens a file of the user's, and so follows links.
func OpenToRead(path string, flags int) (Reader, error) {
	fd, err := open(unix.Open, path, flags|unix.O_RDONLY)
	return Reader(fd), err
}

func (r Reader) Read(p []byte) (int, error) {
	for {
		switch n, err := unix.Read(int(r), p); {
		case n == 0 && len(p) > 0:
			return 0, io.EOF
		case !errors.Is(err, unix.EINTR):
			return max(n, 0), err
		}
	}
}

// Close has no error to report, since nothing was written.
func (r Reader) Close() { _ = unix.Close(int(r)) }
