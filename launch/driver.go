// Package launch runs compiled kernels: devices, memory, streams, events,
// modules, graphs, and launches whose arguments are checked against the image.
//
// The CUDA driver is loaded by [Open] and not before. Each device is used
// through its primary context, so memory and streams mix with those of other
// CUDA libraries, and a context that one of them made current stays current.
//
// Any goroutine may call anything at any time, and none has to lock its thread.
// Using or closing something that is closed returns [ErrClosed]. Close waits for
// calls in progress, and for queued work that may still need what is closed.
// Memory from the pool is as safe without that wait: see [Stream.AllocPooled].
//
// Nothing is freed by the garbage collector. What a kernel does with its
// arguments is not checked. The driver must support CUDA 12 or later.
package launch

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/kernelc/kernelc/internal/base/dl"
	"github.com/kernelc/kernelc/internal/nvidia/libcuda"
)

const oldestVersion = 12000

// A Driver is the loaded CUDA driver and the devices that it shows this process.
type Driver struct {
	api     *api
	version int
	devices []*Device
	closed  atomic.Bool
}

// Open starts the system's driver, which takes some tenths of a second. Without
// a usable GPU the error is [ErrNoDevice], and also [ErrNoDriver] if that is why.
func Open() (*Driver, error) { return OpenLibrary(libcuda.Soname) }

// OpenLibrary is like [Open] for the driver library at path.
func OpenLibrary(path string) (*Driver, error) {
	lib, version, err := load(path)
	if err != nil {
		return nil, err
	}
	if version < oldestVersion {
		return nil, fmt.Errorf("%w: this one supports CUDA %s; install one for CUDA 12 or later", ErrNoDriver, versionText(version))
	}
	d := &Driver{version: version}
	if d.api, err = bind(lib); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoDriver, err)
	}
	var count int32
	err = d.api.init.call(0)
	if err == nil {
		err = d.api.deviceCount.call(uintptr(unsafe.Pointer(&count)))
	}
	if err != nil || count == 0 {
		return nil, noDevice(err)
	}
	for ordinal := range int(count) {
		device, err := describe(d, ordinal)
		if err != nil {
			return nil, fmt.Errorf("device %d: %w", ordinal, err)
		}
		d.devices = append(d.devices, device)
	}
	return d, nil
}

// load never unloads: the driver leaves threads and exit handlers behind.
func load(path string) (*dl.Library, int, error) {
	lib, err := dl.Open(path)
	if err != nil {
		return nil, 0, fmt.Errorf("%w: %w", ErrNoDriver, err)
	}
	var version int32
	getVersion := lookup(lib, "cuDriverGetVersion")
	if getVersion.addr == 0 {
		return nil, 0, fmt.Errorf("%w: %s is some other library", ErrNoDriver, path)
	}
	if err := getVersion.call(uintptr(unsafe.Pointer(&version))); err != nil {
		return nil, 0, fmt.Errorf("%w: %s: %w", ErrNoDriver, path, err)
	}
	return lib, int(version), nil
}

func noDevice(cause error) error {
	if code(cause) == codeStubLibrary {
		return fmt.Errorf("%w: %w", ErrNoDriver, cause)
	}
	err := ErrNoDevice
	if visible, ok := os.LookupEnv("CUDA_VISIBLE_DEVICES"); ok {
		err = fmt.Errorf("%w with CUDA_VISIBLE_DEVICES=%q", err, visible)
	}
	if cause != nil {
		err = fmt.Errorf("%w: %w", err, cause)
	}
	return err
}

// Version returns the newest CUDA that the driver supports, as 1000*major + 10*minor.
func (d *Driver) Version() int { return d.version }

func versionText(v int) string { return fmt.Sprintf("%d.%d", v/1000, v%1000/10) }

// Devices returns the visible devices by ordinal. There is at least one.
func (d *Driver) Devices() []*Device { return slices.Clone(d.devices) }

// Archs returns the distinct architectures of the visible devices, oldest first.
func (d *Driver) Archs() []string {
	var archs []string
	for _, device := range d.devices {
		archs = append(archs, device.Arch)
	}
	slices.SortFunc(archs, func(a, b string) int { return cmp.Or(len(a)-len(b), cmp.Compare(a, b)) })
	return slices.Compact(archs)
}

// Close frees whatever is still open on the devices, and lets go of their contexts.
func (d *Driver) Close() error {
	if d.closed.Swap(true) {
		return fmt.Errorf("driver: %w", ErrClosed)
	}
	var errs []error
	for _, device := range d.devices {
		errs = append(errs, device.close())
	}
	return errors.Join(errs...)
}
