package nvrtc

import (
	"math/bits"
	"strings"
	"unsafe"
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
