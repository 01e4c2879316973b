package launch

import (
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"
)

// An Address is a pointer into device memory. It is the type to use for a
// pointer inside a struct that is passed to a kernel.
type Address uintptr

// A Buffer is anything that lives in one range of device memory, such as a
// [Memory] or a gpuarray.Array. As a kernel's argument it is a pointer.
type Buffer interface {
	Memory() *Memory
}

// A Memory is a range of device memory, together with the stream in whose order
// its contents are written and read.
type Memory struct {
	res     *resource // the allocation, or for a global its module
	owner   bool
	address Address
	size    int
	stream  *Stream
	// exported remembers the allocation's handle. It is nil for memory that is not ours to free.
	exported *atomic.Pointer[Export]
}

// Alloc allocates uninitialised memory that belongs to the default stream.
func (d *Device) Alloc(size int) (*Memory, error) { return d.stream.Alloc(size) }

// Alloc allocates uninitialised memory that belongs to s. It is aligned to 256 bytes.
func (s *Stream) Alloc(size int) (*Memory, error) {
	d := s.Device()
	if size < 0 {
		return nil, fmt.Errorf("allocate %d bytes: the size is negative", size)
	}
	m := &Memory{owner: true, size: size, stream: s, exported: new(atomic.Pointer[Export])}
	var err error
	m.res, err = d.create("memory", func() error {
		if size == 0 {
			return nil
		}
		return d.api.alloc.call(uintptr(unsafe.Pointer(&m.address)), uintptr(size))
	}, func() error {
		if size == 0 {
			return nil
		}
		d.drain()
		return d.api.free.call(uintptr(m.address))
	})
	if errors.Is(err, ErrOutOfMemory) {
		if free, e := d.FreeMemory(); e == nil {
			err = fmt.Errorf("%w; %d of %d bytes are free", err, free, d.Memory)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("allocate %d bytes on %v: %w", size, d, err)
	}
	return m, nil
}

// Wrap returns a view of memory that another library allocated on the device,
// and that it must not free while the view is used.
func (d *Device) Wrap(address Address, size int) (*Memory, error) {
	var base Address
	var length int
	if err := d.do(func() (err error) {
		base, length, err = d.allocation(address)
		return err
	}); err != nil {
		return nil, fmt.Errorf("wrap address %#x: %w", address, err)
	}
	whole := Memory{res: d.stream.res, address: base, size: length, stream: d.stream}
	return whole.Slice(int(address-base), size)
}

func (d *Device) allocation(address Address) (base Address, size int, err error) {
	err = d.api.addressRange.call(uintptr(unsafe.Pointer(&base)), uintptr(unsafe.Pointer(&size)), uintptr(address))
	return base, size, err
}

// Memory returns m, which makes it a [Buffer].
func (m *Memory) Memory() *Memory { return m }

// Device returns the device that holds the memory.
func (m *Memory) Device() *Device { return m.res.device }

// Address returns where the memory begins.
func (m *Memory) Address() Address { return m.address }

// Size returns the length in bytes.
func (m *Memory) Size() int { return m.size }

// Stream returns the stream that the memory belongs to. Code that is handed only
// a [Buffer] orders its work in this stream.
func (m *Memory) Stream() *Stream { return m.stream }

// Err returns [ErrClosed] once the memory has been freed, and nil until then.
func (m *Memory) Err() error {
	if err := m.res.hold(); err != nil {
		return err
	}
	m.res.release()
	return nil
}

// Slice returns a view of size bytes from offset on.
func (m *Memory) Slice(offset, size int) (*Memory, error) {
	if err := checkRange(offset, size, m.size); err != nil {
		return nil, err
	}
	return &Memory{res: m.res, address: m.address + Address(offset), size: size, stream: m.stream, exported: m.exported}, nil
}

func checkRange(offset, size, limit int) error {
	if offset < 0 || size < 0 || offset > limit || size > limit-offset {
		return fmt.Errorf("%d bytes at offset %d do not lie within %d bytes", size, offset, limit)
	}
	return nil
}

// On returns a view that belongs to another stream. It does not make that stream
// wait for earlier work: see [Stream.Wait].
func (m *Memory) On(s *Stream) *Memory {
	return &Memory{res: m.res, address: m.address, size: m.size, stream: s, exported: m.exported}
}

// Close waits for the device and frees the memory, which ends all its views. A
// view cannot be closed itself.
func (m *Memory) Close() error {
	if !m.owner {
		return errCloseView
	}
	return m.res.close()
}

var (
	errCloseView = errors.New("a view cannot be closed; close what it was made from")
	errNilBuffer = errors.New("the buffer is nil")
)

func memoryOf(b Buffer) (*Memory, error) {
	if b == nil || b.Memory() == nil {
		return nil, errNilBuffer
	}
	return b.Memory(), nil
}
