package compiler

import (
	"io/fs"
	"time"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/core/plan"
	"github.com/kernelc/kernelc/internal/core/toolchain"
	"github.com/kernelc/kernelc/internal/core/toolchain/registry"
)

// MaxSourceSize is the most text that one request may hold, in bytes: its
// source and its in-memory headers together.
const MaxSourceSize = plan.MaxSourceSize

// Backend names a compiler. The zero value is nvcc where there is one, and
// otherwise NVRTC.
type Backend string

// The back ends.
const (
	NVCC  Backend = "nvcc"
	NVRTC Backend = "nvrtc"
)

// Backends lists the back ends, the preferred one first.
func Backends() []Backend {
	return convert(registry.New(new(toolchain.Host)).Backends(), func(b plan.Backend) Backend { return Backend(b.Name) })
}

// Format is the kind of image that a compile produces. The zero value is Cubin.
type Format = cuda.Format

// The formats. Only nvcc produces Preprocessed, and Object, which is host code with a fatbin in it.
const (
	Cubin        = cuda.Cubin
	PTX          = cuda.PTX
	Fatbin       = cuda.Fatbin
	Object       = cuda.Object
	LTOIR        = cuda.LTOIR
	Preprocessed = cuda.Preprocessed
)

// A Request describes one compile. Its strings reach the compiler as typed:
// none is split at commas or shown to a shell.
type Request struct {
	// Source is the text to compile. Set either Source or File.
	Source string
	// File is the path of the source: in FS if that is set, and otherwise on disk.
	File string
	// Name is what results call the kernel, and what diagnostics call a Source.
	// It defaults to File's base name, or to "kernel.cu".
	Name string
	// Dir is what relative paths on disk refer to. It defaults to the working directory.
	Dir string

	// Arch is the target, as in sm_90, 90, 9.0, compute_90 or sm_90a. A Fatbin
	// or an Object takes several, separated by commas.
	Arch string
	// Backend chooses the compiler.
	Backend Backend
	// Emit chooses the format.
	Emit Format

	// Include lists the directories to search for headers.
	Include []string
	// Defines are macros, as NAME or NAME=VALUE.
	Defines []string
	// Options are further words for the compiler's command line.
	Options []string
	// Names are C++ expressions to instantiate, such as "ns::gemm<float, 128>".
	// Artifact.Symbols gives their symbols.
	Names []string

	// Headers are files in memory, by slash-separated relative path. They are
	// searched before Include.
	Headers map[string]string
	// FS holds more of them, as an embed.FS does. Headers take precedence. Only
	// the files that text in memory or an option names are taken from it, so one
	// that only a header on disk includes belongs in Headers.
	FS fs.FS
}

// Scope says how widely the ranks of a job share their compiles.
type Scope string

// The scopes. The zero value is ScopeJob.
const (
	// ScopeJob compiles each kernel once in the whole job.
	ScopeJob Scope = "job"
	// ScopeNode compiles each kernel once on every node that needs it.
	ScopeNode Scope = "node"
)

// A Batch is a list of requests that are served together.
type Batch struct {
	Requests []Request
	// Progress, if set, is called once with the result of each request, by its
	// index. Calls never overlap.
	Progress func(i int, r Result)
	// Fill copies each hit to the tiers behind the one that had it, so that a
	// batch warms the shared and remote tiers even where nothing is compiled.
	Fill bool

	// Scope applies to Collective. All ranks must give the same.
	Scope Scope
	// Err is a failure that kept this rank from making its requests. Collective
	// carries it to every rank, so that none is left waiting for this one.
	Err error
}

// A Result holds the artifact of one request of a batch, or its error.
type Result struct {
	Artifact *Artifact
	Err      error
	// Took is the time spent on finding or compiling it, without the wait for a free
	// core. In a job it is that of the rank that did so.
	Took time.Duration
}

// A LinkRequest describes a link of several units with nvJitLink.
type LinkRequest struct {
	// Name is what results call the image. It defaults to "linked".
	Name string
	Arch string
	// Units are LTO-IR, PTX or relocatable cubins.
	Units []*Artifact
	// Options are words for nvJitLink's command line.
	Options []string
	// Emit is Cubin or PTX.
	Emit Format
}
