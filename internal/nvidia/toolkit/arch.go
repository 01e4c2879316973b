package toolkit

import (
	"slices"
	"strings"

	"github.com/kernelc/kernelc/cuda"
)

// ParseArchs returns the distinct targets that some words name, as cuda.ParseArch spells them.
func ParseArchs(words []string) (archs []string, err error) {
	for _, word := range words {
		arch, err := cuda.ParseArch(word)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(archs, arch) {
			archs = append(archs, arch)
		}
	}
	return archs, nil
}

// ReleasesFor says which CUDA releases compile for a target such as sm_100a, as
// in "CUDA 12.8 or later". It returns "" if all do, or if none is known to.
func ReleasesFor(arch string) string {
	number, family := strings.CutSuffix(strings.TrimSuffix(strings.TrimPrefix(arch, "sm_"), "a"), "f")
	switch number {
	case "50", "52", "53", "60", "61", "62", "70", "72":
		return "CUDA 12"
	case "101":
		if family {
			return "CUDA 12.9"
		}
		return "CUDA 12.8 or 12.9"
	case "100", "120":
		if family {
			return "CUDA 12.9 or later"
		}
		return "CUDA 12.8 or later"
	case "103", "121":
		return "CUDA 12.9 or later"
	case "88", "110":
		return "CUDA 13.0 or later"
	}
	return ""
}
