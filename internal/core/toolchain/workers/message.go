package workers

import (
	"errors"
	"log/slog"
	"time"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/timeline"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/core/plan"
	"github.com/kernelc/kernelc/internal/core/toolchain"
)

// protocol changes with anything in this file. A worker that has another is not used.
//
//	conversation = greeting reply (order reply*)*
//
// Each message is as wire.Send writes it, with its fields in the order of its code
// method. The parent sends the greeting and the orders.
const protocol = "kernelc worker 2"

// A greeting tells a new worker which tool it is. The reply is final, and has an
// error if the worker cannot be that.
type greeting struct {
	protocol, release string
	blueprint         toolchain.Blueprint
	toolchain         wire.Digest
	// node is the node tier, if its Path is set.
	node cache.DirConfig
	// verbose asks for the debug log too.
	verbose bool
}

func (g *greeting) code(c *wire.Coder) {
	c.String(&g.protocol)
	c.String(&g.release)
	c.String(&g.blueprint.Kind)
	c.Bytes(&g.blueprint.Data)
	c.Digest(&g.toolchain)
	c.String(&g.node.Path)
	wire.Number(c, &g.node.MaxSize)
	wire.Number(c, &g.node.MaxEntries)
	wire.Number[time.Duration](c, &g.node.LockWait)
	c.Bool(&g.verbose)
}

// An order is one task.
type order struct {
	toolchain.Task
	// plain forbids precompiled headers.
	plain bool
	// timed asks for the steps of the task.
	timed bool
}

func (o *order) code(c *wire.Coder) {
	plan.CodeJob(c, &o.Job)
	wire.Slice(c, &o.Job.CPUs, (*wire.Coder).Int)
	wire.Slice(c, &o.Units, (*wire.Coder).Bytes)
	c.Bool(&o.InBatch)
	c.Bool(&o.plain)
	c.Bool(&o.timed)
}

// A reply is either final, or news of a task that goes on. The first reply to an
// order is empty, and says that it has arrived.
type reply struct {
	// log is a record of the worker's log.
	log *record
	// header is the precompiled header that is in use from now on, or zero for none.
	header *wire.Digest

	final  bool
	output *toolchain.Output
	err    error
	// peak is the most memory that the worker has ever held, in bytes. kept is what it holds besides, in files.
	peak, kept int64
	steps      []timeline.Span
}

func (r *reply) code(c *wire.Coder) {
	wire.Optional(c, &r.log, codeRecord)
	wire.Optional(c, &r.header, (*wire.Coder).Digest)
	c.Bool(&r.final)
	wire.Optional(c, &r.output, codeOutput)
	toolchain.CodeError(c, &r.err)
	wire.Number(c, &r.peak)
	wire.Number(c, &r.kept)
	wire.Slice(c, &r.steps, func(c *wire.Coder, step *timeline.Span) {
		c.String(&step.Name)
		wire.Number(c, &step.Start)
		wire.Number(c, &step.End)
	})
}

func finalReply(out *toolchain.Output, err error) *reply {
	if err != nil && !errors.As(err, new(*cuda.CompileError)) && !errors.As(err, new(*cuda.ToolchainError)) {
		err = &cuda.ToolchainError{Problem: err.Error()}
	}
	return &reply{final: true, output: out, err: err, peak: peakMemory(), kept: keptMemory()}
}

// A record is one line of a log. Its attributes are keys and values by turns.
type record struct {
	level      int64
	message    string
	attributes []string
}

func codeRecord(c *wire.Coder, r *record) {
	wire.Number(c, &r.level)
	c.String(&r.message)
	c.Strings(&r.attributes)
}

func (r *record) attrs() (attrs []slog.Attr) {
	for i := 0; i+1 < len(r.attributes); i += 2 {
		attrs = append(attrs, slog.String(r.attributes[i], r.attributes[i+1]))
	}
	return attrs
}

// codeOutput leaves out Includes and the fields that come with it, which only nvcc's preprocessor gives.
func codeOutput(c *wire.Coder, o *toolchain.Output) {
	c.String(&o.Version)
	c.Bytes(&o.Image)
	c.String(&o.Log)
	wire.Map(c, &o.Symbols, (*wire.Coder).String)
	c.Strings(&o.Read)
	traced := o.Tried != nil
	c.Bool(&traced)
	c.Strings(&o.Tried)
	if traced && o.Tried == nil {
		o.Tried = []string{}
	}
	wire.Map(c, &o.Spills, func(c *wire.Coder, s *cuda.Spill) {
		c.Int(&s.Stores)
		c.Int(&s.Loads)
	})
}
