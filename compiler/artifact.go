package compiler

import (
	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/core/store"
)

// Origin says where an artifact came from: one of the constants, or the name
// of a tier in Config.Tiers.
type Origin string

// The origins.
const (
	Compiled Origin = store.Compiled
	Memory   Origin = store.InMemory
	Local    Origin = store.Local
	Peer     Origin = store.Peer
	Shared   Origin = "shared"
	Remote   Origin = "remote"
)

// An Artifact is a compiled image and its provenance. Its slices and maps are
// shared with the memory tier and with other callers: do not modify them.
type Artifact struct {
	Name    string
	Arch    string
	Format  Format
	Backend Backend
	// Version is the compiler's, such as "13.0.88". It is never empty.
	Version string
	// Key stands for all that went into the image.
	Key    cache.Key
	Origin Origin

	Image []byte
	// Symbols maps each of Request.Names to its symbol in Image.
	Symbols map[string]string
	// Kernels describes the kernels of a cubin.
	Kernels []Kernel
	// Log is the compiler's own text. A hit replays it.
	Log string
	// HoldsPaths reports that Image may depend on where its source and headers
	// lie, as with -lineinfo or assert. It is then not served to a moved tree.
	HoldsPaths bool
	// NamesSource is for a source given as text and compiled with debug information. It reports
	// that the code, too, may hold the source's name, as with __FILE__ or assert.
	NamesSource bool
	// Headers lists those of an Object, for a build tool. It is nil if the compile could not be watched.
	Headers []cuda.Header
}

// A Kernel describes what one kernel of an image takes and uses. Sizes are in bytes.
type Kernel struct {
	Symbol      string `json:"symbol"`
	ParamSizes  []int  `json:"param_sizes"`
	Registers   int    `json:"registers"`
	SharedBytes int    `json:"shared_bytes"`
	LocalBytes  int    `json:"local_bytes"`
	SpillStores int    `json:"spill_stores"`
	SpillLoads  int    `json:"spill_loads"`
}
