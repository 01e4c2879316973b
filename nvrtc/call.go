package nvrtc

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/dl"
	"github.com/kernelc/kernelc/internal/nvidia/diagnostic"
	"github.com/kernelc/kernelc/internal/nvidia/nvrtccall"
)

// call makes another program's call again, as package nvrtccall describes. NVRTC
// gets the job's texts and options untouched, and sees the real files from job.Dir.
func (l *Library) call(ctx context.Context, job *cuda.Job) (*cuda.Output, error) {
	if !nvrtccall.Is(job.Options) || !l.api.traces {
		return nil, refuse(job.Name, fmt.Sprintf("NVRTC %s cannot emit %q", l.Version, job.Format), "")
	}
	lib, err := dl.Open(l.toolchain.Path) // the one that is loaded
	if err != nil {
		return nil, &cuda.ToolchainError{Problem: "cannot use " + l.toolchain.Path, Err: err}
	}
	getters := map[string]getter{}
	for _, kind := range nvrtccall.Kinds() {
		getters[kind] = getter{size: lib.Lookup("nvrtcGet" + kind + "Size"), data: lib.Lookup("nvrtcGet" + kind)}
	}

	v := &view{ctx: ctx, dir: job.Dir, blank: [1]byte{'\n'}, texts: map[string][]byte{}, verbatim: true}
	c := newCallee(job)
	return onThread(ctx, l.api.libc, job.CPUs, func() (*cuda.Output, error) {
		out, err := c.compile(l.api, v, getters)
		if v.fault != nil {
			return nil, refuse(c.name, v.fault.Error(), "check its permissions and its file system")
		}
		if err != nil {
			return nil, err
		}
		out.Read, out.Tried = v.trace.read, v.trace.tried()
		for _, path := range out.Tried {
			if differsByProcess(path) || !v.trace.files[path].present && isSpecial(path) {
				return nil, refuse(c.name, path+" is no ordinary file, so only the program itself can read it", "")
			}
		}
		return out, nil
	})
}

func differsByProcess(path string) bool {
	return strings.HasPrefix(path, "/proc/") || strings.HasPrefix(path, "/dev/") && !strings.HasPrefix(path+"/", "/dev/shm/")
}

func isSpecial(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.Mode().IsRegular() && !info.IsDir()
}

// A callee holds copies of a call's arguments, since an abandoned compile outlives its caller.
type callee struct {
	name, source                         string
	headerNames, headers, names, options []string
}

func newCallee(job *cuda.Job) *callee {
	c := &callee{name: job.Name, source: string(job.Source), names: slices.Clone(job.Names), options: slices.Clone(job.Options[1:])}
	c.headerNames = slices.Sorted(maps.Keys(job.Headers))
	for _, name := range c.headerNames {
		c.headers = append(c.headers, string(job.Headers[name]))
	}
	return c
}

// compile runs on the calling thread, which must be one of onThread's.
func (c *callee) compile(a *api, v *view, getters map[string]getter) (*cuda.Output, error) {
	defer a.enter(v)()
	var pins runtime.Pinner
	defer pins.Unpin()
	failure := func(status int32, log string) error {
		log = cmp.Or(log, a.describe(status))
		return &cuda.CompileError{Name: c.name, Diagnostics: diagnostic.Parse(log), Log: log}
	}

	var program uintptr
	status := call(a.create, uintptr(unsafe.Pointer(&program)), uintptr(unsafe.Pointer(dl.CString(c.source))), uintptr(unsafe.Pointer(dl.CString(c.name))),
		uintptr(len(c.headers)), uintptr(unsafe.Pointer(cStrings(&pins, c.headers))), uintptr(unsafe.Pointer(cStrings(&pins, c.headerNames))))
	if status != success {
		return nil, failure(status, "")
	}
	defer func() { call(a.destroy, uintptr(unsafe.Pointer(&program))) }()
	for _, name := range c.names {
		if status := call(a.addName, program, uintptr(unsafe.Pointer(dl.CString(name)))); status != success {
			return nil, failure(status, "")
		}
	}
	if a.setFlowCallback != 0 {
		cancelled := new(atomic.Uint32) // as in api.run
		pins.Pin(cancelled)
		defer context.AfterFunc(v.ctx, func() { cancelled.Store(1) })()
		call(a.setFlowCallback, program, a.libc.strlen, uintptr(unsafe.Pointer(cancelled)))
	}

	status = call(a.compile, program, uintptr(len(c.options)), uintptr(unsafe.Pointer(cStrings(&pins, c.options))))
	log := string(fetch(program, a.log))
	out := &cuda.Output{Log: strings.TrimRight(log, "\x00"), Symbols: map[string]string{}}
	if status != success {
		return nil, failure(status, out.Log)
	}
	for _, name := range c.names {
		var lowered uintptr
		if status := call(a.loweredName, program, uintptr(unsafe.Pointer(dl.CString(name))), uintptr(unsafe.Pointer(&lowered))); status != success {
			return nil, failure(status, "")
		}
		out.Symbols[name] = dl.GoString(cPointer[byte](lowered))
	}
	outputs := nvrtccall.Outputs{Log: nvrtccall.CutLog(log, c.name), Images: map[string][]byte{}}
	for kind, get := range getters {
		if image, ok := fetchExactly(program, get); ok {
			outputs.Images[kind] = image
		}
	}
	out.Image = outputs.Encode()
	return out, nil
}

// fetchExactly is fetch that tells an empty result from none.
func fetchExactly(program uintptr, get getter) (data []byte, ok bool) {
	var size uintptr
	if get.size == 0 || get.data == 0 || call(get.size, program, uintptr(unsafe.Pointer(&size))) != success {
		return nil, false
	}
	data = make([]byte, size+1)
	return data[:size], call(get.data, program, uintptr(unsafe.Pointer(&data[0]))) == success
}
