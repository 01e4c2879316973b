package gpumpi

import (
	"cmp"
	"context"
	"reflect"
	"strconv"
	"strings"

	"github.com/kernelc/kernelc/launch"
	"github.com/kernelc/kernelc/mpi"
)

// Long data is reduced on the device, in one piece for each rank. A piece goes
// once round the ring and each rank adds its own elements, so every result is
// computed in one place, and the others get copies of it.

// prepareRing makes what reduceOnDevice needs, and waits for the buffers' streams. to may be nil.
func (c *Comm) prepareRing(ctx context.Context, op mpi.Op, typ string, to, from *launch.Memory) (_ *launch.Kernel, err error) {
	r := &c.reducer
	if r.scratch == nil {
		if r.scratch, err = c.device.Alloc(2 * c.limits.reductionPiece); err != nil {
			return nil, err
		}
		// Memory from the pool may still be in use for its earlier owner.
		if err := markStream(r.scratch).await(ctx); err != nil {
			return nil, err
		}
	}
	kernel, err := c.combiner(op, typ)
	if err != nil {
		return nil, err
	}
	return kernel, cmp.Or(markStream(from).await(ctx), markStream(cmp.Or(to, from)).await(ctx))
}

// reduceOnDevice goes through the data in segments whose pieces fit the scratch memory.
func (c *Comm) reduceOnDevice(ctx context.Context, kernel *launch.Kernel, elementSize int, to, from *launch.Memory, root int) (failure error) {
	segment := c.Size() * c.limits.reductionPiece
	for start := 0; start < from.Size() && ctx.Err() == nil; start += segment {
		elements := min(segment, from.Size()-start) / elementSize
		offsets := make(layout, c.Size()+1)
		for rank := range offsets {
			offsets[rank] = start + elements*rank/c.Size()*elementSize
		}
		var result *launch.Memory
		result, failure = c.reducePieces(ctx, kernel, elementSize, to, from, offsets, failure)
		switch root {
		case allRanks:
			failure = c.ring(ctx, to, result, offsets, failure)
		case c.rank:
			failure = cmp.Or(failure, c.copyNow(ctx, offsets.piece(to, root), result))
			for rank := range c.Size() {
				if rank != root {
					_, err := c.takeOver(offsets.piece(to, rank), mark{}, rank).run(ctx)
					failure = cmp.Or(failure, err)
				}
			}
		default:
			_, err := c.passOn(result, mark{err: failure}, root).run(ctx)
			failure = cmp.Or(failure, err)
		}
	}
	return cmp.Or(failure, ctx.Err())
}

// reducePieces returns the results for this rank's piece, in its place in to if that is not nil.
func (c *Comm) reducePieces(ctx context.Context, kernel *launch.Kernel, elementSize int, to, from *launch.Memory, offsets layout, failure error) (*launch.Memory, error) {
	behind := c.ringOrder()
	result := offsets.piece(from, behind(1))
	for step := 1; step < c.Size() && ctx.Err() == nil; step++ {
		own := offsets.piece(from, behind(step+1))
		// One half of the scratch memory receives while the other is sent.
		received, _ := c.reducer.scratch.Slice(step%2*c.limits.reductionPiece, own.Size())
		failure = cmp.Or(failure, c.shift(ctx, result, behind(-1), received, behind(1), failure))
		result = received
		if step == c.Size()-1 && to != nil {
			result = offsets.piece(to, c.rank)
		}
		if n := own.Size() / elementSize; failure == nil && n > 0 {
			failure = c.onCopier(ctx, func(s *launch.Stream) error {
				const block = 256
				shape := launch.Config{Grid: launch.Dim{X: (n + block - 1) / block}, Block: launch.Dim{X: block}, Stream: s}
				return kernel.Launch(shape, result, received, own, uint32(n))
			})
		}
	}
	return result, failure
}

// combiner returns the kernel for an operation and a type.
func (c *Comm) combiner(op mpi.Op, typ string) (*launch.Kernel, error) {
	r := &c.reducer
	name, ptx := combinerPTX(op, typ)
	if kernel := r.kernels[name]; kernel != nil {
		return kernel, nil
	}
	module, err := c.device.Load([]byte(ptx))
	if err != nil {
		return nil, err
	}
	r.modules = append(r.modules, module)
	r.kernels[name], err = module.Kernel(name)
	return r.kernels[name], err
}

// ptxType returns PTX's name for T, such as "f64".
func ptxType[T Number]() string {
	return [...]string{
		reflect.Int32: "s32", reflect.Int64: "s64",
		reflect.Uint32: "u32", reflect.Uint64: "u64",
		reflect.Float32: "f32", reflect.Float64: "f64",
	}[reflect.TypeFor[T]().Kind()]
}

// combinerPTX returns a kernel that does result[i] = op(left[i], right[i]) for
// i < n. It is PTX, which the driver compiles, so that a job needs no toolkit.
func combinerPTX(op mpi.Op, typ string) (name, ptx string) {
	name = "gpumpi_" + string(op) + "_" + typ
	combine := map[mpi.Op]string{mpi.Sum: "add", mpi.Min: "min", mpi.Max: "max"}[op] + "." + typ + " %c, %a, %b;"
	if typ[0] == 'f' && op != mpi.Sum { // PTX's own would pass over a NaN
		combine += " setp.nan." + typ + " %p, %a, %b; @%p add." + typ + " %c, %a, %b;"
	}
	bits, _ := strconv.Atoi(typ[1:])
	return name, strings.NewReplacer("NAME", name, "TYPE", typ, "SIZE", strconv.Itoa(bits/8), "COMBINE", combine).Replace(`.version 7.0
.target sm_50
.address_size 64

.visible .entry NAME(.param .u64 result, .param .u64 left, .param .u64 right, .param .u32 n)
{
	.reg .pred %p;
	.reg .u32 %block, %threads, %i, %n;
	.reg .u64 %at;
	.reg .TYPE %a, %b, %c;

	mov.u32 %block, %ctaid.x;
	mov.u32 %threads, %ntid.x;
	mov.u32 %i, %tid.x;
	mad.lo.u32 %i, %block, %threads, %i;
	ld.param.u32 %n, [n];
	setp.ge.u32 %p, %i, %n;
	@%p ret;

	ld.param.u64 %at, [left];
	mad.wide.u32 %at, %i, SIZE, %at;
	ld.TYPE %a, [%at];
	ld.param.u64 %at, [right];
	mad.wide.u32 %at, %i, SIZE, %at;
	ld.TYPE %b, [%at];
	COMBINE
	ld.param.u64 %at, [result];
	mad.wide.u32 %at, %i, SIZE, %at;
	st.TYPE [%at], %c;
	ret;
}
`)
}
