package mpi

import (
	"context"
	"fmt"
	"math"
	"unsafe"

	"github.com/kernelc/kernelc/internal/backoff"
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
	l := c.job.lib
	source, tag, err := c.envelope(source, tag, true)
	if err != nil {
		return nil, Status{}, err
	}
	var probe struct {
		found   int32
		message handle
		raw     rawStatus
	}
	var status Status
	for poller := (backoff.Poller{}); ; poller.Pause() {
		if err := ctx.Err(); err != nil {
			return nil, Status{}, err
		}
		err := c.do(func() error {
			err := l.call(l.improbe, uintptr(source), uintptr(tag), c.handle,
				uintptr(unsafe.Pointer(&probe.found)), uintptr(unsafe.Pointer(&probe.message)), uintptr(unsafe.Pointer(&probe.raw)))
			if err == nil && probe.found != 0 {
				status, err = l.decode(&probe.raw)
			}
			return err
		})
		if err != nil {
			return nil, Status{}, err
		}
		if probe.found != 0 {
			break
		}
	}
	data := make([]byte, status.Len)
	_, err = c.job.begin(&Request{size: len(data)}, func(r *Request) error {
		return c.job.withType(len(data), func(count uintptr, datatype handle) error {
			return l.call(l.imrecv, pin(r, data), count, datatype, uintptr(unsafe.Pointer(&probe.message)), r.out())
		})
	}).Wait(ctx)
	if err != nil {
		return nil, Status{}, err
	}
	return data, status, nil
}

// Isend begins to send data to a rank.
func (c *Comm) Isend(data []byte, dest, tag int) *Request {
	r := &Request{size: len(data)}
	return c.transfer(r, pin(r, data), dest, tag)
}

// Irecv begins to receive a message into buf. A longer one fails with [ErrTruncated].
func (c *Comm) Irecv(buf []byte, source, tag int) *Request {
	r := &Request{size: len(buf), receiving: true}
	return c.transfer(r, pin(r, buf), source, tag)
}

// DeviceMemory is memory on a GPU. A library without [CUDASupport] crashes on
// it; package gpumpi is the safe way to send it.
type DeviceMemory struct {
	Addr uintptr
	Len  int
	// Bind makes the device current on the calling thread. It is called before
	// each call into MPI while the transfer lasts, and must not use this package.
	Bind func()
}

// IsendDevice is [Comm.Isend] from device memory.
func (c *Comm) IsendDevice(m DeviceMemory, dest, tag int) *Request {
	return c.transfer(&Request{size: m.Len, bind: m.Bind}, m.Addr, dest, tag)
}

// IrecvDevice is [Comm.Irecv] into device memory.
func (c *Comm) IrecvDevice(m DeviceMemory, source, tag int) *Request {
	return c.transfer(&Request{size: m.Len, bind: m.Bind, receiving: true}, m.Addr, source, tag)
}

func (c *Comm) transfer(r *Request, addr uintptr, peer, tag int) *Request {
	l := c.job.lib
	f := l.isend
	if r.receiving {
		f = l.irecv
	}
	return c.begin(r, func(r *Request) error {
		peer, tag, err := c.envelope(peer, tag, r.receiving)
		if err != nil {
			return err
		}
		return c.job.withType(r.size, func(count uintptr, datatype handle) error {
			return l.call(f, addr, count, datatype, uintptr(peer), uintptr(tag), c.handle, r.out())
		})
	})
}

// envelope checks a peer and a tag, since libraries give negative ones meanings
// of their own or do not check at all, and translates the wildcards.
func (c *Comm) envelope(peer, tag int, receiving bool) (int, int, error) {
	if receiving && peer == AnySource {
		peer = c.job.lib.anySource
	} else if err := c.checkRank(peer); err != nil {
		return 0, 0, err
	}
	if receiving && tag == AnyTag {
		tag = c.job.lib.anyTag
	} else if tag < 0 || tag > math.MaxInt32 {
		return 0, 0, fmt.Errorf("MPI tag %d is out of range", tag)
	}
	return peer, tag, nil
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

// freeType releases a datatype once the transfers that use it have ended.
func (l *library) freeType(datatype *handle) { l.typeFree.invoke(uintptr(unsafe.Pointer(datatype))) }
