package compiler

import (
	"context"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/wire"
)

// A grant is an entry that a collective call gave this rank. Its leader vouched
// for the toolchain, so the rank is served again without having to look at one,
// or to have one. Like all that is known of a toolchain, it holds for one epoch.

func grantKey(request wire.Digest) cache.Key {
	w := wire.Labelled("grant")
	w.Digest(request)
	return w.Sum()
}

func (c *Compiler) grant(e *entry) {
	c.memory.put(grantKey(e.request), item{entry: e, epoch: c.epoch.Load()})
	publish(context.Background(), e, c.memory)
}

func (c *Compiler) granted(ctx context.Context, p *plan) (*query, *find) {
	it, ok := c.memory.get(grantKey(p.ID))
	if !ok || (it.epoch != c.epoch.Load() && c.hasToolchain(p.Backend)) {
		return nil, nil
	}
	if q := c.newQuery(p, nil); c.sameHeaders(ctx, q, it.entry) {
		return q, &find{entry: it.entry, origin: Memory}
	}
	return nil, nil
}
