package nvrtc

import (
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/internal/base/dl"
)

// An importSlot is the word in which a library keeps the address of something that it imports.
type importSlot struct {
	name     string
	addr     uintptr
	readOnly bool
}

// rebind makes a loaded library, and it alone, use other functions or variables in
// place of those that it imports by the given names. It rewrites the library's global
// offset table as the dynamic linker would have, and returns the names it found.
func rebind(slots []importSlot, functions map[string]uintptr) (found []string, err error) {
	for _, slot := range slots {
		if function, ok := functions[slot.name]; ok {
			if err := store(slot.addr, function, slot.readOnly); err != nil {
				return nil, fmt.Errorf("rebind %s: %w", slot.name, err)
			}
			found = append(found, slot.name)
		}
	}
	return found, nil
}

func importsOf(lib *dl.Library) ([]importSlot, error) {
	file, err := elf.Open(lib.Path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	symbols, err := file.DynamicSymbols()
	if err != nil {
		return nil, err
	}
	base, err := loadAddress(lib, symbols)
	if err != nil {
		return nil, err
	}

	var slots []importSlot
	for _, section := range file.Sections {
		if section.Type != elf.SHT_RELA { //nolint:misspell // relocations with addends
			continue
		}
		const size = int(unsafe.Sizeof(elf.Rela64{}))
		from := min(unnamedRelocations(file, section)*uint64(size), section.Size)
		table := make([]byte, section.Size-from)
		if _, err := io.ReadFull(io.NewSectionReader(section, int64(from), int64(len(table))), table); err != nil {
			return nil, err
		}
		for ; len(table) >= size; table = table[size:] {
			offset, index := file.ByteOrder.Uint64(table), int(elf.R_SYM64(file.ByteOrder.Uint64(table[8:])))
			if index == 0 || index > len(symbols) {
				continue
			}
			name := symbols[index-1].Name // DynamicSymbols leaves out symbol 0
			slots = append(slots, importSlot{name, base + uintptr(offset), isReadOnly(file, offset)})
		}
	}
	return slots, nil
}

// unnamedRelocations returns how many of a section's first relocations are known to name no symbol.
// In libnvrtc those are megabytes.
func unnamedRelocations(file *elf.File, section *elf.Section) uint64 {
	start, _ := file.DynValue(elf.DT_RELA) //nolint:misspell // without either, the whole section is read
	count, _ := file.DynValue(elf.DT_RELACOUNT)
	if len(count) == 0 || !slices.Contains(start, section.Addr) {
		return 0
	}
	return count[0]
}

// loadAddress returns where the library is mapped. All its functions must agree,
// which they do not if the loader handed out an older file of the same name.
func loadAddress(lib *dl.Library, symbols []elf.Symbol) (uintptr, error) {
	var bases []uintptr
	for _, symbol := range symbols {
		if symbol.Section == elf.SHN_UNDEF || elf.ST_TYPE(symbol.Info) != elf.STT_FUNC {
			continue
		}
		if addr := lib.Lookup(symbol.Name); addr != 0 {
			bases = append(bases, addr-uintptr(symbol.Value))
		}
	}
	bases = slices.Compact(bases)
	if len(bases) != 1 || bases[0]%uintptr(os.Getpagesize()) != 0 {
		return 0, errors.New("the code in memory is not that of the file")
	}
	return bases[0], nil
}

// isReadOnly reports whether the loader has protected the page of offset.
func isReadOnly(file *elf.File, offset uint64) bool {
	page := uint64(os.Getpagesize())
	return slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool {
		return p.Type == elf.PT_GNU_RELRO && p.Vaddr <= offset && offset < (p.Vaddr+p.Memsz)/page*page
	})
}

func store(addr, value uintptr, readOnly bool) error {
	if !readOnly {
		*cPointer[uintptr](addr) = value
		return nil
	}
	size := uintptr(os.Getpagesize())
	page := unsafe.Slice(cPointer[byte](addr/size*size), size)
	if err := unix.Mprotect(page, unix.PROT_READ|unix.PROT_WRITE); err != nil {
		return err
	}
	*cPointer[uintptr](addr) = value
	return unix.Mprotect(page, unix.PROT_READ)
}
