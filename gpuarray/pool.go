package gpuarray

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/kernelc/kernelc/launch"
)

// PoolConfig describes a [Pool].
type PoolConfig struct {
	// Devices are those to use, such as all of launch.Driver.Devices.
	Devices []*launch.Device
	// Workers is how many chunks each device has under way, so that some are
	// copied while another is computed. The default is 4.
	Workers int
}

// A Pool runs host data through several devices, chunk by chunk. It keeps its
// pinned and device buffers from one job to the next.
type Pool struct {
	engine  *Engine
	workers []*worker
	turn    chan struct{} // held during a job; guards closed and the workers
	closed  bool
}

const (
	defaultWorkers    = 4
	defaultChunkBytes = 4 << 20
)

var errPoolClosed = fmt.Errorf("pool: %w", launch.ErrClosed)

// NewPool returns a pool. It touches no device until a job needs it.
func NewPool(e *Engine, cfg PoolConfig) (*Pool, error) {
	if len(cfg.Devices) == 0 || cfg.Workers < 0 {
		return nil, fmt.Errorf("a pool cannot have %d devices with %d workers each", len(cfg.Devices), cfg.Workers)
	}
	p := &Pool{engine: e, turn: make(chan struct{}, 1)}
	// Devices alternate, so that a job of few chunks still reaches all of them.
	for range cmp.Or(cfg.Workers, defaultWorkers) {
		for _, d := range cfg.Devices {
			p.workers = append(p.workers, &worker{device: d})
		}
	}
	return p, nil
}

// Close waits for the job in progress and frees the buffers.
func (p *Pool) Close() error {
	p.turn <- struct{}{}
	defer func() { <-p.turn }()
	if p.closed {
		return errPoolClosed
	}
	p.closed = true
	var errs []error
	for _, w := range p.workers {
		errs = append(errs, w.close())
	}
	return errors.Join(errs...)
}

// A Job is host data and what to do with each chunk of it.
type Job[In, Out Element] struct {
	In []In
	// Out receives the results, in the order of In. It has the same length and may
	// be the same slice, or is nil if Run keeps its results elsewhere.
	Out []Out
	// ChunkLen is the number of elements in every chunk but the last. By default
	// a chunk is 4 MiB.
	ChunkLen int
	// Run queues the work for one chunk, and need not wait for it. It is called
	// from many goroutines at once, and must not use the pool.
	Run func(ctx context.Context, c Chunk[In, Out]) error
}

// A Chunk is one part of a job on a device. Its arrays share a stream, and are
// valid until Run returns.
type Chunk[In, Out Element] struct {
	Index  int // counts the job's chunks from 0
	Offset int // of the first element within Job.In
	In     *Array[In]
	Out    *Array[Out] // uninitialised; empty if Job.Out is nil
}

// Map runs a job and waits for it. Faster devices take more chunks, and jobs on
// one pool take turns.
//
// After the first error, or when ctx ends, no further chunk starts. Map returns
// once nothing touches the job's slices any more; Out is then partly written.
func Map[In, Out Element](ctx context.Context, p *Pool, job Job[In, Out]) error {
	switch {
	case job.Out != nil && len(job.Out) != len(job.In):
		return fmt.Errorf("a job of %d elements cannot have %d results", len(job.In), len(job.Out))
	case job.Run == nil || job.ChunkLen < 0:
		return errors.New("a job needs Run, and a ChunkLen that is not negative")
	}
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if p.closed {
		return errPoolClosed
	}
	job.ChunkLen = min(cmp.Or(job.ChunkLen, defaultChunkBytes/max(sizeOf[In](), sizeOf[Out]())), max(len(job.In), 1))
	chunks := ceilDiv(len(job.In), job.ChunkLen)
	workers := p.workers[:min(chunks, len(p.workers))]

	var taken atomic.Int64
	taken.Store(int64(len(workers)))
	group, ctx := errgroup.WithContext(ctx)
	for first, w := range workers {
		group.Go(func() error {
			defer stayNear(pciDevices, w.device.BusID)()
			for index := first; index < chunks; index = int(taken.Add(1)) - 1 {
				if ctx.Err() != nil {
					return context.Cause(ctx)
				}
				if err := job.process(ctx, p.engine, w, index); err != nil {
					return fmt.Errorf("chunk %d on %v: %w", index, w.device, err)
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// process takes one chunk there and back. What it leaves queued when it fails
// uses only the worker's buffers, and comes before the next job in its stream.
func (job *Job[In, Out]) process(ctx context.Context, e *Engine, w *worker, index int) error {
	low := index * job.ChunkLen
	high := min(low+job.ChunkLen, len(job.In))
	input, output := launch.Bytes(job.In[low:high]), []byte(nil)
	if job.Out != nil {
		output = launch.Bytes(job.Out[low:high])
	}
	in, out, err := w.reserve(len(input), len(output))
	if err != nil {
		return err
	}
	copy(in.host.Bytes(), input)
	if err := w.stream.UploadAsync(in.device, in.host); err != nil {
		return err
	}
	if err := job.Run(ctx, Chunk[In, Out]{index, low, &Array[In]{e, in.device}, &Array[Out]{e, out.device}}); err != nil {
		return err
	}
	if err := w.stream.DownloadAsync(out.host, out.device); err != nil {
		return err
	}
	if err := w.stream.Synchronize(ctx); err != nil {
		return err
	}
	copy(output, out.host.Bytes())
	return nil
}
