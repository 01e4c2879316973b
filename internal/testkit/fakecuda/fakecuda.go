// Package fakecuda is a stand-in for the CUDA driver, for tests on machines
// without a GPU. It is a real shared library, so the bindings run as they are.
//
// It is strict where the driver is lenient. Every call checks its context and
// handles. Queued work runs only when something waits for it, so a missing wait
// gives wrong bytes every time. Device memory starts out as garbage and faults
// when the host touches it. CUDA_VISIBLE_DEVICES and IPC between processes work,
// and so do graphs, whose captures are spoiled by the same calls as the driver's.
//
// It cannot run machine code: [Driver.Emulate] builds kernels for the host. It
// shows nothing about speed, or about races between a kernel's threads.
package fakecuda

import (
	"cmp"
	"embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"github.com/ebitengine/purego"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/base/dl"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
	"github.com/kernelc/kernelc/launch"
)

//go:embed driver emulate
var sources embed.FS

const soname = "libcuda.so.1"

// PTX is an image that every stand-in device loads, for tests that have no use
// for a compiler. Like any image, it offers all the emulated kernels.
const PTX = ".version 8.0\n.target sm_50\n"

// Config describes a stand-in machine.
type Config struct {
	Archs      []string // one device each; by default one sm_90
	Version    int      // by default 13000
	Memory     int      // bytes of each device; by default 4 GiB
	MIG        bool     // the devices are MIG instances
	HostAccess bool     // the host may touch device memory, as a CUDA-aware MPI seems to
	ExactClock bool     // events count only the time that emulated threads pass to __nanosleep
}

// A Driver is one copy of the library, with state of its own.
type Driver struct {
	Path string
}

// New puts a stand-in driver into a temporary directory.
func New(t testing.TB, cfg Config) *Driver {
	t.Helper()
	return NewIn(t, t.TempDir(), cfg)
}

// NewIn is like [New] with a given directory, such as one that several nodes see.
func NewIn(t testing.TB, dir string, cfg Config) *Driver {
	t.Helper()
	version := cmp.Or(cfg.Version, 13000)
	args := []string{"gcc", "-O1", "-I" + cudaInclude(t),
		"driver/device.c", "driver/stream.c", "driver/memory.c", "driver/module.c", "driver/graph.c"}
	if version < 12040 {
		args = append(args, "-DNO_PARAM_INFO")
	}
	d := &Driver{Path: filepath.Join(dir, soname)}
	testenv.WriteFile(t, d.Path, string(build(t, "", args...)))
	number := map[bool]int{true: 1}
	testenv.WriteFile(t, filepath.Join(dir, "settings"), fmt.Sprintf("archs=%s\nversion=%d\nmemory=%d\nmig=%d\nhostaccess=%d\nexactclock=%d\n",
		strings.ReplaceAll(cmp.Or(strings.Join(cfg.Archs, " "), "90"), "sm_", ""),
		version, cmp.Or(cfg.Memory, 4<<30), number[cfg.MIG], number[cfg.HostAccess], number[cfg.ExactClock]))
	return d
}

// Inherited returns the stand-in of a process that was started with [Driver.Env].
func Inherited() *Driver { return &Driver{Path: soname} }

// Env returns the variables with which a child's [launch.Open] finds this driver.
func (d *Driver) Env() []string {
	return []string{"LD_LIBRARY_PATH=" + strings.TrimSuffix(filepath.Dir(d.Path)+":"+os.Getenv("LD_LIBRARY_PATH"), ":")}
}

// Open opens the driver in this process until the test ends.
func (d *Driver) Open(t testing.TB) *launch.Driver {
	t.Helper()
	driver, err := launch.OpenLibrary(d.Path)
	require.NoError(t, err)
	t.Cleanup(func() { _ = driver.Close() })
	return driver
}

