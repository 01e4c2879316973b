package compiler

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/inputs"
	"github.com/kernelc/kernelc/internal/wire"
	"github.com/kernelc/kernelc/nvcc"
)

// An nvccNote is what identifying an nvcc found. It lets a hit start no process.
type nvccNote struct {
	Toolchain *nvcc.Toolchain
	Files     []inputs.File // of Toolchain.Programs
	Watched   cache.Key     // the status of Toolchain.Watch
}

func (c *Compiler) identifyNVCC(ctx context.Context, hostOptions []string) (*toolchain, error) {
	path, err := c.env.findNVCC()
	if err != nil {
		return nil, err
	}
	w := wire.Labelled("nvcc note 1")
	w.String(nvcc.SearchKey(path, c.env.nvcc, hostOptions))
	key := w.Sum()

	note := c.recallNVCC(ctx, key, hostOptions)
	if note == nil {
		// Of the processes that start together on a node, one does the work.
		unlock, err := c.lockNode(ctx, key)
		if err != nil {
			return nil, err
		}
		defer unlock()
		if note = c.recallNVCC(ctx, key, hostOptions); note == nil {
			if note, err = c.probeNVCC(ctx, key, path, hostOptions); err != nil {
				return nil, err
			}
		}
	}
	t := note.Toolchain
	return &toolchain{
		identity: identity{t.Programs, note.Files, slices.Concat(t.Settings, c.env.keyed)},
		path:     t.Path,
		engine:   &nvccEngine{c, note},
		system:   inputs.NewSystem(t.IncludeDirs, t.Forced, nil),
	}, nil
}

// recallNVCC returns the note under key, if it still holds.
func (c *Compiler) recallNVCC(ctx context.Context, key cache.Key, hostOptions []string) *nvccNote {
	note := readNote[nvccNote](ctx, c.notes, key)
	if note == nil || note.Toolchain == nil || inputs.StampsOf(note.Toolchain.Watch) != note.Watched {
		return nil
	}
	t := note.Toolchain
	files, same := c.recheck(&identity{Programs: t.Programs, Files: note.Files})
	if !same {
		return nil
	}
	if t.Scripted {
		if now, err := nvcc.Resolve(ctx, t.Path, c.env.nvcc, hostOptions); err != nil || now.Fingerprint != t.Fingerprint {
			return nil
		}
	}
	if !slices.EqualFunc(files, note.Files, inputs.File.Equal) {
		note.Files = files
		writeNote(ctx, c.notes, key, note)
	}
	return note
}

func (c *Compiler) probeNVCC(ctx context.Context, key cache.Key, path string, hostOptions []string) (*nvccNote, error) {
	start := time.Now()
	t, err := nvcc.Identify(ctx, path, c.env.nvcc, hostOptions)
	if err != nil {
		return nil, err
	}
	note := &nvccNote{Toolchain: t, Watched: inputs.StampsOf(t.Watch)}
	if note.Files, err = c.hashPrograms(t.Programs, nil); err != nil {
		return nil, err
	}
	c.log.Debug("identified nvcc", "path", path, "version", t.Version, "took", time.Since(start))
	// The status was taken after the probe, and must not vouch for a change during it.
	if !slices.ContainsFunc(t.Watch, func(path string) bool { return inputs.StampOf(path).ChangedSince(start) }) {
		writeNote(ctx, c.notes, key, note)
	}
	return note, nil
}

type nvccEngine struct {
	c    *Compiler
	note *nvccNote
}

func (e *nvccEngine) describe() (version string, archs []string, err error) {
	return e.note.Toolchain.Version, e.note.Toolchain.Archs, nil
}

func (e *nvccEngine) run(ctx context.Context, q *query) (*cuda.Output, error) {
	job := q.Job
	job.CPUs = q.crew.cpus
	out, err := e.note.Toolchain.Compile(ctx, e.c.env.nvcc, job)
	if errors.Is(err, nvcc.ErrSwitched) {
		return nil, errReplaced
	}
	return out, err
}

func (*nvccEngine) listsAllReads() bool { return true }

func (e *nvccEngine) current(id *identity) bool {
	t := e.note.Toolchain
	if path, err := e.c.env.findNVCC(); err != nil || path != t.Path || inputs.StampsOf(t.Watch) != e.note.Watched {
		return false
	}
	_, same := e.c.recheck(id)
	return same
}

func (*nvccEngine) close() error { return nil }
