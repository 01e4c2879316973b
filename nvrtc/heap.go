package nvrtc

import (
	"cmp"
	"io"
	"os"
	"path"
	"runtime"
	"strconv"
	"sync"
	"unsafe"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	// heapSize is address space, of which CUB's block algorithms fill a sixth.
	heapSize = 1 << 30
	// heapAddress is far from all that Linux, Go and the sanitizers choose by themselves.
	heapAddress = 0x4e56_0000_0000
)

// A heap is the memory in which NVRTC parses when it makes or uses a precompiled
// header. The header is a copy of that memory with its pointers, so it serves
// only a process whose heap has the same address.
//
// NVRTC reserves the heap with one mmap. Each compile fills it from the start with
// private mappings of the header and of a temporary file of zeros, and then wipes it.
// A compile writes to half of those pages, and spends a quarter of its time on the
// faults. So here the heap is plain memory in huge pages, and files are copied into it.
type heap struct {
	mu sync.Mutex
	// start is zero until the heap is reserved. From clean on, it holds only zeros.
	start, clean uintptr
	// mapsFiles says that a file could not be copied, and was mapped after all.
	mapsFiles bool
}

// isAtUsualAddress reports whether the heap is, or may yet be, where other processes have theirs.
func (h *heap) isAtUsualAddress() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.start == 0 || h.start == heapAddress
}

func (h *heap) bytes(from, to uintptr) []byte { return unsafe.Slice(cPointer[byte](from), to-from) }

// mmap places the heap, and does the mappings inside it by other means.
func (f *confinement) mmap(addr, length uintptr, protection, flags, fd int32, offset uintptr) uintptr {
	mmap := func(addr uintptr) uintptr {
		return callPointer(f.libc.mmap, addr, length, uintptr(protection), uintptr(flags), uintptr(fd), offset)
	}
	const failed = ^uintptr(0)
	h, v := &f.heap, f.view()
	h.mu.Lock()
	defer h.mu.Unlock()
	inside := h.start != 0 && h.start <= addr && addr+length <= h.start+heapSize && flags&unix.MAP_FIXED != 0
	switch whole := length == heapSize && flags&unix.MAP_ANONYMOUS != 0; {
	case whole && inside && v != nil && v.keepsHeap && !h.mapsFiles:
		return addr
	case whole && (inside || addr == 0 && v != nil):
		if addr = mmap(cmp.Or(addr, heapAddress)); addr != failed { // the latter is a hint, and overwrites nothing
			h.start, h.clean, h.mapsFiles = addr, addr, false
			_ = unix.Madvise(h.bytes(addr, addr+length), unix.MADV_HUGEPAGE)
		}
		return addr
	case !inside:
		return mmap(addr)
	case v != nil && v.zeros != nil && fd == *v.zeros:
		v.parsed.extend(addr, length)
		clear(h.bytes(addr, min(max(addr, h.clean), addr+length)))
		h.clean = max(h.clean, addr+length)
		return addr
	case v != nil && v.pch != nil && h.copyHeader(&v.copied, window{fd, addr - offset, addr, addr + length}):
		return addr
	}
	h.clean, h.mapsFiles = max(h.clean, addr+length), true
	return mmap(addr)
}

// A window is a part of the heap with the bytes of a file that would begin at origin.
type window struct {
	fd               int32
	origin, from, to uintptr
}

// copyHeader fills a window, or reports that it could not. NVRTC asks for the
// header in thousands of small ones, in order. So all the rest of the file is
// copied with the first, on several cores, and ahead keeps what is left of that.
func (h *heap) copyHeader(ahead *window, w window) bool {
	if w.fd != ahead.fd || w.origin != ahead.origin || w.from != ahead.from {
		var status unix.Stat_t
		if *ahead != (window{}) || w.from != h.start || unix.Fstat(int(w.fd), &status) != nil {
			return false
		}
		*ahead = w
		ahead.to = min(max(w.origin+uintptr(status.Size), w.from), h.start+heapSize)
		h.clean = max(h.clean, ahead.to)
		if readAll(int(w.fd), h.bytes(ahead.from, ahead.to), int64(w.from-w.origin)) != nil {
			ahead.to = ahead.from
		}
	}
	ahead.from = w.to
	return w.to <= ahead.to
}

func readAll(fd int, data []byte, offset int64) error {
	const piece = 4 << 20
	var reading errgroup.Group
	reading.SetLimit(runtime.GOMAXPROCS(0))
	for at := 0; at < len(data); at += piece {
		reading.Go(func() error {
			part := data[at:min(at+piece, len(data))]
			n, err := unix.Pread(fd, part, offset+int64(at))
			if err == nil && n < len(part) {
				err = io.ErrUnexpectedEOF
			}
			return err
		})
	}
	return reading.Wait()
}

// isZerosFile reports whether name is like /tmp/edg0_PID or /tmp/edg.XXXXXX, which is what NVRTC calls its file of zeros.
func isZerosFile(name string) bool {
	matched, _ := path.Match("edg[0-9]*_"+strconv.Itoa(os.Getpid()), path.Base(name)) // the pattern is valid
	return matched || path.Base(name) == "edg.XXXXXX"
}

// newZerosFile makes that file in memory, so that no directory is needed.
func newZerosFile() (fd int, err error) { return unix.MemfdCreate("kernelc-zeros", unix.MFD_CLOEXEC) }
