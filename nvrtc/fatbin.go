package nvrtc

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"

	"github.com/kernelc/kernelc/internal/cuda"
)

// A fatbin is laid out as NVIDIA's fatbinary tool does it, little-endian:
//
//	fatbin = fatbinHeader { entryHeader [ compat ] cubin }
//	compat = offset:u32 size:u32 0:u8 the cubin's .nv.compat section
//
// Each compat and cubin is padded with zeros.
type fatbinHeader struct {
	Magic               uint32
	Version, HeaderSize uint16
	Size                uint64 // of the entries
}

type entryHeader struct {
	Kind, Version uint16
	HeaderSize    uint32 // with compat
	Size          uint64
	_             uint32
	CompatOffset  uint32
	ABIMinor      uint16
	ABIMajor      uint16
	Arch          uint32
	_             [2]uint32
	Flags         uint64
	_             [2]uint64
}

const (
	fatbinMagic = 0xba55ed50
	kindCubin   = 2

	flagLinux64        = 0x11
	flagArchSpecific   = 0x100000  // sm_90a
	flagFamilySpecific = 0x200000  // sm_100f
	flagFinalizable    = 0x1000000 // the driver can finish the code for another member of the family
)

// merge makes one fatbin of the cubins for archs.
func merge(archs []string, outputs []*Output) (*Output, error) {
	all := &Output{Symbols: outputs[0].Symbols}
	var entries []byte
	var logs []string
	for i, output := range outputs {
		entry, err := fatbinEntry(archs[i], output.Image)
		if err != nil {
			return nil, &ToolchainError{Problem: "the cubin for " + archs[i] + " is malformed", Err: err}
		}
		entries = append(entries, entry...)
		all.Read = union(all.Read, output.Read)
		logs = union(logs, []string{output.Log})
		for symbol, spill := range output.Spills {
			if all.Spills == nil {
				all.Spills = make(map[string]cuda.Spill)
			}
			if spill.Stores >= all.Spills[symbol].Stores {
				all.Spills[symbol] = spill
			}
		}
	}
	all.Log = strings.Join(logs, "")
	header, err := binary.Append(nil, binary.LittleEndian, fatbinHeader{fatbinMagic, 1, 16, uint64(len(entries))})
	all.Image = slices.Concat(header, entries)
	return all, err
}

func fatbinEntry(arch string, image []byte) ([]byte, error) {
	file, err := openELF(image)
	if err != nil {
		return nil, err
	}
	number, err := strconv.Atoi(strings.Trim(arch, "sm_af"))
	if err != nil {
		return nil, err
	}
	image = pad(slices.Clip(image), 8)
	h := entryHeader{
		Kind: kindCubin, Version: 0x101, Size: uint64(len(image)),
		ABIMajor: 1, ABIMinor: uint16(file.ABIVersion), Arch: uint32(number), Flags: flagLinux64,
	}
	switch arch[len(arch)-1] {
	case 'a':
		h.Flags |= flagArchSpecific
	case 'f':
		h.Flags |= flagFamilySpecific
	}
	h.HeaderSize = uint32(binary.Size(h))

	var compat []byte
	if section := file.Section(".nv.compat"); section != nil && file.Section(".nv.merc.symtab") != nil {
		data, err := section.Data()
		if err != nil {
			return nil, err
		}
		compat = binary.LittleEndian.AppendUint32(compat, h.HeaderSize+8)
		compat = binary.LittleEndian.AppendUint32(compat, uint32(len(data)))
		compat = pad(slices.Concat(compat, []byte{0}, data), 8)
		h.Flags |= flagFinalizable
		h.CompatOffset = h.HeaderSize
		h.HeaderSize += uint32(len(compat))
	}
	header, err := binary.Append(nil, binary.LittleEndian, h)
	return slices.Concat(header, compat, image), err
}

// openELF also takes the cubins of CUDA 12, which put their release in e_version.
func openELF(image []byte) (*elf.File, error) {
	const versionOffset = 20
	if image = bytes.Clone(image); len(image) >= versionOffset+4 {
		binary.LittleEndian.PutUint32(image[versionOffset:], uint32(elf.EV_CURRENT))
	}
	return elf.NewFile(bytes.NewReader(image))
}

func pad(data []byte, to int) []byte { return append(data, make([]byte, -len(data)&(to-1))...) }

// union returns a followed by what only b has.
func union(a, b []string) []string {
	all := slices.Clone(a)
	for _, s := range b {
		if !slices.Contains(a, s) {
			all = append(all, s)
		}
	}
	return all
}
