package manifest

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
	"github.com/dustin/go-humanize"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/app/document"
	"github.com/kernelc/kernelc/internal/base/lists"
	"github.com/kernelc/kernelc/internal/base/wire"
)

func expand(kernels []kernel) ([]compiler.Request, error) {
	total := budget{stepsLeft: maxSteps}
	for i := range kernels {
		k := &kernels[i]
		if len(k.where) > 0 || k.tune != nil {
			continue // Only trying its variants tells how many there are.
		}
		if err := total.charge(k, k.variants()); err != nil {
			return nil, err
		}
	}
	var requests []compiler.Request
	for _, k := range kernels {
		if len(k.where) == 0 && k.tune == nil {
			requests = append(requests, k.requests()...)
			continue
		}
		list := k.filtered
		if k.tune != nil {
			list = k.tunedRequests
		}
		kept, err := list(&total)
		if err != nil {
			return nil, err
		}
		requests = append(requests, kept...)
	}
	if len(requests) == 0 && len(kernels) > 0 {
		return nil, document.Errorf(kernels[0].where[0].Line, "`where` holds for no variant, which leaves nothing to compile")
	}
	return Distinct(requests), nil
}

// Distinct removes the requests that repeat an earlier one, in place.
func Distinct(requests []compiler.Request) []compiler.Request {
	return lists.Distinct(requests, fingerprint)
}

// budget counts what a manifest expands to.
type budget struct {
	requests, bytes int64
	stepsLeft       int
}

func (b *budget) charge(k *kernel, variants int64) error {
	b.requests += variants
	b.bytes += variants * k.size()
	switch {
	case b.requests > maxRequests:
		return document.Errorf(k.line, "with this kernel the manifest expands past the limit of %d requests; shorten its lists or split it", maxRequests)
	case b.bytes > maxExpansion:
		return document.Errorf(k.line, "with this kernel the manifest expands past the limit of %s; shorten its lists or split it", humanize.IBytes(maxExpansion))
	}
	return nil
}

// variants returns the number of k's requests, or any number past the limit.
func (k *kernel) variants() int64 {
	n := int64(len(k.targets()))
	for _, d := range k.defines {
		n = min(n*int64(len(d.Choices)), maxRequests+1)
	}
	return n
}

// size estimates the bytes of one of k's requests.
func (k *kernel) size() int64 {
	const overhead = 64 // For each text, so that many short ones count too.
	n := len(k.source)
	for _, texts := range [][]string{k.include, k.options, k.names} {
		for _, text := range texts {
			n += overhead + len(text)
		}
	}
	for _, d := range k.defines {
		n += overhead + len(d.Choices[0])
	}
	for path, text := range k.headers {
		n += overhead + len(path) + len(text)
	}
	return int64(n)
}

// targets returns the Arch of each request: a fatbin holds all in one.
func (k *kernel) targets() []string {
	if len(k.archs) == 0 || k.emit.HoldsSeveralArchs() {
		return []string{strings.Join(k.archs, ",")}
	}
	return k.archs
}

// requests returns every combination, with the last define changing fastest.
func (k *kernel) requests() []compiler.Request {
	var requests []compiler.Request
	targets := k.targets()
	each := int(k.variants()) / len(targets)
	for _, arch := range targets {
		for variant := range each {
			requests = append(requests, k.request(arch, k.combination(variant)))
		}
	}
	return requests
}

func (k *kernel) request(arch string, defines []string) compiler.Request {
	return compiler.Request{
		File: k.file, Source: k.source, Name: k.name, Dir: k.dir, Headers: k.headers, FS: k.embedded,
		Arch: arch, Backend: k.backend, Emit: k.emit,
		Include: k.include, Defines: defines, Options: k.options, Names: k.names,
	}
}

func (k *kernel) combination(variant int) []string {
	if len(k.defines) == 0 {
		return nil
	}
	defines := make([]string, len(k.defines))
	for i, d := range slices.Backward(k.defines) {
		defines[i] = d.Choices[variant%len(d.Choices)]
		variant /= len(d.Choices)
	}
	return defines
}

// fingerprint tells requests apart by all that a manifest can say of them.
func fingerprint(req compiler.Request) uint64 {
	w := make(wire.Writer, 0, 512)
	// An FS prints as the path of an os.DirFS.
	w.Strings([]string{req.File, req.Source, req.Name, req.Dir, req.Arch, string(req.Backend), string(req.Emit), fmt.Sprint(req.FS)})
	for _, list := range [][]string{req.Include, req.Defines, req.Options, req.Names} {
		w.Strings(list)
	}
	for _, path := range slices.Sorted(maps.Keys(req.Headers)) {
		w.Strings([]string{path, req.Headers[path]})
	}
	return xxhash.Sum64(w)
}
