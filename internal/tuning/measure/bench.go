package measure

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/kernelc/kernelc/internal/tuning/record"
	"github.com/kernelc/kernelc/launch"
)

// DefaultTimeout is how long one launch may take before it counts as endless.
const DefaultTimeout = 10 * time.Second

// ErrLost means that a candidate has left the device unusable for this process.
var ErrLost = errors.New("the device is lost to this process")

// An Output is a buffer whose content is checked.
type Output struct {
	Name      string
	Memory    *launch.Memory
	Type      Type
	Tolerance *Tolerance // nil for the type's
}

// A Setup says how candidates are run.
type Setup struct {
	Device *launch.Device
	// Inputs and Outputs get their first content back before every launch.
	Inputs  []*launch.Memory
	Outputs []Output
	// Launch queues a candidate in the stream of its shape.
	Launch func(*launch.Module, *launch.Kernel, Shape) error
	// Reference, if set, leaves the right content in the outputs. Otherwise the
	// first order must be for a reference.
	Reference func(context.Context) error
	// WarmL2 leaves out the emptying of the L2 cache before each timed launch.
	WarmL2  bool
	Timeout time.Duration
}

// A Bench measures candidates on one device, one at a time. It is not safe for
// concurrent use. It takes no device memory until the first order.
type Bench struct {
	setup Setup
	lost  bool

	stream   *launch.Stream
	buffers  []buffer
	sum      uint64 // of the buffers' copies
	arrived  []*launch.Pinned
	expected []expectation
	scrub    *launch.Memory // writing it pushes all else out of the L2 cache
	events   []*launch.Event
	closers  []func() error
}

// A buffer is memory that candidates use, and a copy of its first content.
type buffer struct{ live, first *launch.Memory }

// NewBench returns a Bench, which the caller closes.
func NewBench(setup Setup) *Bench {
	setup.Timeout = cmp.Or(setup.Timeout, DefaultTimeout)
	return &Bench{setup: setup}
}

// prepare copies the buffers, and runs the reference if that is a function.
func (b *Bench) prepare(ctx context.Context) (err error) {
	device := b.setup.Device
	if err := device.Synchronize(); err != nil {
		return err
	}
	if b.stream, err = device.NewStream(); err != nil {
		return err
	}
	b.closers = append(b.closers, b.stream.Close)
	if b.scrub, err = b.alloc(2 * device.L2Bytes); err != nil {
		return err
	}
	live := append([]*launch.Memory(nil), b.setup.Inputs...)
	for _, out := range b.setup.Outputs {
		pinned, err := device.AllocPinned(out.Memory.Size())
		if err != nil {
			return err
		}
		live, b.arrived, b.closers = append(live, out.Memory), append(b.arrived, pinned), append(b.closers, pinned.Close)
	}
	for _, m := range live {
		first, err := b.alloc(m.Size())
		if err != nil {
			return fmt.Errorf("tuning keeps a copy of every buffer: %w", err)
		}
		if err := b.stream.Copy(first, m); err != nil {
			return err
		}
		b.buffers = append(b.buffers, buffer{m, first})
	}
	if b.sum, err = b.checksum(); err != nil || b.setup.Reference == nil {
		return err
	}
	if err := b.setup.Reference(ctx); err != nil {
		return fmt.Errorf("the reference: %w", err)
	}
	if err := errors.Join(device.Synchronize(), b.download(), b.wait(0)); err != nil {
		return fmt.Errorf("the reference: %w", err)
	}
	return b.adopt()
}

func (b *Bench) alloc(size int) (*launch.Memory, error) {
	m, err := b.stream.Alloc(size)
	if err == nil {
		b.closers = append(b.closers, m.Close)
	}
	return m, err
}

// checksum stands for the copies of the buffers, which a stray write could hit too.
func (b *Bench) checksum() (uint64, error) {
	sum, part := xxhash.New(), make([]byte, 4<<20)
	for _, buf := range b.buffers {
		for at := 0; at < buf.first.Size(); at += len(part) {
			n := min(len(part), buf.first.Size()-at)
			view, err := buf.first.Slice(at, n)
			if err != nil {
				return 0, err
			}
			if err := b.stream.Download(context.Background(), part[:n], view); err != nil {
				return 0, err
			}
			_, _ = sum.Write(part[:n])
		}
	}
	return sum.Sum64(), nil
}

// adopt takes the outputs that have arrived for the right ones.
func (b *Bench) adopt() error {
	b.expected = nil
	for i, out := range b.setup.Outputs {
		b.expected = append(b.expected, expect(out.Type, bytes.Clone(b.arrived[i].Bytes()), out.Tolerance))
		if !b.expected[i].anyFinite() {
			return fmt.Errorf("the reference leaves only NaN or infinity in %s, which cannot tell right from wrong; give it inputs that it can work with", out.Name)
		}
	}
	if err := errors.Join(b.restore(), b.download(), b.wait(0)); err != nil {
		return err
	}
	if b.check() == nil {
		return errors.New("the reference leaves the outputs as they were, within the tolerance, so a kernel that does nothing would pass and win; " +
			"check the buffers that it writes, or give them other content at the start")
	}
	return nil
}