// Emulate builds CUDA source for the host, and makes the named kernels (such as
// "fill" or "step<float>") and all variables available in every module. The
// source may use __syncthreads and shared memory; emulate/emulate.h has the whole list.
// A misaligned access ends the process.
func (d *Driver) Emulate(t testing.TB, source string, kernels ...string) {
	t.Helper()
	var unit strings.Builder
	unit.WriteString(source + "\nextern \"C\" { fake_kernel fake_kernels[] = {\n")
	for _, name := range kernels {
		fmt.Fprintf(&unit, "fake::describe(&%s),\n", name)
	}
	unit.WriteString("{}}; }\n")
	library := build(t, unit.String(), "g++", "-std=c++20", "-w", "-U_FORTIFY_SOURCE", "-fno-strict-aliasing", "-fno-gnu-unique",
		"-fsanitize=alignment", "-fsanitize-undefined-trap-on-error", "-Iemulate", "-include", "emulate.h", "-xc++", "-")
	file, err := os.CreateTemp(filepath.Dir(d.Path), "kernels-*.so")
	require.NoError(t, err)
	require.NoError(t, file.Close())
	testenv.WriteFile(t, file.Name(), string(library))
}

// A Fault makes a driver function fail.
type Fault struct {
	Func  string // its name, or the beginning of it
	Code  int    // the CUresult; 0 ends the fault
	After int    // calls that succeed first
}

func (f Fault) spec() string { return fmt.Sprintf("%s %d %d", cmp.Or(f.Func, "-"), f.Code, f.After) }

// Env returns the variable that gives a child process the fault.
func (f Fault) Env() string { return "FAKECUDA_FAIL=" + f.spec() }

// Fail gives this process a fault, in place of any before.
func (d *Driver) Fail(t testing.TB, f Fault) {
	t.Helper()
	purego.SyscallN(d.Symbol(t, "fake_fail"), uintptr(unsafe.Pointer(dl.CString(f.spec()))))
}

// Stall makes every poll of unfinished work say "not ready" until resume is called.
func (d *Driver) Stall(t testing.TB) (resume func()) {
	t.Helper()
	stall := d.Symbol(t, "fake_stall")
	purego.SyscallN(stall, 1)
	return func() { purego.SyscallN(stall, 0) }
}

// Counts is what a process holds now, and how many launches it has made.
type Counts struct {
	Contexts, Allocations, Imports, PinnedBytes, Streams, Events, Modules, Graphs, Launches int64
}

// Counts returns the counts of this process.
func (d *Driver) Counts(t testing.TB) Counts {
	t.Helper()
	var c Counts
	purego.SyscallN(d.Symbol(t, "fake_counts"), uintptr(unsafe.Pointer(&c)))
	return c
}

// Symbol returns the address of a function, for a test that plays another CUDA library.
func (d *Driver) Symbol(t testing.TB, name string) uintptr {
	t.Helper()
	lib, err := dl.Open(d.Path)
	require.NoError(t, err)
	addr := lib.Lookup(name)
	require.NotZero(t, addr, "%s has no %s", d.Path, name)
	return addr
}

func cudaInclude(t testing.TB) string {
	t.Helper()
	for _, pattern := range []string{"include/cuda.h", "targets/*/include/cuda.h"} {
		if found, _ := filepath.Glob(filepath.Join(testenv.Toolkit(t), pattern)); len(found) > 0 {
			return filepath.Dir(found[0])
		}
	}
	testenv.Missing(t, "cuda.h")
	return ""
}

// builds holds a func() ([]byte, error) for each library, which a process builds once.
var builds sync.Map

func build(t testing.TB, stdin string, command ...string) []byte {
	t.Helper()
	once, _ := builds.LoadOrStore(fmt.Sprint(command, stdin), sync.OnceValues(func() ([]byte, error) {
		dir := t.TempDir()
		if err := os.CopyFS(dir, sources); err != nil {
			return nil, err
		}
		// -Bsymbolic keeps each copy's calls and data to itself.
		cmd := exec.CommandContext(t.Context(), command[0], append(command[1:], "-shared", "-fPIC", "-Wl,-Bsymbolic", "-o", "out.so")...)
		cmd.Dir, cmd.Stdin = dir, strings.NewReader(stdin)
		if out, err := cmd.CombinedOutput(); err != nil {
			return nil, fmt.Errorf("%v: %w\n%s", cmd, err, out)
		}
		return os.ReadFile(filepath.Join(dir, "out.so"))
	}))
	library, err := once.(func() ([]byte, error))()
	require.NoError(t, err)
	return library
}
