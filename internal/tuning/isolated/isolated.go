// Package isolated measures candidates in a child process. One that faults or never
// ends takes only that process with it, and the next gets a new one.
//
// The child is this very program, so the messages need no version. The parent sends a
// greeting and then orders, and the child answers each with a reply.
package isolated

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/kernelc/kernelc/internal/base/spawn"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/tuning/measure"
	"github.com/kernelc/kernelc/internal/tuning/record"
	"github.com/kernelc/kernelc/launch"
)

// A Bench is a [measure.Bench] in a child, which it starts for the first order.
// It is not safe for concurrent use.
type Bench struct {
	// Args make this program call [Serve].
	Args []string
	// Device is a GPU's UUID.
	Device string
	Recipe Recipe

	reference *measure.Order // that each new child needs
	child     *child
}

type child struct {
	cmd    *exec.Cmd
	socket *os.File
	output bytes.Buffer // read it only after the child has ended
}

func (b *Bench) greeting(c *wire.Coder) {
	c.String(&b.Device)
	b.Recipe.code(c)
}

type reply struct {
	measure.Outcome
	failure string
}

func (r *reply) code(c *wire.Coder) {
	r.Code(c)
	c.String(&r.failure)
}

// Measure is as for a [measure.Bench], but its device is never lost.
func (b *Bench) Measure(ctx context.Context, o measure.Order) (measure.Outcome, error) {
	if b.child == nil {
		if err := b.start(ctx); err != nil {
			b.Close()
			return measure.Outcome{}, err
		}
	}
	if o.Reference {
		b.reference = &o
	}
	// The child gives up on a launch by itself. This is for one that is stuck in the driver.
	patience := time.Minute + 100*cmp.Or(b.Recipe.Timeout, measure.DefaultTimeout)
	r, err := b.ask(ctx, o.Code, time.Now().Add(patience))
	if crash, ok := errors.AsType[crashError](err); ok {
		return measure.Outcome{Status: record.Faulted, Reason: crash.Error()}, nil
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return measure.Outcome{Status: record.Hung, Reason: fmt.Sprintf("the driver did not answer within %v", patience)}, nil
	}
	if r.Lost {
		b.Close()
		r.Lost = false
	}
	return r.Outcome, err
}

func (b *Bench) start(ctx context.Context) (err error) {
	c := new(child)
	c.cmd = &exec.Cmd{Path: "/proc/self/exe", Args: append(os.Args[:1:1], b.Args...), Stderr: &c.output, WaitDelay: time.Second}
	if c.socket, err = spawn.Start(c.cmd, nil); err != nil {
		return fmt.Errorf("start the process that measures: %w", err)
	}
	b.child = c
	if _, err := b.ask(ctx, b.greeting, time.Time{}); err != nil || b.reference == nil {
		return err
	}
	r, err := b.ask(ctx, b.reference.Code, time.Time{})
	if err == nil && r.Status != record.Timed {
		err = fmt.Errorf("the reference, in a new process: %s: %s", r.Status, r.Reason)
	}
	return err
}

// A crashError is the end of a child that nobody had asked for.
type crashError string

func (e crashError) Error() string { return "the process that measures crashed: " + string(e) }

// ask sends a message and returns the reply. If none comes, the child is ended.
func (b *Bench) ask(ctx context.Context, message func(*wire.Coder), deadline time.Time) (r reply, err error) {
	c := b.child
	_ = c.socket.SetDeadline(deadline) // a socket takes one
	defer context.AfterFunc(ctx, func() { _ = c.socket.SetDeadline(time.Now()) })()
	if err = wire.Send(c.socket, message); err == nil {
		err = wire.Receive(c.socket, r.code)
	}
	switch {
	case err == nil && r.failure != "":
		return r, errors.New(r.failure)
	case err == nil:
		return r, nil
	}
	b.Close()
	status, _ := c.cmd.ProcessState.Sys().(syscall.WaitStatus)
	switch signal := status.Signal(); {
	case ctx.Err() != nil:
		return r, context.Cause(ctx)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return r, err
	case signal == syscall.SIGKILL, signal == syscall.SIGTERM, signal == syscall.SIGINT, signal == syscall.SIGHUP:
		// A scheduler or the system did this, and the candidate must not be blamed for good.
		return r, fmt.Errorf("the process that measures was ended from outside (%v)", signal)
	}
	first, _, _ := strings.Cut(c.output.String(), "\n")
	return r, crashError(cmp.Or(first, c.cmd.ProcessState.String()))
}

// Close ends the child. Waiting for it leaves the GPU free of a kernel that was still running.
func (b *Bench) Close() {
	if c := b.child; c != nil {
		_, _, _ = c.cmd.Process.Kill(), c.cmd.Wait(), c.socket.Close() // ask reads the status
		b.child = nil
	}
}

// Serve is the child's side. It returns when the parent has gone.
func Serve(ctx context.Context) error {
	socket := os.NewFile(3, "socket")
	var asked Bench
	if err := wire.Receive(socket, asked.greeting); err != nil {
		return fmt.Errorf("only kernelc tune may start this: %w", err)
	}
	bench, err := asked.open(ctx)
	for r := new(reply); ; {
		if err != nil {
			r.failure = err.Error()
		}
		var o measure.Order
		if wire.Send(socket, r.code) != nil || bench == nil || wire.Receive(socket, o.Code) != nil {
			return nil
		}
		r = new(reply)
		r.Outcome, err = bench.Measure(ctx, o)
	}
}

func (b *Bench) open(ctx context.Context) (*measure.Bench, error) {
	driver, err := launch.Open()
	if err != nil {
		return nil, err
	}
	device, err := driver.Device(b.Device)
	if err != nil {
		return nil, err
	}
	setup, err := b.Recipe.setUp(ctx, device)
	if err != nil {
		return nil, err
	}
	return measure.NewBench(setup), nil
}
