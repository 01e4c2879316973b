// Package measure checks one candidate's output on a device, and times it.
//
// A candidate that faults or never ends takes the process's CUDA context with it.
// This package then says so, and leaves it to the caller to go on in another process.
package measure

import (
	"time"

	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/tuning/record"
	"github.com/kernelc/kernelc/launch"
)

// A Shape is all of a launch that may differ between variants.
type Shape struct {
	launch.Config // without a stream
	// Values holds the arguments that are not buffers, in whatever form the launcher takes.
	Values [][]byte
}

// Code codes the shape. No extent may be negative.
func (s *Shape) Code(c *wire.Coder) {
	for _, d := range [...]*launch.Dim{&s.Grid, &s.Block, &s.Cluster} {
		c.Int(&d.X)
		c.Int(&d.Y)
		c.Int(&d.Z)
	}
	c.Int(&s.SharedBytes)
	c.Bool(&s.Cooperative)
	wire.Slice(c, &s.Values, (*wire.Coder).Bytes)
}

// An Order asks for one candidate to be measured.
type Order struct {
	Image  []byte
	Symbol string
	Shape  Shape
	// Reference says that the candidate is not to be timed: its output is what others must give.
	Reference bool
	// Best is the time to beat, or zero. A candidate that is far slower gets few launches.
	Best time.Duration
}

// Code codes the order.
func (o *Order) Code(c *wire.Coder) {
	c.Bytes(&o.Image)
	c.String(&o.Symbol)
	o.Shape.Code(c)
	c.Bool(&o.Reference)
	wire.Number(c, &o.Best)
}

// An Outcome answers an Order. Its fields are as in a [record.Trial].
type Outcome struct {
	Status record.Status
	Reason string
	Time   time.Duration
	Runs   int
	// Lost says that nothing more can be measured in this process.
	Lost bool
}

// Code codes the outcome.
func (o *Outcome) Code(c *wire.Coder) {
	c.String((*string)(&o.Status))
	c.String(&o.Reason)
	wire.Number(c, &o.Time)
	c.Int(&o.Runs)
	c.Bool(&o.Lost)
}
