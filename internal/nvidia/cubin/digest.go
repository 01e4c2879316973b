package cubin

import (
	"crypto/sha256"
	"debug/elf"
	"io"
	"strings"

	"github.com/kernelc/kernelc/internal/base/wire"
)

// CodeDigest returns a digest that two kernels share only if they do the same: they
// have the same place in images whose code, data and attributes are equal. What things
// are called does not count, nor does debugging information, so two instances of a
// template can be equal. An image that cannot be read counts byte for byte.
func CodeDigest(image []byte, symbol string) wire.Digest {
	w := wire.Labelled("machine code")
	if err := describeCode(&w, image, symbol); err != nil {
		w.Bytes(image)
		w.String(symbol)
	}
	return w.Sum()
}

func describeCode(w *wire.Writer, image []byte, symbol string) error {
	if _, err := Parse(image); err != nil {
		return err
	}
	f, err := OpenELF(image)
	if err != nil {
		return err
	}
	for _, s := range f.Sections {
		w.Uint(uint64(s.Type))
		if s.Type == elf.SHT_STRTAB || s.Type == elf.SHT_SYMTAB || s.Type == elf.SHT_NOTE || strings.Contains(s.Name, "debug_") {
			continue
		}
		for _, n := range [...]uint64{uint64(s.Flags), s.Size, uint64(s.Link), uint64(s.Info), s.Addralign} {
			w.Uint(n)
		}
		if s.Type != elf.SHT_NOBITS {
			content := sha256.New()
			if _, err := io.Copy(content, s.Open()); err != nil {
				return err
			}
			w.Bytes(content.Sum(nil))
		}
	}
	symbols, err := f.Symbols()
	for _, s := range symbols {
		for _, n := range [...]uint64{uint64(s.Info), uint64(s.Other), uint64(s.Section), s.Value, s.Size} {
			w.Uint(n)
		}
		w.Bool(s.Name == symbol)
		// The driver finds these by name, and so does a program that fills a variable.
		if s.Section == elf.SHN_UNDEF || elf.ST_BIND(s.Info) == elf.STB_GLOBAL && elf.ST_TYPE(s.Info) != elf.STT_FUNC {
			w.String(s.Name)
		}
	}
	return err
}
