package build

import (
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/core/entry"
	"github.com/kernelc/kernelc/internal/source/inputs"
)

// Options say how a request is to be served.
type Options struct {
	Limiter *Limiter
	// InBatch is as in toolchain.Task.
	InBatch bool
	// Reuse, if set, looks for an entry by a second key, which is the Want's Request.
	Reuse func(*entry.Want) *entry.Entry
	// Aliased reports whether a key was among the Aliases of an earlier Result. It is set if Reuse is.
	Aliased func(wire.Digest) bool
	// Survey, if set, is one that the caller has just made, and saves Build making its own.
	Survey *inputs.Scan
	// Fill copies a hit to the tiers behind the one that had it.
	Fill bool
	// NearOnly gives up at a miss in memory and the node tier, and counts none.
	// MissedNear says that such an attempt has just been made, and need not be repeated.
	NearOnly, MissedNear bool
	// NodeOnly keeps away from the tiers that nodes share. FetchOnly makes a miss an error.
	NodeOnly, FetchOnly bool
}
