package gpumpi

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"unsafe"

	"github.com/kernelc/kernelc/internal/base/doubling"
	"github.com/kernelc/kernelc/launch"
	"github.com/kernelc/kernelc/mpi"
)

// Number is the set of types that can be reduced.
type Number interface {
	int32 | int64 | uint32 | uint64 | float32 | float64
}

// Allreduce combines each element of send with those at the same place on the
// other ranks, and leaves the results in every rank's recv. All buffers must
// have the same size, and recv may be send itself. Like those of a kernel, the
// results are there for the later work of recv's stream; the call need not wait
// for them.
//
// Every rank gets the same bits, and so does every run with the same ranks on
// the same nodes, whatever the path. Min and Max give NaN if any rank has one.
func Allreduce[T Number](ctx context.Context, c *Comm, op mpi.Op, recv, send launch.Buffer) error {
	return reduce[T](ctx, c, op, recv, send, allRanks, nil)
}

// Reduce is [Allreduce] for when only root needs the results. The other ranks'
// recv is ignored, and may be nil.
func Reduce[T Number](ctx context.Context, c *Comm, op mpi.Op, recv, send launch.Buffer, root int) error {
	return reduce[T](ctx, c, op, recv, send, root, c.checkRank(root))
}

const allRanks = -1 // as the root

// A reducer is what a rank keeps for its reductions. Each part is made when first needed.
type reducer struct {
	steps    []doubling.Step
	inbox    []byte
	pinned   *launch.Pinned
	uploaded *launch.Event // the last results have left the pinned memory
	scratch  *launch.Memory
	kernels  map[string]*launch.Kernel
	modules  []*launch.Module
}

func (r *reducer) close() (err error) {
	if r.pinned != nil {
		err = r.pinned.Close()
	}
	if r.uploaded != nil {
		err = errors.Join(err, r.uploaded.Close())
	}
	if r.scratch != nil {
		err = errors.Join(err, r.scratch.Close())
	}
	for _, m := range r.modules {
		err = errors.Join(err, m.Close())
	}
	return err
}

// reduce opens with one reduction on the host, in which the ranks learn whether
// all can go on. Short data rides along and needs no more.
func reduce[T Number](ctx context.Context, c *Comm, op mpi.Op, recv, send launch.Buffer, root int, failure error) error {
	return c.collective(ctx, func(ctx context.Context) error {
		from, to, badBuffers := reduceBuffers[T](c, recv, send, root == allRanks || root == c.rank)
		own := partial{reduction: reduction{Rank: int32(c.rank)}}
		var kernel *launch.Kernel
		failure = cmp.Or(failure, checkOp(op), badBuffers)
		if failure == nil {
			own.Terms = terms{Size: int64(from.Size()), Root: int32(root), Op: [3]byte([]byte(op)), Type: [3]byte([]byte(ptxType[T]()))}
			if from.Size() <= c.limits.hostReduction {
				own.data, failure = c.download(ctx, from)
			} else {
				kernel, failure = c.prepareRing(ctx, op, ptxType[T](), to, from)
			}
		}
		if failure != nil {
			own.fail(failure.Error())
		}
		all, err := c.reduceOnHost(ctx, own, func(left, right []byte) { combine[T](op, left, right) })
		switch {
		case err != nil || failure != nil:
			return cmp.Or(err, failure)
		case all.Failed:
			return &PeerError{Rank: int(all.Rank), Message: string(all.data)}
		case kernel != nil:
			return c.reduceOnDevice(ctx, kernel, int(unsafe.Sizeof(T(0))), to, from, root)
		case to != nil:
			return c.upload(ctx, to, all.data)
		}
		return nil
	})
}

func checkOp(op mpi.Op) error {
	if op != mpi.Sum && op != mpi.Min && op != mpi.Max {
		return fmt.Errorf("there is no reduction %q; choose mpi.Sum, mpi.Min or mpi.Max", op)
	}
	return nil
}

// reduceBuffers checks a rank's buffers. to is nil on a rank that gets no results.
func reduceBuffers[T Number](c *Comm, recv, send launch.Buffer, receives bool) (from, to *launch.Memory, err error) {
	from, err = elementsOf[T](c, send)
	if err != nil || !receives {
		return from, nil, err
	}
	switch to, err = elementsOf[T](c, recv); {
	case err != nil:
	case to.Size() != from.Size():
		err = fmt.Errorf("cannot reduce %d bytes into a buffer of %d", from.Size(), to.Size())
	case to.Address() != from.Address() && to.Overlaps(from):
		err = errors.New("the buffers of a reduction must be the same, or not overlap")
	}
	return from, to, err
}

