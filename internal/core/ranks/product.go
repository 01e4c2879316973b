package ranks

import (
	"bytes"
	"cmp"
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

// code has the entry as its bytes, and the reason why it is not stored.
func (p *product) code(c *wire.Coder, e *entry.Entry) {
	c.Int(&p.rank)
	c.String(&p.host)
	c.Digest(&p.paths)
	c.String(&p.found.Origin)
	c.String((*string)(&e.NotStored))
	c.Bytes(&e.Data)
	toolchain.CodeError(c, &p.err)
	wire.Number(c, &p.took)
}

func (p *product) encode() []byte {
	e := cmp.Or(p.found.Entry, new(entry.Entry))
	return wire.Encode(len(e.Data)+256, func(c *wire.Coder) { p.code(c, e) })
}

// decodeProduct returns a product with neither entry nor error if data is not one.
func decodeProduct(data []byte) *product {
	p, sent := new(product), new(entry.Entry)
	if wire.Decode(data, func(c *wire.Coder) { p.code(c, sent) }) != nil {
		return new(product)
	}
	if p.err != nil {
		return p
	}
	// The copy lets go of the message, which holds every other product too.
	if e, err := entry.Decode(bytes.Clone(sent.Data)); err == nil {
		p.found.Entry, e.Paths = e, p.paths
		if sent.NotStored != "" {
			e.MarkNotStored(sent.NotStored)
		}
	}
	return p
}

func (p *product) failed() Outcome { return Outcome{Failure: p.failure(), Took: p.took} }

func (p *product) failure() *Failure { return &Failure{Rank: p.rank, Host: p.host, Err: p.err} }
