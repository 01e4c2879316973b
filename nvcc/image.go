package nvcc

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/nvidia/fatbin"
)

const ltoirMagic = "\xed\x43\x4e\x7f"

// checkImage catches a compiler that reported success without writing all of
// its output, as happens on a full disk.
func checkImage(format cuda.Format, image []byte) error {
	if len(image) == 0 {
		return errors.New("it is empty")
	}
	whole := true
	switch format {
	case cuda.Cubin, cuda.Object:
		whole = isWholeELF(image)
	case cuda.PTX:
		whole = isWholePTX(image)
	case cuda.Fatbin:
		_, err := fatbin.Parse(image)
		whole = err == nil
	case cuda.LTOIR:
		whole = bytes.HasPrefix(image, []byte(ltoirMagic)) && len(image) > 48
	case cuda.Preprocessed:
		whole = bytes.HasSuffix(image, []byte("\n"))
	}
	if !whole {
		return errors.New("it is cut short or of another format")
	}
	return nil
}

// isWholeELF relies on the two header tables coming last.
func isWholeELF(image []byte) bool {
	var h elf.Header64
	if _, err := binary.Decode(image, binary.LittleEndian, &h); err != nil || !bytes.HasPrefix(image, []byte(elf.ELFMAG)) {
		return false
	}
	fits := func(offset uint64, count, size uint16) bool {
		return offset <= uint64(len(image)) && uint64(count)*uint64(size) <= uint64(len(image))-offset
	}
	return h.Shoff != 0 && fits(h.Shoff, h.Shnum, h.Shentsize) && fits(h.Phoff, h.Phnum, h.Phentsize)
}

// isWholePTX checks that the last body that opens at the margin also closes there.
func isWholePTX(image []byte) bool {
	closed := bytes.LastIndex(image, []byte("\n}"))
	return bytes.Contains(image, []byte("\n.address_size ")) &&
		bytes.HasSuffix(bytes.TrimRight(image, "\x00"), []byte("\n")) &&
		bytes.LastIndex(image, []byte("\n{\n")) <= closed &&
		bytes.LastIndex(image, []byte("\n.visible .entry ")) <= max(closed, bytes.LastIndex(image, []byte("\n;")))
}