// elementsOf returns a buffer's memory if it is an array of T.
func elementsOf[T Number](c *Comm, b launch.Buffer) (*launch.Memory, error) {
	m, err := c.memoryOf(b)
	if err != nil {
		return nil, err
	}
	want := reflect.TypeFor[T]()
	if typed, ok := b.(launch.TypedBuffer); ok && typed.ElementType() != want {
		return nil, fmt.Errorf("cannot reduce an array of %v as %v", typed.ElementType(), want)
	}
	if size := int(want.Size()); m.Size()%size != 0 || int(m.Address())%size != 0 {
		return nil, fmt.Errorf("%d bytes at %#x are no array of %v", m.Size(), m.Address(), want)
	}
	_, err = m.Stream().Done() // refuses a stream that is being captured, before anything is added to its graph
	return m, err
}

// download returns what m holds after the work on its stream, in the reducer's pinned memory.
func (c *Comm) download(ctx context.Context, m *launch.Memory) (_ []byte, err error) {
	r := &c.reducer
	if r.uploaded == nil {
		if r.uploaded, err = c.device.NewEvent(); err != nil {
			return nil, err
		}
	}
	if r.pinned == nil {
		if r.pinned, err = c.device.AllocPinned(2 * c.limits.hostReduction); err != nil {
			return nil, err
		}
	}
	host, _ := r.pinned.Slice(0, m.Size()) // the caller has checked
	if err := m.Stream().DownloadAsync(host, m); err != nil {
		return nil, err
	}
	return host.Bytes(), until(ctx, m.Stream().Done)
}

// upload queues a copy from the second half of the pinned memory, and does not
// wait for it. A GPU that ranks share does a short copy only in this rank's turn,
// and so the copy and the next kernel take one turn instead of two.
func (c *Comm) upload(ctx context.Context, m *launch.Memory, data []byte) error {
	r := &c.reducer
	if err := until(ctx, r.uploaded.Done); err != nil {
		return err
	}
	host, _ := r.pinned.Slice(c.limits.hostReduction, m.Size())
	copy(host.Bytes(), data)
	return cmp.Or(m.Stream().UploadAsync(m, host), m.Stream().Record(r.uploaded))
}

// A partial is the reduction over some ranks.
type partial struct {
	reduction
	data []byte // the elements, if they are short; or the text of a failure
}

func (p *partial) fail(text string) {
	p.Failed, p.data = true, []byte(text[:min(len(text), maxMessage)])
}

// merge returns the reduction over the ranks of both. It may change left's data.
func merge(left, right partial, combine func(left, right []byte)) partial {
	switch {
	case left.Failed:
	case right.Failed:
		return right
	case left.Terms != right.Terms:
		right.fail(fmt.Sprintf("it asks for %v, but rank %d for %v", right.Terms, left.Rank, left.Terms))
		return right
	default:
		combine(left.data, right.data)
	}
	return left
}

func (t terms) String() string {
	text := fmt.Sprintf("the %s of %d bytes of %s", t.Op[:], t.Size, t.Type[:])
	if t.Root != allRanks {
		text += fmt.Sprintf(" on rank %d", t.Root)
	}
	return text
}

// combine leaves its results in left.
func combine[T Number](op mpi.Op, left, right []byte) {
	elements := func(data []byte) []T {
		return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(data))), len(data)/int(unsafe.Sizeof(T(0))))
	}
	doubling.Combine(op, elements(left), elements(left), elements(right))
}

// reduceOnHost returns the merger of all ranks' partials.
func (c *Comm) reduceOnHost(ctx context.Context, own partial, combine func(left, right []byte)) (partial, error) {
	const tag = 1 // offers have 0
	r, headSize := &c.reducer, 1+binary.Size(own.reduction)
	if r.inbox == nil {
		r.steps, r.inbox = doubling.Steps(c.rank, c.Size()), make([]byte, headSize+max(c.limits.hostReduction, maxMessage))
	}
	for _, step := range r.steps {
		var sent *mpi.Request
		if step.Send {
			sent = c.collectives.Isend(append(encode(own.reduction, nil), own.data...), step.Peer, tag)
		}
		if step.Use != doubling.Nothing {
			got, err := await(ctx, c.collectives.Irecv(r.inbox, step.Peer, tag))
			if err != nil {
				return own, err
			}
			head, err := decode[reduction](r.inbox[:min(headSize, got.Len)], step.Peer)
			if err != nil {
				return own, err
			}
			// The copy is aligned for any element, and outlives the next receive.
			theirs := partial{head, append(make([]byte, 0, (got.Len+7)&^7), r.inbox[headSize:got.Len]...)}
			switch step.Use {
			case doubling.AsLeft:
				own = merge(theirs, own, combine)
			case doubling.AsRight:
				own = merge(own, theirs, combine)
			default:
				own = theirs
			}
		}
		if sent != nil {
			if _, err := sent.Wait(ctx); err != nil {
				return own, err
			}
		}
	}
	return own, nil
}
