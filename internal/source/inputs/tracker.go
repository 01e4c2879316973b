package inputs

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/rawfs"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/source/cpp"
)

// The bounds on a Tracker's memory, and on the size of a header.
const (
	maxFiles      = 50_000
	maxCachedSums = 1_024
	maxWalks      = 8
	maxHeaderSize = 1 << 30
)

var errNotRegular = errors.New("not a regular file")

// A Tracker remembers the content of files by their status. It is safe for
// concurrent use.
type Tracker struct {
	notes cache.Store
	now   func() time.Time
	// These are read with Peek, since Get would make concurrent hits take turns.
	files     *lru.Cache[string, File]
	statCache *lru.Cache[wire.Digest, *cachedSum]
	vouched   *lru.Cache[wire.Digest, struct{}]
	walks     *lru.Cache[walkKey, *walker] // of these, only copies are used
	reading   singleflight.Group
}

// NewTracker returns a Tracker that leaves what other processes can reuse in notes.
func NewTracker(notes cache.Store) *Tracker {
	t := &Tracker{notes: notes, now: time.Now}
	t.files, _ = lru.New[string, File](maxFiles) // fails only for a size below one
	t.statCache, _ = lru.New[wire.Digest, *cachedSum](maxCachedSums)
	t.vouched, _ = lru.New[wire.Digest, struct{}](maxCachedSums)
	t.walks, _ = lru.New[walkKey, *walker](maxWalks)
	return t
}

// A File is the digest of a file's content, and its status when it was read.
type File struct {
	Stamp Stamp
	// Stable says that the content is the same for as long as the status is.
	Stable bool
	Sum    wire.Digest

	unit *cpp.Unit
}

// Unchanged reports whether the file at path is sure to have f's content still.
func (f File) Unchanged(path string) bool { return f.Stable && f.Stamp == StampOf(path) }

// Equal reports whether two readings of a file say the same.
func (f File) Equal(g File) bool {
	return f.Stamp == g.Stamp && f.Stable == g.Stable && f.Sum == g.Sum
}

// CodeFile reads or writes a File.
//
//	file = stamp bool (stable) digest
func CodeFile(c *wire.Coder, f *File) {
	codeStamp(c, &f.Stamp)
	c.Bool(&f.Stable)
	c.Digest(&f.Sum)
}

// Read returns the present content of a file.
func (t *Tracker) Read(path string) (File, error) { return t.file(path, StampOf(path), false) }

// file returns the content behind a stamp that was just taken of path.
func (t *Tracker) file(path string, stamp Stamp, parse bool) (File, error) {
	known, ok := t.files.Peek(path)
	if ok && known.Stable && known.Stamp == stamp && (known.unit != nil || !parse) {
		return known, nil
	}
	if parse && stamp.Size > maxHeaderSize {
		return File{}, fmt.Errorf("%s is larger than %d bytes", path, maxHeaderSize)
	}
	buf, _ := buffers.Get().(*[]byte)
	defer buffers.Put(buf)
	f, text, err := t.read(path, *buf, parse)
	if err != nil {
		return File{}, err
	}
	if known.Sum == f.Sum {
		f.unit = known.unit
	}
	if parse && f.unit == nil {
		f.unit = cpp.Parse(text)
	}
	t.files.Add(path, f)
	return f, nil
}

// Nearly every header fits into one of these.
var buffers = sync.Pool{New: func() any { return new(make([]byte, 256<<10)) }}

// read hashes a file by way of buf. If keep is set it also returns the text, which may lie in buf.
// It does without an os.File, which costs more than reading a small header does.
func (t *Tracker) read(path string, buf []byte, keep bool) (f File, text []byte, err error) {
	now := t.now()
	fd, err := rawfs.OpenToRead(path, unix.O_NONBLOCK) // a FIFO must not block
	if err != nil {
		return File{}, nil, err
	}
	defer fd.Close()
	stamp := func() Stamp { return stampAt(int(fd), "", unix.AT_EMPTY_PATH) }
	if f.Stamp = stamp(); !f.Stamp.regular() {
		return File{}, nil, fmt.Errorf("%s: %w", path, errNotRegular)
	}
	var size int64
	hash := sha256.New()
	if keep {
		kept := bytes.NewBuffer(buf[:0])
		kept.Grow(int(f.Stamp.Size) + bytes.MinRead)
		size, err = kept.ReadFrom(fd)
		text = kept.Bytes()
		hash.Write(text)
	} else {
		size, err = io.CopyBuffer(hash, fd, buf)
	}
	if err != nil {
		return File{}, nil, rawfs.PathError("read", path, err)
	}
	hash.Sum(f.Sum[:0])
	// The size tells apart the files of /proc and its kin, whose status says nothing.
	f.Stable = f.Stamp.stable(now) && size == f.Stamp.Size && stamp() == f.Stamp
	return f, text, nil
}
