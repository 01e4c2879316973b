package rawfs

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

// A Reader is the descriptor of a file that is open for reading.
type Reader int

// OpenToRead opens a file of the user's, and so follows links.
func OpenToRead(path string, flags int) (Reader, error) {
	for {
		if fd, err := unix.Open(path, flags|unix.O_RDONLY|unix.O_CLOEXEC, 0); !errors.Is(err, unix.EINTR) {
			return Reader(fd), PathError("open", path, err)
		}
	}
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
