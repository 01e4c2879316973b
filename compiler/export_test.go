package compiler

import (
	"context"
	"time"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/core/store"
)

// WireUp is New with other drivers and another runner.
var WireUp = wireUp

// UseSlots replaces the cap that all of a user's processes share, so that a
// test which stalls a compiler does not hold up the others.
func (c *Compiler) UseSlots(cfg cache.SlotsConfig) {
	slots := cache.NewSlots(cfg)
	c.pipeline.builder.NodeCap = func() *cache.Slots { return slots }
}

// WarnAfter shortens the time after which a compile is named.
func (c *Compiler) WarnAfter(d time.Duration) { c.pipeline.builder.Patience.Warn = d }

// AgeEntries rewrites the node's entries in the format of the first release.
func (c *Compiler) AgeEntries(ctx context.Context) error {
	for r, err := range store.Records(ctx, c.pipeline.store.Node) {
		if err != nil {
			return err
		}
		e, _, err := r.Read(ctx)
		if err != nil {
			return err
		}
		e.Predicted = true
		if err := r.Tier.Dir.Put(ctx, r.Key, e.Encode()); err != nil {
			return err
		}
	}
	return nil
}
