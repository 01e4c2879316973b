package launch

import (
	"errors"
	"fmt"
	"unsafe"
)

// A Kernel is one entry point of a module.
type Kernel struct {
	module     *Module
	handle     uintptr
	name       string
	params     []param
	maxThreads int32
	static     int32 // bytes of shared memory
}

// Values of CUfunction_attribute.
const (
	kernelMaxThreads    = 0
	kernelStaticShared  = 1
	kernelDynamicShared = 8
	kernelLargeClusters = 14
)

// What a kernel may use without asking.
const defaultSharedBytes, portableCluster = 48 << 10, 8

func (k *Kernel) device() *Device { return k.module.res.device }

func (k *Kernel) readLimits() error {
	get := &k.device().api.getAttribute
	return errors.Join(
		get.call(uintptr(unsafe.Pointer(&k.maxThreads)), kernelMaxThreads, k.handle),
		get.call(uintptr(unsafe.Pointer(&k.static)), kernelStaticShared, k.handle))
}

func (k *Kernel) set(attribute, value int) error {
	d := k.device()
	return d.do(func() error {
		return d.api.setAttribute.call(k.handle, uintptr(attribute), uintptr(value))
	}, k.module.res)
}

// allowShared lets the kernel use that much dynamic shared memory. It asks for
// all there is, so that concurrent launches never lower each other's limit.
func (k *Kernel) allowShared(size int) error {
	most := k.device().MaxSharedBytes - int(k.static)
	switch {
	case size < 0 || size > most:
		return fmt.Errorf("%d bytes of dynamic shared memory: %v has room for %d", size, k.device(), most)
	case size+int(k.static) > defaultSharedBytes:
		return k.set(kernelDynamicShared, most)
	}
	return nil
}

// ActiveBlocks returns how many blocks of the given threads and dynamic shared
// memory one multiprocessor runs at once.
func (k *Kernel) ActiveBlocks(threads, sharedBytes int) (int, error) {
	if err := k.allowShared(sharedBytes); err != nil {
		return 0, err
	}
	d := k.device()
	var blocks int32
	err := d.do(func() error {
		return d.api.activeBlocks.call(uintptr(unsafe.Pointer(&blocks)), k.handle, uintptr(threads), uintptr(sharedBytes))
	}, k.module.res)
	return int(blocks), err
}

// BestBlock returns the threads per block that give the highest occupancy.
func (k *Kernel) BestBlock(sharedBytes int) (int, error) {
	if err := k.allowShared(sharedBytes); err != nil {
		return 0, err
	}
	d := k.device()
	var grid, threads int32
	err := d.do(func() error {
		return d.api.bestBlock.call(uintptr(unsafe.Pointer(&grid)), uintptr(unsafe.Pointer(&threads)), k.handle, 0, uintptr(sharedBytes), 0)
	}, k.module.res)
	return int(threads), err
}

// Launch checks the arguments and queues the kernel once. See [Kernel.Prepare].
func (k *Kernel) Launch(cfg Config, args ...any) error {
	call, err := k.Prepare(cfg, args...)
	if err != nil {
		return err
	}
	return call.Launch()
}
