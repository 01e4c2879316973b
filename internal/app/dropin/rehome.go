package dropin

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/base/paths"
)

// realPath returns the path by which cicc knows a source, if the source is a
// file that nvcc would take at its word.
func realPath(file string) (string, error) {
	dir, err := syscall.Getwd()
	if err != nil {
		return "", err
	}
	path, err := filepath.EvalSymlinks(paths.Join(dir, file))
	if err != nil {
		return "", err
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a regular file", path)
	}
	if !isOrdinary(path, " ") || !isOrdinary(dir, " ") {
		return "", fmt.Errorf("%s: %w", path, errSpecial)
	}
	return path, nil
}

// rehome returns the image that nvcc gives for the source at path, from one that
// it gave for a copy in another directory. They differ in the symbols of what has
// internal linkage, which any kernel on libcu++ has. Those hold
//
//	"_" CRC "_" LENGTH "_" NAME "_"
//
// where CRC is the CRC-32 of the real path in eight hexadecimal digits, and NAME
// is its last element with "_" for all but letters and digits.
func rehome(image []byte, format compiler.Format, path string) ([]byte, error) {
	name := []byte(filepath.Base(path))
	for i, c := range name {
		if !isNameByte(c) {
			name[i] = '_'
		}
	}
	tail := fmt.Appendf(nil, "_%d_%s_", len(name), name)
	crc := fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(path)))

	places := foreignSums(image, crc, tail)
	switch {
	case places == nil || format == compiler.Preprocessed:
		return image, nil
	case format == compiler.Object: // its host code and its fatbin agree, and no other object sees these names
		return image, nil
	case format == compiler.Fatbin:
		return nil, errors.New("the symbols in the fatbin's compressed members name another directory")
	}
	image = bytes.Clone(image)
	for _, at := range places {
		copy(image[at:], crc)
	}
	return image, nil
}

// foreignSums returns the offsets of the sums, other than crc, that precede tail.
func foreignSums(image []byte, crc string, tail []byte) (offsets []int) {
	for from := 0; ; {
		i := bytes.Index(image[from:], tail)
		if i < 0 {
			return offsets
		}
		at := from + i - len(crc)
		from += i + 1
		if at < 1 || image[at-1] != '_' {
			continue
		}
		if sum := string(image[at:][:len(crc)]); sum != crc && strings.Trim(sum, "0123456789abcdef") == "" {
			offsets = append(offsets, at)
		}
	}
}
