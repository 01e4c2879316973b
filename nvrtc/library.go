package nvrtc

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"slices"
	"sync"
	"unsafe"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/dl"
)

// A Library is a loaded NVRTC. It is safe for concurrent use.
type Library struct {
	// Version is the compiler's own, such as "13.0.88". Open never leaves it empty.
	Version string
	// Archs are the targets that it supports, such as "sm_90" and "sm_90a".
	Archs []string

	toolchain Toolchain
	api       *api
	builtins  map[string][]byte
	hostDirs  []string // those of IncludeDirs that hold the host's C library too
	headers   *headerCache
	logger    *slog.Logger
}

// Open loads the library. It fails if the process has loaded other code from the
// same paths, since the loader would hand that out again. logger may be nil.
func (t *Toolchain) Open(logger *slog.Logger) (*Library, error) {
	l, err := t.Load(logger)
	if err != nil {
		return nil, err
	}
	found := l.api.probed()
	if found.err != nil {
		return nil, found.err
	}
	l.Version = found.version
	return l, nil
}

// Load is Open without the wait for its test compile, and so leaves Version empty. The first
// Compile waits instead, and checks a precompiled header meanwhile.
func (t *Toolchain) Load(logger *slog.Logger) (*Library, error) {
	var paths []string
	for _, program := range t.Programs {
		paths = append(paths, program.Path)
	}
	if len(paths) != 2 {
		return nil, &cuda.ToolchainError{Problem: "an NVRTC toolchain must come from Find"}
	}
	a, err := compilers.load(paths, loadCompiler)
	if err != nil {
		return nil, err
	}
	return &Library{
		Archs:     slices.Clone(a.archs),
		toolchain: *t,
		api:       a,
		builtins:  t.Builtins(),
		hostDirs:  slices.DeleteFunc(slices.Clone(t.IncludeDirs), func(dir string) bool { return !isFile(dir + "/stdint.h") }),
		headers:   newHeaderCache(),
		logger:    cmp.Or(logger, slog.New(slog.DiscardHandler)),
	}, nil
}

// Close frees the precompiled headers. Compiles in progress are not disturbed.
func (l *Library) Close() error {
	l.headers.close()
	return nil
}

// These mirror the dynamic loader's own list, which is one for the process.
var (
	compilers registry[*api]
	linkers   registry[*linker]
)

// A registry loads each library once, and knows which files it came from.
type registry[T any] struct {
	mu     sync.Mutex
	loaded []loaded[T]
	files  map[string]os.FileInfo // by every path that has been asked for
}

type loaded[T any] struct {
	value T
	files []os.FileInfo
}

// load returns the library at paths[0], which goes with the files at the other paths.
func (r *registry[T]) load(paths []string, load func(paths []string) (T, error)) (T, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var none T
	files := make([]os.FileInfo, len(paths))
	for i, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			return none, &cuda.ToolchainError{Problem: "cannot load " + path, Err: err}
		}
		if old, seen := r.files[path]; seen && !sameCode(old, info) {
			return none, errReplaced(path)
		}
		files[i] = info
	}
	// The loader knows a library by its inode, so a hard link leads to the loaded one.
	known := slices.IndexFunc(r.loaded, func(l loaded[T]) bool { return os.SameFile(l.files[0], files[0]) })
	if known < 0 {
		value, err := load(paths)
		if err != nil {
			return none, errUnusable(paths[0], err)
		}
		known, r.loaded = len(r.loaded), append(r.loaded, loaded[T]{value, files})
	}
	if r.files == nil {
		r.files = make(map[string]os.FileInfo)
	}
	for i, path := range paths {
		if !sameCode(r.loaded[known].files[i], files[i]) {
			return none, errReplaced(path)
		}
		r.files[path] = files[i]
	}
	return r.loaded[known].value, nil
}

// sameCode ignores times: touching a file or linking to it changes no code.
func sameCode(a, b os.FileInfo) bool { return os.SameFile(a, b) && a.Size() == b.Size() }

func errUnusable(path string, err error) error {
	return &cuda.ToolchainError{Problem: "cannot use " + path, Hint: "reinstall it, or set KERNELC_NVRTC to another NVRTC", Err: err}
}

func errReplaced(path string) error {
	return &cuda.ToolchainError{
		Problem: path + " was replaced after this process loaded it",
		Hint:    "restart the program to compile with the new one",
	}
}

// api is libnvrtc in this process.
type api struct {
	*confinement
	path    string
	release release
	archs   []string

	probing sync.Mutex
	found   findings // see probed

	create, destroy, compile, addName, loweredName, errorString uintptr
	log, ptx, cubin, ltoir                                      getter
	setFlowCallback, pchStatus                                  uintptr // zero before 12.8
}

func loadCompiler(paths []string) (*api, error) {
	c, err := loadLibc()
	if err != nil {
		return nil, err
	}
	lib, err := dl.Open(paths[0])
	if err != nil {
		return nil, err
	}
	if _, err := dl.Open(paths[1]); err != nil { // held, so that it stays the file that was checked
		return nil, err
	}
	a := &api{path: lib.Path, setFlowCallback: lib.Lookup("nvrtcSetFlowCallback"), pchStatus: lib.Lookup("nvrtcGetPCHCreateStatus")}
	var version, countArchs, listArchs uintptr
	err = lib.Bind(map[string]*uintptr{
		"nvrtcVersion": &version, "nvrtcGetErrorString": &a.errorString,
		"nvrtcGetNumSupportedArchs": &countArchs, "nvrtcGetSupportedArchs": &listArchs,
		"nvrtcCreateProgram": &a.create, "nvrtcDestroyProgram": &a.destroy, "nvrtcCompileProgram": &a.compile,
		"nvrtcAddNameExpression": &a.addName, "nvrtcGetLoweredName": &a.loweredName,
		"nvrtcGetProgramLogSize": &a.log.size, "nvrtcGetProgramLog": &a.log.data,
		"nvrtcGetPTXSize": &a.ptx.size, "nvrtcGetPTX": &a.ptx.data,
		"nvrtcGetCUBINSize": &a.cubin.size, "nvrtcGetCUBIN": &a.cubin.data,
	})
	if err != nil {
		return nil, err
	}
	a.ltoir = getter{
		size: cmp.Or(lib.Lookup("nvrtcGetLTOIRSize"), lib.Lookup("nvrtcGetNVVMSize")),
		data: cmp.Or(lib.Lookup("nvrtcGetLTOIR"), lib.Lookup("nvrtcGetNVVM")),
	}
	if a.confinement, err = confine(c, lib, paths[1]); err != nil {
		return nil, err
	}

	return onThread(context.Background(), c, nil, func() (*api, error) {
		defer a.enter(newView(context.Background(), &cuda.Job{}, nil))()
		var major, minor, count int32
		call(version, uintptr(unsafe.Pointer(&major)), uintptr(unsafe.Pointer(&minor)))
		a.release = release(100*major + minor)
		call(countArchs, uintptr(unsafe.Pointer(&count)))
		numbers := make([]int32, count+1)
		call(listArchs, uintptr(unsafe.Pointer(&numbers[0])))
		a.archs = a.release.archNames(numbers[:count])
		if setHeapSize := lib.Lookup("nvrtcSetPCHHeapSize"); setHeapSize != 0 {
			call(setHeapSize, heapSize) // on failure, large headers are not precompiled
		}
		go a.probed()
		return a, nil
	})
}
