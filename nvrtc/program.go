package nvrtc

import (
	"bytes"
	"context"
	"runtime"
	"sync/atomic"
	"unsafe"

	"github.com/kernelc/kernelc/internal/base/dl"
	"github.com/kernelc/kernelc/internal/nvidia/cmdline"
)

// The values of nvrtcResult that are told apart.
const (
	success           = 0
	invalidOption     = 5
	compilationFailed = 6
	invalidName       = 10
)

// A unit is what one call of nvrtcCompileProgram is given.
type unit struct {
	name, source   string
	options, names []string
	// implicit is the text that is read before all else; see compileWithImplicitNames.
	implicit string
	// defines is the text at definesPath; see split.
	defines string
	debug   bool // the options put name into the image
}

// A result is what it gives back.
type result struct {
	status            int32
	log               string
	ptx, cubin, ltoir []byte
	symbols           map[string]string
	pchCreated        bool
	needsPlain        bool    // see view
	identifiers       nameSet // those in the header that was created
	trace             trace
}

// run compiles on the calling thread, which must be one of onThread's.
func (a *api) run(v *view, u unit) result {
	defer a.enter(v)()
	var pins runtime.Pinner
	defer pins.Unpin()

	var program uintptr
	status := call(a.create, uintptr(unsafe.Pointer(&program)),
		uintptr(unsafe.Pointer(dl.CString(u.source))), uintptr(unsafe.Pointer(dl.CString(u.name))), 0, 0, 0)
	if status != success {
		return result{status: status}
	}
	defer func() { call(a.destroy, uintptr(unsafe.Pointer(&program))) }()

	for _, name := range u.names {
		if status := call(a.addName, program, uintptr(unsafe.Pointer(dl.CString(cmdline.AddressOf(name))))); status != success {
			return result{status: status}
		}
	}
	if a.setFlowCallback != 0 {
		// The callback must return 1 to cancel and else 0, as strlen does of this word.
		cancelled := new(atomic.Uint32)
		pins.Pin(cancelled)
		defer context.AfterFunc(v.ctx, func() { cancelled.Store(1) })()
		call(a.setFlowCallback, program, a.libc.strlen, uintptr(unsafe.Pointer(cancelled)))
	}

	r := result{status: call(a.compile, program, uintptr(len(u.options)), uintptr(unsafe.Pointer(cStrings(&pins, u.options))))}
	r.log = string(trimNUL(fetch(program, a.log)))
	r.trace, r.identifiers, r.needsPlain = v.trace, v.identifiers, v.needsPlain
	if r.status != success {
		return r
	}
	r.ptx, r.cubin = trimNUL(fetch(program, a.ptx)), fetch(program, a.cubin)
	if a.ltoir.size != 0 {
		r.ltoir = fetch(program, a.ltoir)
	}
	r.pchCreated = a.pchStatus != 0 && call(a.pchStatus, program) == success
	for _, name := range u.names {
		var lowered uintptr
		r.status = call(a.loweredName, program, uintptr(unsafe.Pointer(dl.CString(cmdline.AddressOf(name)))), uintptr(unsafe.Pointer(&lowered)))
		if r.status != success {
			return r
		}
		if r.symbols == nil {
			r.symbols = make(map[string]string)
		}
		r.symbols[name] = dl.GoString(cPointer[byte](lowered))
	}
	return r
}

func (a *api) describe(status int32) string {
	return dl.GoString(cPointer[byte](callPointer(a.errorString, uintptr(status))))
}

func trimNUL(text []byte) []byte { return bytes.TrimRight(text, "\x00") }
