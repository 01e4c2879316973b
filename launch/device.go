package launch

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Device is one GPU or MIG instance. Its fields must not be changed. Its
// context is started by the first call that needs one.
type Device struct {
	Ordinal         int // among the visible devices
	Name            string
	UUID            string // "GPU-…" or "MIG-…", as nvidia-smi -L prints it
	MIG             bool
	BusID           string // PCI address, such as "0000:3b:00.0"
	Arch            string // such as "sm_90"
	Multiprocessors int
	Memory          int // bytes
	MaxSharedBytes  int // per block, static and dynamic together
	L2Bytes         int // the size of its L2 cache

	api           *api
	driverVersion int
	handle        uintptr
	life          lifetime
	stream        *Stream
	open          sync.Map // set of *resource
	reclaimers    sync.Map // set of pointers to the functions of OnOutOfMemory
	pool          pool
	captures      captures
	sharedEnds    sharedEnds

	starting sync.Mutex
	context  atomic.Uintptr
	frames   sync.Pool // of *frame
}

// Values of CUdevice_attribute.
const (
	deviceMultiprocessors = 16
	deviceL2Size          = 38
	deviceMajor           = 75
	deviceMinor           = 76
	deviceMaxShared       = 97
)

func describe(driver *Driver, ordinal int) (*Device, error) {
	a := driver.api
	var handle int32
	if err := a.deviceGet.call(uintptr(unsafe.Pointer(&handle)), uintptr(ordinal)); err != nil {
		return nil, err
	}
	d := &Device{Ordinal: ordinal, api: a, driverVersion: driver.version, handle: uintptr(handle), life: lifetime{what: "driver"}}
	d.stream = &Stream{res: &resource{device: d}}
	d.frames.New = func() any { return new(frame) }

	var (
		name, busID                           [256]byte
		uuid, physical                        [16]byte
		major, minor, sms, sharedSize, l2Size int32
	)
	attribute := func(value *int32, which uintptr) error {
		return a.deviceAttribute.call(uintptr(unsafe.Pointer(value)), which, d.handle)
	}
	if err := errors.Join(
		a.deviceName.call(uintptr(unsafe.Pointer(&name)), uintptr(len(name)), d.handle),
		a.deviceBusID.call(uintptr(unsafe.Pointer(&busID)), uintptr(len(busID)), d.handle),
		a.deviceUUID.call(uintptr(unsafe.Pointer(&uuid)), d.handle),
		a.physicalUUID.call(uintptr(unsafe.Pointer(&physical)), d.handle),
		a.deviceMemory.call(uintptr(unsafe.Pointer(&d.Memory)), d.handle),
		attribute(&major, deviceMajor),
		attribute(&minor, deviceMinor),
		attribute(&sms, deviceMultiprocessors),
		attribute(&sharedSize, deviceMaxShared),
		attribute(&l2Size, deviceL2Size),
	); err != nil {
		return nil, err
	}
	d.Name, d.BusID = unix.ByteSliceToString(name[:]), strings.ToLower(unix.ByteSliceToString(busID[:]))
	d.Arch = fmt.Sprintf("sm_%d%d", major, minor)
	d.Multiprocessors, d.MaxSharedBytes, d.L2Bytes = int(sms), int(sharedSize), int(l2Size)
	kind := "GPU"
	if uuid != physical || strings.Contains(d.Name, " MIG ") {
		kind, d.MIG = "MIG", true
	}
	d.UUID = fmt.Sprintf("%s-%x-%x-%x-%x-%x", kind, uuid[:4], uuid[4:6], uuid[6:8], uuid[8:10], uuid[10:])
	return d, nil
}

func (d *Device) String() string {
	return fmt.Sprintf("device %d (%s, %s)", d.Ordinal, d.Name, d.Arch)
}

// Do calls f on a locked thread on which the device's context is current. It is
// for calls into other libraries that expect one, such as a CUDA-aware MPI.
// f may use this package, but must not close the driver.
func (d *Device) Do(f func() error) error { return d.do(f) }

// Synchronize waits for all work on the device. Unlike [Stream.Synchronize], it
// cannot be cancelled.
func (d *Device) Synchronize() error {
	d.captures.gate.RLock()
	defer d.captures.gate.RUnlock()
	if d.captures.active > 0 {
		return fmt.Errorf("waiting for the device %w; do it before or after the capture", ErrCapture)
	}
	return d.do(func() error { return d.api.syncContext.call() })
}

// FreeMemory returns how many bytes of the device's memory no process uses.
func (d *Device) FreeMemory() (int, error) {
	var free, total int
	err := d.do(func() error {
		return d.api.memInfo.call(uintptr(unsafe.Pointer(&free)), uintptr(unsafe.Pointer(&total)))
	})
	return free, err
}

// do calls f with the context current, and keeps the device and what f uses open
// meanwhile. Nil entries of uses are skipped.
func (d *Device) do(f func() error, uses ...*resource) error {
	if err := d.life.hold(); err != nil {
		return err
	}
	defer d.life.release()
	held := 0
	defer func() {
		for _, r := range uses[:held] {
			if r != nil {
				r.release()
			}
		}
	}()
	for _, r := range uses {
		if r != nil {
			if err := r.hold(); err != nil {
				return err
			}
		}
		held++
	}
	return d.inContext(f)
}

// A frame is reusable heap memory for switching contexts without allocating.
type frame struct {
	current uintptr
	args    [1]uintptr
}

func (d *Device) inContext(f func() error) error {
	context, err := d.start()
	if err != nil {
		return err
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	fr := d.frames.Get().(*frame)
	fr.args[0] = uintptr(unsafe.Pointer(&fr.current))
	err = d.api.getContext.call(fr.args[:]...)
	previous := fr.current
	if err == nil && previous != context {
		fr.args[0] = context
		err = d.api.setContext.call(fr.args[:]...)
	}
	d.frames.Put(fr)
	if err != nil {
		return err
	}
	// A thread that had no context keeps ours, which saves two calls next time.
	if previous != context && previous != 0 {
		defer d.restore(previous)
	}
	return f()
}

// restore fails only for a context that no longer exists, which nobody can miss.
func (d *Device) restore(context uintptr) { _ = d.callWith(&d.api.setContext, context) }

// callWith calls a function of one handle without allocating.
func (d *Device) callWith(f *function, handle uintptr) error {
	fr := d.frames.Get().(*frame)
	defer d.frames.Put(fr)
	fr.args[0] = handle
	return f.call(fr.args[:]...)
}

// start retains the primary context. A failure is not remembered: memory may
// become free, and an exclusive device available.
func (d *Device) start() (uintptr, error) {
	if context := d.context.Load(); context != 0 {
		return context, nil
	}
	d.starting.Lock()
	defer d.starting.Unlock()
	context := d.context.Load()
	if context == 0 {
		if err := d.api.retainContext.call(uintptr(unsafe.Pointer(&context)), d.handle); err != nil {
			return 0, fmt.Errorf("start %v: %w", d, err)
		}
		d.context.Store(context)
	}
	return context, nil
}

func (d *Device) close() error {
	if err := d.life.end(); err != nil || d.context.Load() == 0 {
		return err
	}
	// Releasing is not enough: another library may keep the context alive.
	err := d.inContext(func() error {
		var first error
		for key := range d.open.Range {
			r := key.(*resource)
			_ = r.end() // a concurrent Close may have come this far, but no further
			first = cmp.Or(first, r.free())
		}
		d.open.Clear()
		return first
	})
	return errors.Join(err, d.api.releaseContext.call(d.handle))
}
