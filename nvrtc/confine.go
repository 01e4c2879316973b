package nvrtc

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/internal/base/dl"
)

// A confinement gives a library in this process what a child process would have
// of its own: signal handlers, environment, working directory and private files.
//
// NVRTC behaves like the command-line compiler that it was made from. While it
// parses it takes over SIGINT and SIGTERM, and it puts Go's handlers back without
// SA_ONSTACK, which makes the next such signal fatal. It obeys NVRTC_APPEND_FLAGS
// and other variables. It matches headers in memory by their spelling alone, ahead
// of every directory. No option turns any of this off, so the few C functions
// involved are rebound. But for signal and dlopen, they differ from the real ones
// only on threads that have entered a view.
type confinement struct {
	libc    *libc
	imports []importSlot
	// builtins is the file to load when the library asks for its builtins. The
	// loader would settle for any loaded file with the same soname.
	builtins string
	views    sync.Map // thread id -> *view
	heap     heap
}

func confine(c *libc, lib *dl.Library, builtins string) (*confinement, error) {
	imports, err := importsOf(lib)
	if err != nil {
		return nil, fmt.Errorf("confine %s: %w", lib.Path, err)
	}
	f := &confinement{libc: c, imports: imports, builtins: builtins}
	fopen, stat := purego.NewCallback(f.fopen), purego.NewCallback(f.stat)
	versionedStat := purego.NewCallback(func(_ uintptr, name *byte, status *unix.Stat_t) int32 { return f.stat(name, status) })
	found, err := rebind(imports, map[string]uintptr{
		"signal":  purego.NewCallback(func(_, _ uintptr) uintptr { return 0 }), // SIG_DFL
		"getenv":  purego.NewCallback(f.getenv),
		"getcwd":  purego.NewCallback(f.getcwd),
		"dlopen":  purego.NewCallback(f.dlopen),
		"remove":  purego.NewCallback(f.remove),
		"mmap":    purego.NewCallback(f.mmap),
		"mkstemp": purego.NewCallback(f.mkstemp),
		"fopen":   fopen, "fopen64": fopen,
		"stat": stat, "stat64": stat,
		"__xstat": versionedStat, "__xstat64": versionedStat,
		"getc": c.getc, "_IO_getc": c.getc, // it reads every header byte by byte, and no two threads share a stream
	})
	if err == nil && !slices.Contains(found, "getenv") {
		err = errors.New("it does not import getenv")
	}
	if err != nil {
		return nil, fmt.Errorf("confine %s: %w", lib.Path, err)
	}
	return f, nil
}

// enter shows v to the calling thread, which must be one of onThread's.
func (f *confinement) enter(v *view) (leave func()) {
	thread := unix.Gettid()
	f.views.Store(thread, v)
	return func() { f.views.Delete(thread) }
}

func (f *confinement) view() *view {
	if v, ok := f.views.Load(unix.Gettid()); ok {
		return v.(*view)
	}
	return nil
}

func (f *confinement) getenv(name uintptr) uintptr {
	if f.view() != nil {
		return 0
	}
	return callPointer(f.libc.getenv, name)
}

func (f *confinement) getcwd(buffer, size uintptr) uintptr {
	v := f.view()
	if v == nil || buffer == 0 {
		return callPointer(f.libc.getcwd, buffer, size)
	}
	if uintptr(len(v.dir)) >= size {
		f.setErrno(syscall.ERANGE)
		return 0
	}
	copy(unsafe.Slice(cPointer[byte](buffer), size), v.dir+"\x00")
	return buffer
}

func (f *confinement) dlopen(name *byte, mode uintptr) uintptr {
	switch wanted := dl.GoString(name); {
	case strings.HasPrefix(wanted, "libnvrtc-builtins"):
		name = dl.CString(f.builtins)
	case strings.HasPrefix(wanted, "libcuda.") && f.view() != nil:
		return 0 // wanted only for the driver's cache of compiles
	}
	return callPointer(f.libc.dlopen, uintptr(unsafe.Pointer(name)), mode)
}

func (f *confinement) fopen(name, mode *byte) (stream uintptr) {
	open := func(path string) {
		flags := dl.CString(dl.GoString(mode) + "e") // kept from children that other goroutines start
		stream = callPointer(f.libc.fopen, uintptr(unsafe.Pointer(dl.CString(path))), uintptr(unsafe.Pointer(flags)))
	}
	switch v, path := f.view(), dl.GoString(name); {
	case v == nil:
		open(path)
	case path == endPath: // the whole prefix has been read
		v.identifiers = v.parsed.identifiers()
		f.setErrno(syscall.ENOENT)
	case path == pchPath && v.pch != nil:
		withPath(v.pch, open)
	case v.pch != nil && *mode != 'r' && isZerosFile(path):
		if fd, err := newZerosFile(); err == nil {
			defer unix.Close(fd)
			open(fmt.Sprint("/proc/self/fd/", fd))
		}
		if stream != 0 {
			v.zeros = new(call(f.libc.fileno, stream))
		}
	case *mode != 'r':
		open(v.absolute(path))
	default:
		text, err := v.readFile(path)
		if err != nil {
			f.setErrno(err)
			return 0
		}
		return callPointer(f.libc.fmemopen, uintptr(unsafe.Pointer(&text[0])), uintptr(len(text)), uintptr(unsafe.Pointer(mode)))
	}
	return stream
}

// mkstemp is how releases from 13.1 on make their file of zeros.
func (f *confinement) mkstemp(template *byte) int32 {
	if v := f.view(); v != nil && v.pch != nil && isZerosFile(dl.GoString(template)) {
		if fd, err := newZerosFile(); err == nil {
			v.zeros = new(int32(fd))
			return *v.zeros
		}
	}
	return call(f.libc.mkstemp, uintptr(unsafe.Pointer(template)))
}

func (f *confinement) stat(name *byte, status *unix.Stat_t) int32 {
	stat := unix.Stat
	if v := f.view(); v != nil {
		stat = v.stat
	}
	if err := stat(dl.GoString(name), status); err != nil {
		f.setErrno(err)
		return -1
	}
	return 0
}

// remove spares the precompiled header, which NVRTC removes before it writes it.
func (f *confinement) remove(name *byte) int32 {
	if dl.GoString(name) == pchPath {
		return 0
	}
	return call(f.libc.remove, uintptr(unsafe.Pointer(name)))
}

func (f *confinement) setErrno(err error) {
	errno := syscall.EIO
	errors.As(err, &errno)
	*cPointer[int32](callPointer(f.libc.errno)) = int32(errno)
}
