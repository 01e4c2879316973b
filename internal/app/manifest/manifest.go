// Package manifest reads the lists of kernels that `kernelc warm` compiles, and
// records a program's requests as such a list.
//
// A manifest is YAML or JSON. This is version 1:
//
//	manifest = { version?: 1, common, kernels: list(kernel | text) }
//	kernel   = { common, file: text | source: text, name?: text, dir?: text,
//	             embed?: text, headers?: { path: text }, inherit?: true | false, tune?: tune }
//	common   = arch?: list(text), backend?: text, emit?: text, include?: list(text),
//	           options?: list(text), names?: list(text), where?: list(expression),
//	           defines?: { name: list(text | nothing) } | list(text)
//	list(x)  = [x, ...] | x
//	text     = a value as typed | { base64: bytes that YAML and JSON cannot hold }
//
// tune.go has the grammar of a tune section.
//
// A manifest of more than maxFileSize bytes, or one that expands past maxRequests
// or maxExpansion, is refused before anything is expanded.
package manifest

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/app/document"
	"github.com/kernelc/kernelc/internal/base/expr"
	"github.com/kernelc/kernelc/internal/base/paths"
)

const (
	formatVersion = 1

	maxFileSize  = 256 << 20
	maxRequests  = 100_000
	maxExpansion = 1 << 30    // Bytes, over all requests.
	maxSteps     = 20_000_000 // Values that `where` tries, which takes about a second.
)

// Overrides is what a command line adds to every kernel.
type Overrides struct {
	// Archs, Backend and Emit, where set, replace the manifest's.
	Archs   []string
	Backend compiler.Backend
	Emit    compiler.Format
	// Defines replace those of the same name. The rest is added to the manifest's.
	Defines, Include, Options, Names []string
}

// Load returns the distinct requests of a manifest, in its order. A request's
// Arch is empty where neither the manifest nor o names one.
func Load(path string, o Overrides) ([]compiler.Request, error) {
	kernels, err := load(path, o)
	if err != nil {
		return nil, err
	}
	requests, err := expand(kernels)
	return requests, inFile(path, err)
}

// LoadTunable is Load for those who have no use for the variants of a kernel with
// a tune section, which may be too many to list. It returns such kernels apart.
func LoadTunable(path string, o Overrides) (tunable []*Tunable, others []compiler.Request, _ error) {
	kernels, err := load(path, o)
	if err != nil {
		return nil, nil, err
	}
	var plain []kernel
	for _, k := range kernels {
		if k.tune != nil {
			tunable = append(tunable, &Tunable{path, k})
		} else {
			plain = append(plain, k)
		}
	}
	others, err = expand(plain)
	return tunable, others, inFile(path, err)
}

func load(path string, o Overrides) ([]kernel, error) {
	text, err := document.ReadFile(path, maxFileSize)
	if err != nil {
		return nil, err
	}
	dir, err := directoryOf(path)
	if dir == "/dev" || strings.HasPrefix(dir, "/proc/") { // /dev/stdin, or a shell's <(...)
		dir, err = directoryOf(".")
	}
	if err != nil {
		return nil, err
	}
	// The command line's directories are relative to the user, not the manifest.
	cwd, err := paths.Absolute("")
	if err != nil {
		return nil, err
	}
	o.Include = under(cwd, o.Include)
	kernels, err := parse(text, dir, o)
	return kernels, inFile(path, err)
}

// Source returns the requests for one source file, as if a manifest in the
// working directory named it alone.
func Source(path string, o Overrides) []compiler.Request {
	k := kernel{file: path}
	k.override(o)
	return k.requests()
}

func read(text, dir string, o Overrides) ([]compiler.Request, error) {
	kernels, err := parse(text, dir, o)
	if err != nil {
		return nil, err
	}
	return expand(kernels)
}

func inFile(path string, err error) error {
	if fault, ok := errors.AsType[*expr.Error](err); ok {
		err = document.Errorf(fault.Line, "%v", fault)
	}
	if fault, ok := errors.AsType[*document.Error](err); ok {
		fault.File = path
	}
	return err
}

// directoryOf returns the absolute directory of path, free of links. Cleaning
// the path instead would give ".." another meaning than the kernel does.
func directoryOf(path string) (string, error) {
	dir, _ := filepath.Split(path)
	dir, err := paths.Absolute(dir)
	if err != nil {
		return "", err
	}
	if dir, err = filepath.EvalSymlinks(dir); err != nil {
		return "", fmt.Errorf("cannot find the directory of %s: %w", path, err)
	}
	return dir, nil
}

func under(dir string, names []string) []string {
	var joined []string
	for _, path := range names {
		joined = append(joined, join(dir, path))
	}
	return joined
}

func join(dir, path string) string {
	if path == "." {
		return dir
	}
	return paths.Join(dir, path)
}
