package standin

import (
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/kernelc/kernelc/internal/base/dl"
)

// ErrNotLoaded is returned by Try.
var ErrNotLoaded = errors.New("the loader has not preloaded the stand-in for libnvrtc")

// Try checks the whole way from a program to the cache, by calling the NVRTC at a
// path as another program would. With no path, it checks only that the library is loaded.
//
// This process must have the environment of `kernelc run`, with KERNELC_CACHE_ONLY and an
// empty cache. kernelc then refuses the compile, which the real library would never do.
func Try(nvrtc string) error {
	if _, err := purego.Dlsym(purego.RTLD_DEFAULT, "kernelc_plain_dlsym"); err != nil {
		return ErrNotLoaded
	}
	if nvrtc == "" {
		return nil
	}
	library, err := purego.Dlopen(nvrtc, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return err
	}
	// Package dl would look past the stand-in.
	var create, compile, logSize, getLog uintptr
	for name, function := range map[string]*uintptr{"CreateProgram": &create, "CompileProgram": &compile, "GetProgramLogSize": &logSize, "GetProgramLog": &getLog} {
		if *function, err = purego.Dlsym(library, "nvrtc"+name); err != nil {
			return fmt.Errorf("%s: %w", nvrtc, err)
		}
	}
	var program, size uintptr
	purego.SyscallN(create, uintptr(unsafe.Pointer(&program)), uintptr(unsafe.Pointer(dl.CString(""))), 0, 0, 0, 0)
	purego.SyscallN(compile, program, 0, 0)
	purego.SyscallN(logSize, program, uintptr(unsafe.Pointer(&size)))
	log := make([]byte, size+1)
	purego.SyscallN(getLog, program, uintptr(unsafe.Pointer(&log[0])))
	if !strings.HasPrefix(string(log), refusal) {
		return errors.New("the stand-in left a test compile to the real library")
	}
	return nil
}
