package ranks

import (
	"bytes"
	"time"

	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/core/entry"
	"github.com/kernelc/kernelc/internal/core/store"
	"github.com/kernelc/kernelc/internal/core/toolchain"
)

// A product is an entry or an error on its way between ranks:
//
//	product = int (rank) bytes (host) digest (paths) bytes (origin) bytes (not stored)
//	          bytes (entry) error (see toolchain.CodeError) int (nanoseconds)
//
// Its version is that of package collective's messages.
type product struct {
	// rank, host and paths are those of the rank that made it.
	rank  int
	host  string
	paths wire.Digest
	found store.Result
	err   error
	// took is the time that the rank spent on it.
	took time.Duration
}

// flat holds the fields of a product that are sent in another form.
type flat struct {
	notStored string
	entry     []byte
}

func (p *product) code(c *wire.Coder, f *flat) {
	c.Int(&p.rank)
	c.String(&p.host)
	c.Digest(&p.paths)
	c.String(&p.found.Origin)
	c.String(&f.notStored)
	c.Bytes(&f.entry)
	toolchain.CodeError(c, &p.err)
	wire.Number(c, &p.took)
}

func (p *product) encode() []byte {
	var f flat
	if e := p.found.Entry; e != nil {
		f.entry, f.notStored = e.Data, string(e.NotStored)
	}
	return wire.Encode(len(f.entry)+256, func(c *wire.Coder) { p.code(c, &f) })
}

// decodeProduct returns a product with neither entry nor error if data is not one.
func decodeProduct(data []byte) *product {
	p, f := new(product), new(flat)
	if wire.Decode(data, func(c *wire.Coder) { p.code(c, f) }) != nil {
		return new(product)
	}
	if p.err != nil {
		return p
	}
	// The copy lets go of the message, which holds every other product too.
	if e, err := entry.Decode(bytes.Clone(f.entry)); err == nil {
		p.found.Entry, e.Paths = e, p.paths
		if f.notStored != "" {
			e.MarkNotStored(entry.Reason(f.notStored))
		}
	}
	return p
}

func (p *product) failed() Outcome { return Outcome{Failure: p.failure(), Took: p.took} }

func (p *product) failure() *Failure { return &Failure{Rank: p.rank, Host: p.host, Err: p.err} }
