package toolchain

import (
	"context"
	"sync"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/core/entry"
	"github.com/kernelc/kernelc/internal/source/inputs"
)

// A Toolchain is the programs that really run, known by their content. A Driver
// fills in the exported fields.
type Toolchain struct {
	// Path is the compiler as it was found.
	Path     string
	Programs []cuda.Program
	Files    []inputs.File // of Programs
	// Settings are the options that the programs get whatever the request.
	Settings []string
	// Headers is its part of the include path.
	Headers *inputs.System
	// Pauses says that it can stop after the preprocessor: see Task.Lookup.
	Pauses bool
	Tool   Tool

	set *Set
	id  wire.Digest

	// sums holds what recipes have found among its headers during one epoch.
	mu    sync.Mutex
	epoch uint64
	sums  map[wire.Digest]wire.Digest
}

// ID stands for the content of the programs and for their settings.
func (tc *Toolchain) ID() wire.Digest { return tc.id }

func (tc *Toolchain) digest(backend string) wire.Digest {
	w := wire.Labelled("toolchain")
	w.String(backend)
	w.Int(len(tc.Programs))
	for i, p := range tc.Programs {
		w.String(p.Role)
		w.Digest(tc.Files[i].Sum)
	}
	w.Strings(tc.Settings)
	return w.Sum()
}

// ProgramFiles describes the programs for an entry's provenance.
func (tc *Toolchain) ProgramFiles() []entry.File {
	files := make([]entry.File, len(tc.Programs))
	for i, p := range tc.Programs {
		files[i] = entry.NewFile(p.Role, p.Path, tc.Files[i].Sum)
	}
	return files
}

// Current reports whether a compile would still run the programs that were identified.
func (tc *Toolchain) Current() bool {
	_, same := tc.set.host.Recheck(tc.Programs, tc.Files)
	return same && tc.Tool.Unmoved()
}

// HeaderSum returns what a recipe finds among the toolchain's headers. It looks
// at them once in an epoch.
func (tc *Toolchain) HeaderSum(ctx context.Context, r inputs.Recipe) (wire.Digest, error) {
	tc.mu.Lock()
	defer tc.mu.Unlock()
	if epoch := tc.set.Epoch(); tc.sums == nil || tc.epoch != epoch {
		tc.sums, tc.epoch = map[wire.Digest]wire.Digest{}, epoch
	}
	if sum, ok := tc.sums[r.ID]; ok {
		return sum, nil
	}
	sum, err := tc.set.host.Tracker.Check(ctx, r, tc.Headers.SearchPath())
	if err == nil {
		tc.sums[r.ID] = sum.Digest
	}
	return sum.Digest, err
}
