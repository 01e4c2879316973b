// Package dl loads C libraries at run time, so that one binary serves machines
// with and without CUDA or MPI and builds with no C headers.
package dl

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// A Library is an open shared library. It is safe for concurrent use.
type Library struct {
	Path   string
	handle uintptr
}

// Open loads a library by path or soname and keeps its symbols to itself.
func Open(path string) (*Library, error) { return open(path, purego.RTLD_NOW|purego.RTLD_LOCAL) }

// OpenGlobal loads a library whose plug-ins need to see its symbols.
func OpenGlobal(path string) (*Library, error) {
	return open(path, purego.RTLD_NOW|purego.RTLD_GLOBAL)
}

func open(path string, mode int) (*Library, error) {
	handle, err := purego.Dlopen(path, mode)
	if err != nil {
		return nil, fmt.Errorf("load %s: %w", path, err)
	}
	return &Library{Path: path, handle: handle}, nil
}

// Close unloads the library once nothing else holds it.
func (l *Library) Close() error { return purego.Dlclose(l.handle) }

// plainDlsym is 0 except under `kernelc run`. There dlsym leads to the stand-in for
// libnvrtc, which is no use to kernelc itself, and this function leads past it.
var plainDlsym = sync.OnceValue(func() uintptr {
	addr, _ := purego.Dlsym(purego.RTLD_DEFAULT, "kernelc_plain_dlsym") // mostly there is none
	return addr
})

// Lookup returns the address of a symbol, or 0 if the library lacks it.
func (l *Library) Lookup(name string) uintptr {
	if plain := plainDlsym(); plain != 0 {
		addr, _, _ := purego.SyscallN(plain, l.handle, uintptr(unsafe.Pointer(CString(name))))
		return addr
	}
	addr, _ := purego.Dlsym(l.handle, name) // with an error it is 0
	return addr
}

// Bind stores the address of each named symbol, and fails if one is missing.
func (l *Library) Bind(table map[string]*uintptr) error {
	for name, addr := range table {
		if *addr = l.Lookup(name); *addr == 0 {
			return fmt.Errorf("%s has no symbol %s", l.Path, name)
		}
	}
	return nil
}

// CString returns s as a C string. The caller keeps it alive while C uses it.
func CString(s string) *byte { return &append([]byte(s), 0)[0] }

// GoString copies a C string.
func GoString(p *byte) string { return unix.BytePtrToString(p) }
