package compiler

import "github.com/kernelc/kernelc/cache"

// UseSlots replaces the cap that all of a user's processes share, so that a
// test which stalls a compiler does not hold up the others.
func (c *Compiler) UseSlots(cfg cache.SlotsConfig) {
	slots := cache.NewSlots(cfg)
	c.slots = func() *cache.Slots { return slots }
}
