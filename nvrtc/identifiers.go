package nvrtc

import (
	"math/bits"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/kernelc/kernelc/internal/base/turns"
)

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
// is a macro. So at the end of a prefix, these include every name whose
// definition could have changed it: also one that was pasted together, or only
// tested by #ifdef. NVIDIA does not promise that, so see [canary].
func (e *extent) identifiers() nameSet {
	if e.start == 0 || e.hasGaps {
		return ""
	}
	// Marking first lets the strings be read in the order of memory.
	pointedTo := e.pointedTo()
	memory := unsafe.Slice(cPointer[byte](e.start), e.end-e.start)
	var names [pieces][]byte
	inPieces(len(pointedTo), func(piece, from, to int) {
		for i := from; i < to; i++ {
			for marks := pointedTo[i].Load(); marks != 0; marks &= marks - 1 {
				if name := identifierAt(memory[(i*64+bits.TrailingZeros64(marks))*int(wordSize):]); name != nil {
					names[piece] = append(append(names[piece], name...), '\n')
				}
			}
		}
	})
	return "\n" + nameSet(slices.Concat(names[:]...))
}

const wordSize = unsafe.Sizeof(uintptr(0))

// pointedTo returns a bit for each word of e, which is set if another holds its address.
func (e *extent) pointedTo() []atomic.Uint64 {
	words := unsafe.Slice(cPointer[uintptr](e.start), (e.end-e.start)/wordSize)
	marks := make([]atomic.Uint64, len(words)/64+1)
	inPieces(len(words), func(_, from, to int) {
		for _, pointer := range words[from:to] {
			if i := (pointer - e.start) / wordSize; i < uintptr(len(words)) && pointer%wordSize == 0 && marks[i/64].Load()&(1<<(i%64)) == 0 {
				marks[i/64].Or(1 << (i % 64))
			}
		}
	})
	return marks
}

const pieces = 32

// inPieces spreads a range over the cores, whose other workers wait for the header.
func inPieces(n int, do func(piece, from, to int)) {
	turns.Spread(pieces, runtime.GOMAXPROCS(0), func(i int) { do(i, n*i/pieces, n*(i+1)/pieces) })
}

// identifierAt returns the C string at the start of text, or nil if that is no identifier.
func identifierAt(text []byte) []byte {
	n := 0
	for n < len(text) && (isLetter(text[n]) || n > 0 && (text[n] == '_' || '0' <= text[n] && text[n] <= '9')) {
		n++
	}
	if n == 0 || n == len(text) || text[n] != 0 {
		return nil
	}
	return text[:n]
}

func isLetter(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' }

// A nameSet is names with a line break before and after each.
type nameSet string

func (s nameSet) has(name string) bool { return strings.Contains(string(s), "\n"+name+"\n") }
