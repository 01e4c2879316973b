package toolchain

import (
	"context"
	"log/slog"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/source/inputs"
)

// A Host is what a Compiler lends its drivers.
type Host struct {
	// Env, NVCC and NVRTC are those of compiler.Config.
	Env         []string
	NVCC, NVRTC string

	Tracker *inputs.Tracker
	// Notes and Lock are shared with the node's other processes. Lock fails only with its context.
	Notes cache.Store
	Lock  func(ctx context.Context, key cache.Key) (unlock func(), err error)
	Log   *slog.Logger
}

// Hash returns the content of programs. It reads only those whose status has
// changed since the earlier results, if there are any.
func (h *Host) Hash(programs []cuda.Program, earlier []inputs.File) ([]inputs.File, error) {
	files := make([]inputs.File, len(programs))
	if len(earlier) == len(programs) {
		copy(files, earlier)
	}
	var g errgroup.Group
	for i, p := range programs {
		if files[i].Unchanged(p.Path) {
			continue
		}
		g.Go(func() (err error) {
			if files[i], err = h.Tracker.Read(p.Path); err != nil {
				return &cuda.ToolchainError{Problem: "cannot identify " + p.Role, Err: err, Hint: "every program of the toolchain must be readable"}
			}
			return nil
		})
	}
	return files, g.Wait()
}

// Recheck reports whether programs still have their earlier content, and returns their present status.
func (h *Host) Recheck(programs []cuda.Program, earlier []inputs.File) (files []inputs.File, same bool) {
	files, err := h.Hash(programs, earlier)
	return files, err == nil && slices.EqualFunc(files, earlier, func(a, b inputs.File) bool { return a.Sum == b.Sum })
}

// A Note keeps what is known of a toolchain for other processes, so that their
// hits start no process and read no program. One that is lost or cannot be read
// only costs the time to work it out again. Its version is part of its key.
//
//	note = list(file) digest (watched) bool [detail]
type Note struct {
	// Files are the toolchain's programs.
	Files []inputs.File
	// Watched is the status of further paths, and Detail whatever else a driver keeps.
	Watched wire.Digest
	Detail  func(*wire.Coder)
}

// Code reads or writes the note. A note with a detail is read only into one that expects it.
func (n *Note) Code(c *wire.Coder) {
	wire.Slice(c, &n.Files, inputs.CodeFile)
	c.Digest(&n.Watched)
	c.Bool(new(n.Detail != nil))
	if n.Detail != nil {
		n.Detail(c)
	}
}

// CodeProgram reads or writes a program's role and path.
func CodeProgram(c *wire.Coder, p *cuda.Program) {
	c.String(&p.Role)
	c.String(&p.Path)
}

// ReadNote fills n from the note under key, and reports whether there is one.
func (h *Host) ReadNote(ctx context.Context, key cache.Key, n *Note) bool {
	data, err := h.Notes.Get(ctx, key)
	return err == nil && wire.Decode(data, n.Code) == nil
}

// WriteNote leaves a note under key, if it can.
func (h *Host) WriteNote(ctx context.Context, key cache.Key, n *Note) {
	_ = h.Notes.Put(ctx, key, wire.Encode(0, n.Code))
}
