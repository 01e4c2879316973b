// Package entry defines what the cache stores, and decides whether a stored
// result is right for a request. That decision is [Fit], and is made nowhere else.
package entry

import (
	"crypto/sha256"
	"fmt"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/source/inputs"
)

// Version is that of a new entry, and of the recipes and provenance in it.
const Version = 2

// An Entry is a compiled image with all that is needed to tell whether it is
// still right. It is immutable once it has been encoded. In the terms of package wire:
//
//	entry       = int (version) digest (request) digest (toolchain)
//	              observation (user) observation (system)
//	              bytes (back end) bytes (compiler version) bytes (format) bytes (arch)
//	              bool (holds paths) bytes (image) bytes (log)
//	              list(bytes bytes) (symbols) list(kernel) bytes (provenance)
//	              bool (names source) bytes (headers)       version 1 lacks these two
//	headers     = nothing | packed( list(bytes (path) bool (system)) )
//	observation = digest (recipe ID) bytes (recipe) digest (sum) bytes (marks)
//	kernel      = bytes (symbol) list(int) (parameter sizes) int (registers)
//	              int (shared) int (local) int (spill stores) int (spill loads)
//
// It holds no time, host or user.
type Entry struct {
	// Request is the ID of the plan, and Toolchain that of the programs.
	Request, Toolchain wire.Digest
	// User and System are the dependencies among the user's files and the toolchain's headers.
	User, System inputs.Observation
	// Predicted marks version 1, whose dependencies did not come from watching the compile.
	Predicted bool

	// These are documented at compiler.Artifact.
	Backend, Version, Arch  string
	Format                  cuda.Format
	HoldsPaths, NamesSource bool
	Image                   []byte
	Log                     string
	Symbols                 map[string]string
	Kernels                 []Kernel
	// Headers is empty but for an object. See PackHeaders.
	Headers []byte

	// Provenance is encoded. It serves to explain, and never to decide on a hit.
	Provenance []byte

	// Key and Data are set by Decode. Data is the encoded entry, which the byte
	// slices above point into.
	Key  cache.Key
	Data []byte

	// NotStored says why a result that was just compiled may go into no tier. It
	// can still be sent to other ranks, and Paths then stands for where it was compiled.
	NotStored Reason
	Paths     wire.Digest
}

// A Kernel is a compiler.Kernel.
type Kernel struct {
	Symbol                                                      string
	ParamSizes                                                  []int
	Registers, SharedBytes, LocalBytes, SpillStores, SpillLoads int
}

// Family stands for all of the key but the content of the user's headers. So the
// entries for the successive versions of a header are of one family.
func (e *Entry) Family() wire.Digest {
	w := wire.Labelled("family")
	for _, d := range [...]wire.Digest{e.Request, e.Toolchain, e.System.Recipe.ID, e.System.Sum, e.User.Recipe.ID} {
		w.Digest(d)
	}
	if !e.Predicted { // so that it is stored beside one that is not trusted
		w.Int(Version)
	}
	return w.Sum()
}

// keyWith returns the key of the family's member whose headers have the given sum.
func (e *Entry) keyWith(sum wire.Digest) cache.Key {
	w := wire.Labelled("key")
	w.Digest(e.Family())
	w.Digest(sum)
	return w.Sum()
}

// MarkNotStored also gives the entry a key of its own, since what the key stands
// for does not determine this image.
func (e *Entry) MarkNotStored(why Reason) {
	w := wire.Labelled("unstored")
	w.Digest(e.Key)
	w.Digest(sha256.Sum256(e.Image))
	e.Key, e.NotStored = w.Sum(), why
}

// Encode returns the entry as it is stored.
func (e *Entry) Encode() []byte { return wire.Encode(len(e.Image)+16<<10, e.code) }

// Decode is the inverse of Encode. Its error is cache.ErrNewerFormat or cache.ErrDamaged.
func Decode(data []byte) (*Entry, error) {
	version := wire.NewReader(data).Int()
	if version > Version {
		return nil, fmt.Errorf("entry of version %d: %w", version, cache.ErrNewerFormat)
	}
	e := &Entry{Data: data, Predicted: version == 1}
	if version == 0 || wire.Decode(data, e.code) != nil {
		return nil, fmt.Errorf("entry: %w", cache.ErrDamaged)
	}
	e.Key = e.keyWith(e.User.Sum)
	return e, nil
}

func (e *Entry) code(c *wire.Coder) {
	version := Version
	if e.Predicted {
		version = 1
	}
	c.Int(&version)
	c.Digest(&e.Request)
	c.Digest(&e.Toolchain)
	for _, o := range [...]*inputs.Observation{&e.User, &e.System} {
		c.Digest(&o.Recipe.ID)
		c.Bytes(&o.Recipe.Data)
		c.Digest(&o.Sum)
		c.Bytes(&o.Fingerprints)
	}
	for _, text := range [...]*string{&e.Backend, &e.Version, (*string)(&e.Format), &e.Arch} {
		c.String(text)
	}
	c.Bool(&e.HoldsPaths)
	c.Bytes(&e.Image)
	c.String(&e.Log)
	wire.Map(c, &e.Symbols, (*wire.Coder).String)
	wire.Slice(c, &e.Kernels, func(c *wire.Coder, k *Kernel) {
		c.String(&k.Symbol)
		wire.Slice(c, &k.ParamSizes, (*wire.Coder).Int)
		for _, n := range [...]*int{&k.Registers, &k.SharedBytes, &k.LocalBytes, &k.SpillStores, &k.SpillLoads} {
			c.Int(n)
		}
	})
	c.Bytes(&e.Provenance)
	if !e.Predicted {
		c.Bool(&e.NamesSource)
		c.Bytes(&e.Headers)
	}
}

// PackHeaders returns the value of Entry.Headers.
func PackHeaders(headers []cuda.Header) []byte {
	if headers == nil {
		return nil
	}
	return wire.Pack(wire.Encode(0, func(c *wire.Coder) { wire.Slice(c, &headers, codeHeader) }))
}

// UnpackHeaders is the inverse of PackHeaders. It returns nil if the entry lists none.
func (e *Entry) UnpackHeaders() (headers []cuda.Header) {
	if len(e.Headers) == 0 || wire.DecodePacked(e.Headers, func(c *wire.Coder) { wire.Slice(c, &headers, codeHeader) }) != nil {
		return nil
	}
	return headers
}

func codeHeader(c *wire.Coder, h *cuda.Header) {
	c.String(&h.Path)
	c.Bool(&h.System)
}
