package mpi

import (
	"fmt"
	"slices"
	"unsafe"
)

// Receives are matched here, and reach MPI only once their message's length is
// known. MPI cannot be trusted with a buffer that is too short: Open MPI writes
// past its end, and MPICH 4 ends a host program through its error handler.

// A pattern says which messages a receive takes.
type pattern struct {
	comm        *Comm
	source, tag int
}

func (p pattern) takes(comm *Comm, s Status) bool {
	return p.comm == comm && (p.source == AnySource || p.source == s.Source) && (p.tag == AnyTag || p.tag == s.Tag)
}

// post puts a receive in line.
func (c *Comm) post(r *Request, source, tag int) *Request {
	r.job, r.wants = c.job, pattern{c, source, tag}
	if source == AnySource {
		source = 0
	}
	if tag == AnyTag {
		tag = 0
	}
	err := c.do(func() error {
		err := c.checkEnvelope(source, tag)
		if err == nil {
			process.unmatched = append(process.unmatched, r)
		}
		return err
	})
	if err != nil {
		r.end(err)
	}
	return r
}

// withdraw ends the chosen unmatched receives. The caller holds the process lock.
func withdraw(chosen func(*Request) bool, err error) {
	process.unmatched = slices.DeleteFunc(process.unmatched, func(r *Request) bool {
		if !chosen(r) {
			return false
		}
		r.end(err)
		return true
	})
}

// matchReceives gives each message that has arrived to the oldest receive that
// takes it. The caller is in [Job.do].
func matchReceives() {
	for i := 0; i < len(process.unmatched); {
		r := process.unmatched[i]
		found, err := r.probe()
		if err == nil && !found {
			i++
			continue
		}
		if err == nil {
			// The message may have arrived just after an older receive looked.
			older := slices.IndexFunc(process.unmatched[:i], func(o *Request) bool { return o.wants.takes(r.wants.comm, r.status) })
			if older >= 0 {
				r.status, i = Status{}, older
				continue
			}
			err = r.start((*Request).accept)
		}
		if err != nil {
			r.end(err)
		}
		process.unmatched = slices.Delete(process.unmatched, i, i+1)
	}
}

// probe looks for a message that r takes, and describes it in r.status.
func (r *Request) probe() (found bool, err error) {
	l, source, tag := r.job.lib, r.wants.source, r.wants.tag
	if source == AnySource {
		source = l.anySource
	}
	if tag == AnyTag {
		tag = l.anyTag
	}
	err = r.ask(l.iprobe, uintptr(source), uintptr(tag), r.wants.comm.handle)
	if err != nil || r.flag == 0 {
		return false, err
	}
	var length int64
	err = l.call(l.getLength, uintptr(unsafe.Pointer(&r.raw)), l.byteType, uintptr(unsafe.Pointer(&length)))
	r.status = Status{Source: int(r.raw.fields[l.sourceField]), Tag: int(r.raw.fields[l.sourceField+1]), Len: int(length)}
	return true, err
}

// accept receives the message that probe found. No other receive can take it
// first, since all of a communicator's come through here, under one lock.
func (r *Request) accept() error {
	l, s := r.job.lib, r.status
	if !r.anyLength && s.Len > r.size {
		r.err = fmt.Errorf("%w: rank %d sent %d bytes for a buffer of %d", ErrTruncated, s.Source, s.Len, r.size)
	}
	if r.anyLength || r.err != nil {
		r.data = make([]byte, s.Len)
		r.addr = pin(r, r.data)
	}
	r.size = s.Len
	return r.job.withType(s.Len, func(count uintptr, datatype handle) error {
		return l.call(l.irecv, r.addr, count, datatype, uintptr(s.Source), uintptr(s.Tag), r.wants.comm.handle, r.out())
	})
}
