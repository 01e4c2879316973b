package nvrtc

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/dl"
)

// The compilers recurse once for each level of an expression or a template. Go's
// threads have the stack of "ulimit -s", and only 2 MiB where that is unlimited.
// A stack costs address space alone until it is used.
const (
	largestStack  = 1 << 30
	smallestStack = 16 << 20
)

// libc holds the C functions that this package calls, and the work that is
// waiting for a thread to start.
type libc struct {
	lock, unlock                                             uintptr
	attrInit, attrDestroy, attrStackSize, attrDetach, create uintptr
	fopen, fmemopen, dlopen, getenv, getcwd, errno, strlen   uintptr
	fclose, remove, stderr, mmap, fileno, mkstemp, getc      uintptr

	start   uintptr // the threads' start routine
	serial  atomic.Uintptr
	pending sync.Map // serial -> func()
}

// loadLibc runs once, since a callback can never be freed.
var loadLibc = sync.OnceValues(func() (*libc, error) {
	// Before glibc 2.34 these functions are spread over three libraries.
	c := new(libc)
	for name, table := range map[string]map[string]*uintptr{
		"libpthread.so.0": {
			"pthread_attr_init": &c.attrInit, "pthread_attr_destroy": &c.attrDestroy, "pthread_mutex_lock": &c.lock, "pthread_mutex_unlock": &c.unlock,
			"pthread_create":            &c.create,
			"pthread_attr_setstacksize": &c.attrStackSize, "pthread_attr_setdetachstate": &c.attrDetach,
		},
		"libdl.so.2": {"dlopen": &c.dlopen},
		"libc.so.6": {
			"fopen": &c.fopen, "fmemopen": &c.fmemopen, "getenv": &c.getenv, "getcwd": &c.getcwd,
			"__errno_location": &c.errno, "strlen": &c.strlen, "fclose": &c.fclose, "remove": &c.remove, "stderr": &c.stderr,
			"mmap": &c.mmap, "fileno": &c.fileno, "mkstemp": &c.mkstemp, "getc_unlocked": &c.getc,
		},
	} {
		lib, err := dl.Open(name)
		if err != nil {
			return nil, err
		}
		if err := lib.Bind(table); err != nil {
			return nil, err
		}
	}
	c.start = purego.NewCallback(func(serial uintptr) uintptr {
		work, _ := c.pending.LoadAndDelete(serial)
		work.(func())()
		return 0
	})
	return c, nil
})

// onThread runs work on a thread of its own, with a large stack and on cpus if
// there are any. When ctx ends it returns at once and leaves work running.
func onThread[T any](ctx context.Context, c *libc, cpus []int, work func() (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	var none T
	if ctx.Err() != nil {
		return none, context.Cause(ctx)
	}
	done := make(chan result, 1)
	err := c.spawn(func() {
		runOn(cpus)
		value, err := work()
		done <- result{value, err}
	})
	if err != nil {
		return none, &cuda.ToolchainError{Problem: "cannot start a thread for NVRTC", Hint: "check ulimit -u and ulimit -v", Err: err}
	}
	select {
	case r := <-done:
		if ctx.Err() == nil { // else the result may come of files that were withheld
			return r.value, r.err
		}
	case <-ctx.Done():
	}
	return none, context.Cause(ctx)
}

func (c *libc) spawn(work func()) error {
	const createDetached = 1
	serial := c.serial.Add(1)
	c.pending.Store(serial, work)

	attr, thread := new([16]uint64), new(uint64) // larger than any pthread_attr_t
	call(c.attrInit, uintptr(unsafe.Pointer(attr)))
	defer func() { call(c.attrDestroy, uintptr(unsafe.Pointer(attr))) }()
	call(c.attrDetach, uintptr(unsafe.Pointer(attr)), createDetached)
	var status int32
	for size := uintptr(largestStack); size >= smallestStack; size /= 4 {
		call(c.attrStackSize, uintptr(unsafe.Pointer(attr)), size)
		status = call(c.create, uintptr(unsafe.Pointer(thread)), uintptr(unsafe.Pointer(attr)), c.start, serial)
		if status == 0 {
			return nil
		}
	}
	c.pending.Delete(serial)
	return syscall.Errno(status)
}

func runOn(cpus []int) {
	if len(cpus) == 0 {
		return
	}
	var set unix.CPUSet
	for _, cpu := range cpus {
		set.Set(cpu)
	}
	_ = unix.SchedSetaffinity(0, &set) // where the system forbids it, the inherited cores will do
}

// call calls a C function that returns an int.
//
//go:uintptrescapes
func call(fn uintptr, args ...uintptr) int32 { return int32(callPointer(fn, args...)) }

// callPointer calls a C function that returns a pointer.
//
//go:uintptrescapes
func callPointer(fn uintptr, args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(fn, args...)
	return result
}

// cPointer converts an address of C memory.
func cPointer[T any](addr uintptr) *T { return *(**T)(unsafe.Pointer(&addr)) }

// cStrings returns a C array of C strings, which lives until pins are released.
func cStrings(pins *runtime.Pinner, texts []string) **byte {
	array := make([]*byte, len(texts)+1)
	for i, text := range texts {
		array[i] = dl.CString(text)
		pins.Pin(array[i])
	}
	pins.Pin(&array[0])
	return &array[0]
}

// fetch reads a result through a pair of functions that give its size and copy it.
// It returns nil if there is none, which an empty result is not.
func fetch(handle uintptr, get getter) []byte {
	var size uintptr
	if get.size == 0 || get.data == 0 || call(get.size, handle, uintptr(unsafe.Pointer(&size))) != 0 {
		return nil
	}
	data := make([]byte, size+1) // some sizes leave out the final NUL
	if call(get.data, handle, uintptr(unsafe.Pointer(&data[0]))) != 0 {
		return nil
	}
	return data[:size]
}

type getter struct{ size, data uintptr }
