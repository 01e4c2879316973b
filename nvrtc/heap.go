package nvrtc

import (
	"math/bits"
	"os"
	"path"
	"strconv"
	"strings"
	"sync"
	"unsafe"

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
// NVRTC reserves the heap with one mmap. Each compile then fills it from the start
// with private mappings of the header, and of a temporary file of zeros.
type heap struct {
	mu sync.Mutex
	// start is zero until the heap is reserved. From clean on, it has never been used.
	start, clean uintptr
}

// isAtUsualAddress reports whether the heap is, or may yet be, where other processes have theirs.
func (h *heap) isAtUsualAddress() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.start == 0 || h.start == heapAddress
}

// use notes a mapping, and reports whether it lies in the part of the heap that was never used.
func (h *heap) use(addr, length uintptr) (clean bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.start == 0 || addr < h.start || addr+length > h.start+heapSize {
		return false
	}
	clean, h.clean = addr >= h.clean, max(h.clean, addr+length)
	return clean
}

// mmap places the heap, and fills it with plain memory instead of the file of
// zeros. That takes a third off the time of making a header.
func (f *confinement) mmap(addr, length uintptr, protection, flags, fd int32, offset uintptr) uintptr {
	mmap := func() uintptr {
		return callPointer(f.libc.mmap, addr, length, uintptr(protection), uintptr(flags), uintptr(fd), offset)
	}
	v, clean := f.view(), f.heap.use(addr, length)
	switch {
	case v == nil:
	case addr == 0 && length == heapSize && flags&unix.MAP_ANONYMOUS != 0:
		addr = heapAddress // only a hint, so nothing is overwritten
		if addr = mmap(); addr != ^uintptr(0) {
			_ = unix.Madvise(unsafe.Slice(cPointer[byte](addr), length), unix.MADV_HUGEPAGE)
			f.heap.mu.Lock()
			defer f.heap.mu.Unlock()
			f.heap.start, f.heap.clean = addr, addr
		}
		return addr
	case v.zeros != nil && fd == *v.zeros && flags == unix.MAP_PRIVATE|unix.MAP_FIXED:
		v.parsed.extend(addr, length)
		if clean {
			return addr
		}
		flags, fd, offset = flags|unix.MAP_ANONYMOUS, -1, 0
	}
	return mmap()
}

// isZerosFile reports whether name is like /tmp/edg0_PID, which is what NVRTC calls its file of zeros.
func isZerosFile(name string) bool {
	matched, _ := path.Match("edg[0-9]*_"+strconv.Itoa(os.Getpid()), path.Base(name)) // the pattern is valid
	return matched
}

// An extent is the memory that one compile has taken from the heap.
type extent struct {
	start, end uintptr
	hasGaps    bool
}

func (e *extent) extend(addr, length uintptr) {
	if e.start == 0 {
		e.start, e.end = addr, addr
	}
	e.hasGaps = e.hasGaps || addr != e.end
	e.end = addr + length
}

// identifiers returns the strings in e that something in e points to, as far as
// they look like identifiers that begin with a letter.
//
// NVRTC enters an identifier into its symbol table as soon as it asks whether that
// is a macro. So while a header is being saved, these include every name whose
// definition could have changed it: also one that was pasted together, or only
// tested by #ifdef. NVIDIA does not promise that, so see [canary].
func (e *extent) identifiers() nameSet {
	if e.start == 0 || e.hasGaps {
		return ""
	}
	const word = unsafe.Sizeof(uintptr(0))
	memory := unsafe.Slice(cPointer[byte](e.start), e.end-e.start)
	words := unsafe.Slice(cPointer[uintptr](e.start), (e.end-e.start)/word)
	// Marking first lets the strings be read in the order of memory.
	pointedTo := make([]uint64, len(words)/64+1)
	for _, pointer := range words {
		if i := (pointer - e.start) / word; i < uintptr(len(words)) && pointer%word == 0 {
			pointedTo[i/64] |= 1 << (i % 64)
		}
	}
	var names strings.Builder
	names.WriteByte('\n')
	for i, marks := range pointedTo {
		for ; marks != 0; marks &= marks - 1 {
			text := memory[(i*64+bits.TrailingZeros64(marks))*int(word):]
			n := 0
			for n < len(text) && (isLetter(text[n]) || n > 0 && (text[n] == '_' || '0' <= text[n] && text[n] <= '9')) {
				n++
			}
			if n > 0 && n < len(text) && text[n] == 0 {
				names.Write(text[:n])
				names.WriteByte('\n')
			}
		}
	}
	return nameSet(names.String())
}

func isLetter(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' }

// A nameSet is names with a line break before and after each.
type nameSet string

func (s nameSet) has(name string) bool { return strings.Contains(string(s), "\n"+name+"\n") }
