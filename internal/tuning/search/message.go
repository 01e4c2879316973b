package search

import (
	"time"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/tuning/measure"
	"github.com/kernelc/kernelc/internal/tuning/record"
)

const messageVersion = 1

// A message is what a rank tells all others in one exchange. Each step of a search
// fills other fields. In the terms of packages wire and record:
//
//	message  = int (version) bytes (failure) hello plan list(built) list(measured) bool (busy) verdict?
//	hello    = bytes x 3 (host, model, device) int (cores), and with a model,
//	           digest x 4 (request, toolchain, space, setup)
//	plan     = list(job) (compile) list(job) (measure) int (best) int (left)
//	job      = int (rank) variant bool (reference)
//	built    = trial digest (key) inputs bytes (compiler version)
//	measured = digest (code) outcome
//	verdict  = digest (request) choice bool (storable) int (measured) trials?
type message struct {
	Failure  string
	Hello    hello
	Plan     plan
	Built    []built
	Measured []measured
	// Busy says that the rank has more to measure in this round.
	Busy    bool
	Verdict *verdict
}

func (m *message) code(c *wire.Coder) {
	c.Int(new(messageVersion))
	c.String(&m.Failure)
	m.Hello.code(c)
	m.Plan.code(c)
	wire.Slice(c, &m.Built, func(c *wire.Coder, b *built) {
		b.Code(c)
		c.Digest((*wire.Digest)(&b.Artifact))
		b.Inputs.Code(c)
		c.String(&b.Version)
	})
	wire.Slice(c, &m.Measured, func(c *wire.Coder, m *measured) {
		c.Digest(&m.Digest)
		m.Code(c)
	})
	c.Bool(&m.Busy)
	wire.Optional(c, &m.Verdict, func(c *wire.Coder, v *verdict) {
		c.Digest(&v.Request)
		v.Choice.Code(c)
		c.Bool(&v.Storable)
		c.Int(&v.Measured)
		wire.Optional(c, &v.Trials, func(c *wire.Coder, t *record.Trials) { t.Code(c) })
	})
}

// A hello says what a rank has, and what it wants tuned.
type hello struct {
	Host, Model, Device string
	Cores               int
	// Setup includes the problem.
	Request, Toolchain, Space, Setup wire.Digest
}

func (h *hello) code(c *wire.Coder) {
	for _, s := range [...]*string{&h.Host, &h.Model, &h.Device} {
		c.String(s)
	}
	c.Int(&h.Cores)
	// Only the first exchange has digests, and thousands of ranks make many others.
	introduces := h.Model != ""
	for _, d := range [...]*wire.Digest{&h.Request, &h.Toolchain, &h.Space, &h.Setup} {
		if introduces {
			c.Digest(d)
		}
	}
}

// differs names what keeps two ranks from sharing a choice, if anything does.
func (h *hello) differs(other *hello) string {
	switch {
	case h.Request != other.Request:
		return "the source, the options or the back end"
	case h.Toolchain != other.Toolchain:
		return "their compilers"
	case h.Space != other.Space:
		return "the variants"
	}
	return ""
}

// A plan is a group's work for one round. An empty one says that the group has its choice.
type plan struct {
	// Each job of Measure was compiled by its rank in the round before.
	Compile, Measure []job
	// Best is the time to beat. Left, unless it is zero, is how long the ranks may measure.
	Best, Left time.Duration
}

func (p *plan) empty() bool { return len(p.Compile)+len(p.Measure) == 0 }

func (p *plan) code(c *wire.Coder) {
	for _, jobs := range [...]*[]job{&p.Compile, &p.Measure} {
		wire.Slice(c, jobs, func(c *wire.Coder, j *job) {
			c.Int(&j.Rank)
			j.Code(c)
			c.Bool(&j.Reference)
		})
	}
	wire.Number(c, &p.Best)
	wire.Number(c, &p.Left)
}

// A job gives a variant to a rank.
type job struct {
	Rank int
	record.Variant
	Reference bool
}

// built is the result of a compile. Its trial has a status only if that failed.
type built struct {
	record.Trial
	Artifact cache.Key
	Inputs   record.Inputs
	Version  string
}

// measured is the outcome for all variants with a digest.
type measured struct {
	Digest wire.Digest
	measure.Outcome
}

// A verdict ends a group's search.
type verdict struct {
	Request wire.Digest
	Choice  record.Choice
	// Storable says that the cache can tell when the choice no longer holds.
	Storable bool
	// Measured counts the timings of this search. Trials is nil if the choice was stored.
	Measured int
	Trials   *record.Trials
}
