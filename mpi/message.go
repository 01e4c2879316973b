package mpi

import (
	"context"
	"fmt"
	"math"
	"unsafe"
)

// Wildcards for the source and the tag of a receive.
const (
	AnySource = -1
	AnyTag    = -1
)

// Send sends data to a rank, and returns when data may be changed. That may be
// only once the rank receives it. Every library allows tags from 0 to 32767.
func (c *Comm) Send(ctx context.Context, data []byte, dest, tag int) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	_, err := c.Isend(data, dest, tag).Wait(ctx)
	return err
}

// Recv receives one message of any length. If the context ends before a message
// arrives, none is consumed; if it ends in the middle of one, that one is lost.
func (c *Comm) Recv(ctx context.Context, source, tag int) ([]byte, Status, error) {
	if err := ctx.Err(); err != nil {
		return nil, Status{}, err
	}
	r := c.post(&Request{anyLength: true}, source, tag)
	status, err := r.Wait(ctx)
	if err != nil && ctx.Err() != nil {
		r.Cancel()
		if done, late, failure := r.poll(); done && failure == nil {
			status, err = late, nil // it arrived just as the context ended
		}
	}
	if err != nil {
		return nil, Status{}, err
	}
	return r.data, status, nil
}

// Isend begins to send data to a rank.
func (c *Comm) Isend(data []byte, dest, tag int) *Request {
	r := &Request{size: len(data)}
	r.addr = pin(r, data)
	return c.send(r, dest, tag)
}

// Irecv begins to receive a message into buf. A longer one is dropped, leaves
// buf as it was, and fails with [ErrTruncated].
func (c *Comm) Irecv(buf []byte, source, tag int) *Request {
	r := &Request{size: len(buf)}
	r.addr = pin(r, buf)
	return c.post(r, source, tag)
}

// DeviceMemory is memory on a GPU. A library without [CUDASupport] crashes on
// it; package gpumpi is the safe way to send it.
type DeviceMemory struct {
	Addr uintptr
	Len  int
	// Do runs a function with the device's context current, as launch.Device.Do
	// does. From then on every call into MPI goes through it, since a CUDA-aware
	// library expects a context whenever it runs. A process can use only one device so.
	Do func(func() error) error
}

func (m DeviceMemory) enter() { process.device.Store(new(deviceScope(m.Do))) }

func currentDevice() deviceScope {
	if scope := process.device.Load(); scope != nil {
		return *scope
	}
	return nil
}

// IsendDevice is [Comm.Isend] from device memory.
func (c *Comm) IsendDevice(m DeviceMemory, dest, tag int) *Request {
	m.enter()
	return c.send(&Request{addr: m.Addr, size: m.Len}, dest, tag)
}

// IrecvDevice is [Comm.Irecv] into device memory.
func (c *Comm) IrecvDevice(m DeviceMemory, source, tag int) *Request {
	m.enter()
	return c.post(&Request{addr: m.Addr, size: m.Len}, source, tag)
}

func (c *Comm) send(r *Request, dest, tag int) *Request {
	l := c.job.lib
	return c.begin(r, func(r *Request) error {
		if err := c.checkEnvelope(dest, tag); err != nil {
			return err
		}
		return c.job.withType(r.size, func(count uintptr, datatype handle) error {
			return l.call(l.isend, r.addr, count, datatype, uintptr(dest), uintptr(tag), c.handle, r.out())
		})
	})
}

// checkEnvelope is needed because libraries give negative peers and tags
// meanings of their own, or are built not to check at all.
func (c *Comm) checkEnvelope(peer, tag int) error {
	if tag < 0 || tag > math.MaxInt32 {
		return fmt.Errorf("MPI tag %d is out of range", tag)
	}
	return c.checkRank(peer)
}

// withType calls f with a count and a datatype that together mean n bytes. For
// more than an int can count, that is one struct of whole chunks and a rest, so
// the message stays one message.
func (j *Job) withType(n int, f func(count uintptr, datatype handle) error) error {
	l := j.lib
	if n <= j.chunk {
		return f(uintptr(n), l.byteType)
	}
	var chunk, whole handle
	if err := l.call(l.typeContiguous, uintptr(j.chunk), l.byteType, uintptr(unsafe.Pointer(&chunk))); err != nil {
		return err
	}
	defer l.freeType(&chunk)
	counts := [2]int32{int32(n / j.chunk), int32(n % j.chunk)}
	offsets := [2]int64{0, int64(n - n%j.chunk)}
	types := l.handleArray(chunk, l.byteType)
	err := l.call(l.typeStruct, 2, uintptr(unsafe.Pointer(&counts)), uintptr(unsafe.Pointer(&offsets)),
		uintptr(unsafe.Pointer(&types[0])), uintptr(unsafe.Pointer(&whole)))
	if err != nil {
		return err
	}
	defer l.freeType(&whole)
	if err := l.call(l.typeCommit, uintptr(unsafe.Pointer(&whole))); err != nil {
		return err
	}
	return f(1, whole)
}

func (l *library) freeGroup(group *handle) { l.groupFree.invoke(uintptr(unsafe.Pointer(group))) }

// freeType releases a datatype once the transfers that use it have ended.
func (l *library) freeType(datatype *handle) { l.typeFree.invoke(uintptr(unsafe.Pointer(datatype))) }
