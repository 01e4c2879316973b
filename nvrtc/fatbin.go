package nvrtc

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/kernelc/kernelc/cuda"
)

// A fatbin is laid out as NVIDIA's fatbinary tool does it, little-endian:
//
//	fatbin = fatbinHeader { entryHeader [ extra ] payload }
//	extra  = offset:u32 size:u32 0:u8 bytes
//
// A payload is a cubin, or PTX and a NUL. The bytes are a finalizable cubin's
// .nv.compat section, and empty for PTX. Both are padded with zeros to 8 bytes.
type fatbinHeader struct {
	Magic               uint32
	Version, HeaderSize uint16
	Size                uint64 // of the entries
}

type entryHeader struct {
	Kind, Version uint16
	HeaderSize    uint32 // with extra
	Size          uint64
	_             uint32
	ExtraOffset   uint32
	Minor, Major  uint16 // of the ELF ABI, or of PTX
	Arch          uint32
	_             [2]uint32
	Flags         uint64
	_             [2]uint64
}

const (
	fatbinMagic = 0xba55ed50
	kindPTX     = 1
	kindCubin   = 2

	flagLinux64        = 0x11
	flagArchSpecific   = 0x100000  // sm_90a
	flagFamilySpecific = 0x200000  // sm_100f
	flagFinalizable    = 0x1000000 // the driver can finish the code for another member of the family
)

// A part is the cubin for one architecture, and the PTX that it came from if known.
type part struct {
	*cuda.Output
	arch string
	ptx  []byte
}

func (p part) number() int {
	n, _ := strconv.Atoi(strings.Trim(p.arch, "sm_af")) // it is one of Library.Archs
	return n
}

// merge makes one fatbin of the cubins, and of the newest PTX for later GPUs.
func merge(parts []part) (*cuda.Output, error) {
	all := &cuda.Output{Symbols: parts[0].Symbols}
	var entries []byte
	var logs []string
	for _, p := range parts {
		entry, err := p.cubinEntry()
		if err != nil {
			return nil, &cuda.ToolchainError{Problem: "the cubin for " + p.arch + " is malformed", Err: err}
		}
		entries = append(entries, entry...)
		all.Read = union(all.Read, p.Read)
		logs = union(logs, []string{p.Log})
		for symbol, spill := range p.Spills {
			if all.Spills == nil {
				all.Spills = make(map[string]cuda.Spill)
			}
			if spill.Stores >= all.Spills[symbol].Stores {
				all.Spills[symbol] = spill
			}
		}
	}
	if newest := slices.MaxFunc(parts, func(a, b part) int { return a.number() - b.number() }); newest.ptx != nil {
		entries = append(entries, newest.ptxEntry()...)
	}
	all.Log = strings.Join(logs, "")
	all.Image = append(encode(fatbinHeader{fatbinMagic, 1, 16, uint64(len(entries))}), entries...)
	return all, nil
}

func (p part) cubinEntry() ([]byte, error) {
	file, err := openELF(p.Image)
	if err != nil {
		return nil, err
	}
	h := entryHeader{Kind: kindCubin, Major: 1, Minor: uint16(file.ABIVersion)}
	var compat []byte
	if section := file.Section(".nv.compat"); section != nil && file.Section(".nv.merc.symtab") != nil {
		if compat, err = section.Data(); err != nil {
			return nil, err
		}
		h.Flags = flagFinalizable
	}
	return p.entry(h, compat, p.Image), nil
}

func (p part) ptxEntry() []byte {
	h := entryHeader{Kind: kindPTX}
	_, version, _ := bytes.Cut(p.ptx, []byte("\n.version "))
	_, _ = fmt.Fscanf(bytes.NewReader(version), "%d.%d", &h.Major, &h.Minor) // all PTX has one
	return p.entry(h, []byte{}, slices.Concat(p.ptx, []byte{0}))
}

// entry completes h. It writes no extra if that is nil.
func (p part) entry(h entryHeader, extra, payload []byte) []byte {
	payload = pad(slices.Clip(payload))
	h.Version, h.HeaderSize, h.Size, h.Arch = 0x101, uint32(binary.Size(h)), uint64(len(payload)), uint32(p.number())
	h.Flags |= flagLinux64
	switch p.arch[len(p.arch)-1] {
	case 'a':
		h.Flags |= flagArchSpecific
	case 'f':
		h.Flags |= flagFamilySpecific
	}
	if extra != nil {
		h.ExtraOffset = h.HeaderSize
		extra = pad(slices.Concat(encode([2]uint32{h.HeaderSize + 8, uint32(len(extra))}), []byte{0}, extra))
		h.HeaderSize += uint32(len(extra))
	}
	return slices.Concat(encode(h), extra, payload)
}

func encode[T fatbinHeader | entryHeader | [2]uint32](value T) []byte {
	data, _ := binary.Append(nil, binary.LittleEndian, value) // these types have a fixed size
	return data
}

// openELF also takes the cubins of CUDA 12, which put their release in e_version.
func openELF(image []byte) (*elf.File, error) {
	const versionOffset = 20
	if image = bytes.Clone(image); len(image) >= versionOffset+4 {
		binary.LittleEndian.PutUint32(image[versionOffset:], uint32(elf.EV_CURRENT))
	}
	return elf.NewFile(bytes.NewReader(image))
}

func pad(data []byte) []byte { return append(data, make([]byte, -len(data)&7)...) }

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
