package toolkit

import (
	"os"
	"path/filepath"
)

// RealNVCCLink names a link that lies beside the nvcc of a mirror, and leads to
// the real one. A mirror is a directory that kernelc run makes for clients that
// look for a toolkit: it has links to all of one, but its nvcc calls kernelc.
const RealNVCCLink = ".real-nvcc"

// BehindMirror returns the nvcc that the one at path stands for, which is path itself outside a mirror.
func BehindMirror(path string) string {
	if real, err := os.Readlink(filepath.Join(filepath.Dir(path), RealNVCCLink)); err == nil {
		return real
	}
	return path
}
