package main

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/compiler"
)

// kernelJSON is how --json shows a result. Scripts rely on these names.
type kernelJSON struct {
	Name    string            `json:"name"`
	Arch    string            `json:"arch"`
	Backend compiler.Backend  `json:"backend,omitempty"`
	Key     string            `json:"key,omitempty"`
	Origin  compiler.Origin   `json:"origin,omitempty"`
	SHA256  string            `json:"sha256,omitempty"`
	Size    int               `json:"size,omitempty"`
	Version string            `json:"version,omitempty"`
	Symbols map[string]string `json:"symbols,omitzero"`
	Format  compiler.Format   `json:"format,omitempty"`
	Defines []string          `json:"defines,omitempty"`
	Kernels []compiler.Kernel `json:"kernels,omitempty"`
	Error   string            `json:"error,omitempty"`
	Seconds float64           `json:"seconds,omitempty"`
}

func describe(req compiler.Request, r compiler.Result) kernelJSON {
	k := outline(req, r)
	if art := r.Artifact; art != nil {
		sum := sha256.Sum256(art.Image)
		k.SHA256, k.Size = hex.EncodeToString(sum[:]), len(art.Image)
		k.Symbols, k.Kernels = mapOf(art.Symbols), art.Kernels
	}
	return k
}

// outline says which kernel was asked for and how that went, but not what is in it.
func outline(req compiler.Request, r compiler.Result) kernelJSON {
	k := kernelJSON{Name: nameOf(req), Arch: req.Arch, Backend: req.Backend, Defines: req.Defines}
	k.Seconds = math.Ceil(r.Took.Seconds()*1e6) / 1e6
	if r.Err != nil {
		k.Error = r.Err.Error()
	}
	if art := r.Artifact; art != nil {
		k.Name, k.Arch, k.Backend, k.Version, k.Format = art.Name, art.Arch, art.Backend, art.Version, art.Format
		k.Key, k.Origin = art.Key.String(), art.Origin
	}
	return k
}

// listOf keeps null out of JSON.
func listOf[T any](items []T) []T { return append([]T{}, items...) }

// mapOf keeps null out of JSON.
func mapOf[V any](m map[string]V) map[string]V { return maps.Collect(maps.All(m)) }

// placeJSON tells apart the lines that the ranks of a job print.
type placeJSON struct {
	Rank *int   `json:"rank,omitempty"`
	Host string `json:"host,omitempty"`
}

func (s *session) place() placeJSON {
	if s.job == nil {
		return placeJSON{}
	}
	return placeJSON{new(s.job.rank()), s.job.host}
}

func nameOf(req compiler.Request) string {
	if req.Name == "" && req.File != "" {
		return filepath.Base(req.File)
	}
	return cmp.Or(req.Name, "kernel.cu")
}

// label tells a request from the other variants of its kernel.
func label(req compiler.Request) string {
	return strings.Join(slices.Concat([]string{nameOf(req)}, strings.Fields(req.Arch), req.Defines, req.Names), " ")
}

// outcomeOf says where an artifact came from, and if it lacks what its maker expects.
func outcomeOf(art *compiler.Artifact) string {
	if art.Format == compiler.Cubin && len(art.Kernels) == 0 {
		return provenance(art.Origin) + "; it holds no kernel (a template needs --name, or names in a manifest)"
	}
	return provenance(art.Origin)
}

func provenance(origin compiler.Origin) string {
	switch origin {
	case compiler.Compiled:
		return "compiled"
	case compiler.Peer:
		return "from a peer"
	}
	return "from the " + string(origin) + " cache"
}

func count[N int | int64](n N, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}
