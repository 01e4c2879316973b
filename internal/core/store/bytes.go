package store

import "github.com/kernelc/kernelc/cache"

// Bytes returns the store behind a tier other than memory, for records that are not entries.
func (t *Tier) Bytes() *cache.Tier { return t.records.(encoded).Tier }