func (b *Bench) restore() error {
	for _, buf := range b.buffers {
		if err := b.stream.Copy(buf.live, buf.first); err != nil {
			return err
		}
	}
	return nil
}

func (b *Bench) download() error {
	for i, out := range b.setup.Outputs {
		if err := b.stream.DownloadAsync(b.arrived[i], out.Memory); err != nil {
			return err
		}
	}
	return nil
}

func (b *Bench) check() error {
	for i, out := range b.setup.Outputs {
		if err := b.expected[i].compare(b.arrived[i].Bytes()); err != nil {
			return fmt.Errorf("%s: %w", out.Name, err)
		}
	}
	return nil
}

var errHung = errors.New("it did not end")

// wait waits for the stream, for up to the timeout longer than its work is expected to take.
// No context ends it early, since nothing could be freed or restored before the device has finished.
func (b *Bench) wait(expected time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), expected+b.setup.Timeout)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- b.stream.Synchronize(ctx) }()
	select {
	case err := <-done:
		if !errors.Is(err, context.DeadlineExceeded) {
			b.lost = err != nil
			return err
		}
	case <-ctx.Done():
	}
	b.lost = true
	return fmt.Errorf("%w within %v", errHung, b.setup.Timeout)
}

// Measure runs a candidate once, checks its output and, if that is right, times it.
// What is wrong with the candidate is in the outcome, and any other fault in the error.
func (b *Bench) Measure(ctx context.Context, o Order) (Outcome, error) {
	if b.lost {
		return Outcome{}, ErrLost
	}
	if b.stream == nil {
		if err := b.prepare(ctx); err != nil {
			return Outcome{}, err
		}
	}
	module, err := b.setup.Device.Load(o.Image)
	if err != nil {
		return b.reject(err), nil
	}
	defer func() {
		if !b.lost {
			_ = module.Close() // a device that fails here fails the next order too
		}
	}()
	kernel, err := module.Kernel(o.Symbol)
	if err != nil {
		return b.reject(err), nil
	}
	o.Shape.Stream = b.stream
	run := func() error { return b.setup.Launch(module, kernel, o.Shape) }

	// The launch that is checked is also the warm-up.
	first, err := b.launch(run, 1, 0, b.download)
	switch {
	case err != nil:
		return b.reject(err), nil
	case o.Reference:
		return Outcome{Status: record.Timed, Time: first[0], Runs: 1}, b.adopt()
	case b.expected == nil:
		return Outcome{}, errors.New("a candidate came before the reference")
	}
	if err := b.check(); err != nil {
		return b.wrong(err), nil
	}
	times, err := b.time(run, first[0], o.Best)
	if err != nil {
		return b.reject(err), nil
	}
	return Outcome{Status: record.Timed, Time: Median(times), Runs: len(times)}, nil
}

// reject tells a launch that was refused, which does no harm, from one that ended badly.
func (b *Bench) reject(err error) Outcome {
	if !b.lost {
		err = cmp.Or(b.wait(0), err)
	}
	switch {
	case errors.Is(err, errHung):
		return Outcome{Status: record.Hung, Reason: err.Error(), Lost: true}
	case b.lost:
		return Outcome{Status: record.Faulted, Reason: faultOf(err), Lost: true}
	case errors.Is(err, launch.ErrOutOfMemory):
		return Outcome{Status: record.PutOff, Reason: err.Error()}
	}
	return Outcome{Status: record.Unfit, Reason: err.Error()}
}

// faultOf returns the driver's words, without the call that happened to hear of them, or the advice.
func faultOf(err error) string {
	fault, ok := errors.AsType[*launch.Error](err)
	if !ok {
		return err.Error()
	}
	text, _, _ := strings.Cut(strings.TrimPrefix(fault.Error(), fault.Func+": "), ";")
	return text
}

// wrong makes sure that later candidates will not be blamed for this one's stray writes.
func (b *Bench) wrong(difference error) Outcome {
	if sum, err := b.checksum(); err != nil || sum != b.sum {
		b.lost = true
		return Outcome{Status: record.Faulted, Reason: difference.Error() + ", and memory outside the arguments was overwritten", Lost: true}
	}
	return Outcome{Status: record.Wrong, Reason: difference.Error()}
}

// Close gives the buffers their first content back, and frees what the Bench holds.
// On a lost device it does nothing, since any call might wait for ever.
func (b *Bench) Close() error {
	if b.lost || b.stream == nil {
		return nil
	}
	errs := []error{b.restore(), b.wait(0)}
	if b.lost {
		return errors.Join(errs...)
	}
	for _, closer := range slices.Backward(b.closers) {
		errs = append(errs, closer())
	}
	return errors.Join(errs...)
}
