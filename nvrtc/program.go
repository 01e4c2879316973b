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
	identifiers       nameSet // those of the prefix that was precompiled
	trace             trace
}

// run compiles on the calling thread, which must be one of onThread's.
func (a *api) run(v *view, u unit) (r result) {
	in := invocation{name: u.name, source: u.source, options: u.options, names: u.names, spell: cmdline.AddressOf}
	r.status, r.symbols = a.invoke(v, &in, func(program uintptr, compiled bool) {
		r.log = string(trimNUL(fetch(program, a.log)))
		r.trace, r.identifiers, r.needsPlain = v.trace, v.identifiers, v.needsPlain
		r.pchCreated = a.pchStatus != 0 && call(a.pchStatus, program) == success
		if compiled {
			r.ptx, r.cubin, r.ltoir = trimNUL(fetch(program, a.ptx)), fetch(program, a.cubin), fetch(program, a.ltoir)
		}
	})
	return r
}

// An invocation is the arguments of NVRTC's functions for one program. They are
// copies, since an abandoned compile outlives its caller.
type invocation struct {
	name, source                         string
	headerNames, headers, names, options []string
	// spell turns one of names into an expression for NVRTC.
	spell func(name string) string
}

// invoke compiles a program, and lets read fetch what it gave. It returns the first
// status that is no success, or else the symbol of each name.
func (a *api) invoke(v *view, in *invocation, read func(program uintptr, compiled bool)) (status int32, symbols map[string]string) {
	defer a.enter(v)()
	var pins runtime.Pinner
	defer pins.Unpin()

	var program uintptr
	status = call(a.create, uintptr(unsafe.Pointer(&program)), uintptr(unsafe.Pointer(dl.CString(in.source))), uintptr(unsafe.Pointer(dl.CString(in.name))),
		uintptr(len(in.headers)), uintptr(unsafe.Pointer(cStrings(&pins, in.headers))), uintptr(unsafe.Pointer(cStrings(&pins, in.headerNames))))
	if status != success {
		return status, nil
	}
	defer func() { call(a.destroy, uintptr(unsafe.Pointer(&program))) }()
	for _, name := range in.names {
		if status := call(a.addName, program, uintptr(unsafe.Pointer(dl.CString(in.spell(name))))); status != success {
			return status, nil
		}
	}
	if a.setFlowCallback != 0 {
		// The callback must return 1 to cancel and else 0, as strlen does of this word.
		cancelled := new(atomic.Uint32)
		pins.Pin(cancelled)
		defer context.AfterFunc(v.ctx, func() { cancelled.Store(1) })()
		call(a.setFlowCallback, program, a.libc.strlen, uintptr(unsafe.Pointer(cancelled)))
	}

	status = call(a.compile, program, uintptr(len(in.options)), uintptr(unsafe.Pointer(cStrings(&pins, in.options))))
	read(program, status == success)
	if status != success || len(in.names) == 0 {
		return status, nil
	}
	symbols = map[string]string{}
	for _, name := range in.names {
		var lowered uintptr
		if status := call(a.loweredName, program, uintptr(unsafe.Pointer(dl.CString(in.spell(name)))), uintptr(unsafe.Pointer(&lowered))); status != success {
			return status, nil
		}
		symbols[name] = dl.GoString(cPointer[byte](lowered))
	}
	return success, symbols
}

func (a *api) describe(status int32) string {
	return dl.GoString(cPointer[byte](callPointer(a.errorString, uintptr(status))))
}

func trimNUL(text []byte) []byte { return bytes.TrimRight(text, "\x00") }
