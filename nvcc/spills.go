package nvcc

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"strings"

	"github.com/kernelc/kernelc/cuda"
)

// spills counts, by function, the spills that ptxas marked in a whole cubin. They
// are the figures of ptxas -v, which cannot be asked for: ptxas records its options
// in the cubin, whose bytes would then differ from plain nvcc's.
func spills(cubin []byte) map[string]cuda.Spill {
	// CUDA 12 puts its own version in e_version, which debug/elf refuses.
	const versionOffset = 20
	cubin = bytes.Clone(cubin)
	binary.LittleEndian.PutUint32(cubin[versionOffset:], uint32(elf.EV_CURRENT))
	file, err := elf.NewFile(bytes.NewReader(cubin))
	if err != nil {
		return nil
	}
	var all map[string]cuda.Spill
	for _, section := range file.Sections {
		symbol, ok := strings.CutPrefix(section.Name, ".nv.info.")
		if !ok {
			continue
		}
		offsets := spillOffsets(contents(cubin, section))
		if len(offsets) == 0 {
			continue
		}
		if all == nil {
			all = map[string]cuda.Spill{}
		}
		all[symbol] = countSpills(contents(cubin, file.Section(".text."+symbol)), offsets)
	}
	return all
}

func contents(image []byte, s *elf.Section) []byte {
	if s == nil || s.Offset > uint64(len(image)) || s.FileSize > uint64(len(image))-s.Offset {
		return nil
	}
	return image[s.Offset:][:s.FileSize]
}

// spillOffsets returns where a function's spill instructions are:
//
//	info       = { format:u8 attribute:u8 size:u16 [ value, if format is 4 ] }
//	annotation = kind:u32 offset:u32      the value of attribute 0x55 is a run of them
func spillOffsets(info []byte) []int {
	const sized, annotations, spillRefill = 4, 0x55, 1
	var offsets []int
	for len(info) >= 4 {
		format, attribute, size := info[0], info[1], int(binary.LittleEndian.Uint16(info[2:]))
		if info = info[4:]; format != sized {
			continue
		}
		value := info[:min(size, len(info))]
		info = info[len(value):]
		for ; attribute == annotations && len(value) >= 8 && binary.LittleEndian.Uint32(value) == spillRefill; value = value[8:] {
			offsets = append(offsets, int(binary.LittleEndian.Uint32(value[4:])))
		}
	}
	return offsets
}

// countSpills adds up the widths of the STL and LDL instructions at offsets.
// Since sm_70 an instruction has 128 bits, with the opcode in bits 0 to 8 and
// the width in bits 73 to 75.
func countSpills(code []byte, offsets []int) cuda.Spill {
	const instructionSize, opcodeMask, storeLocal, loadLocal = 16, 0x1ff, 0x187, 0x183
	widths := [8]int{1, 1, 2, 2, 4, 8, 16, 16}
	var spill cuda.Spill
	for _, offset := range offsets {
		if offset+instructionSize > len(code) {
			continue
		}
		switch width := widths[code[offset+9]>>1&7]; binary.LittleEndian.Uint16(code[offset:]) & opcodeMask {
		case storeLocal:
			spill.Stores += width
		case loadLocal:
			spill.Loads += width
		}
	}
	return spill
}
