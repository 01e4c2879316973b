package entry

import (
	"context"
	"iter"
	"log/slog"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/nvidia/toolkit"
	"github.com/kernelc/kernelc/internal/source/inputs"
)

// A Want is a request as this process would compile it now.
type Want struct {
	// Label is what the log calls the kernel.
	Label string
	// Request is the ID of the plan, and Former the one that it had in the first release.
	Request, Former wire.Digest
	// SourcePath is where its source is kept, if it is.
	SourcePath string
	// Unlisted says that no entry is filed under Request, or none can be trusted.
	Unlisted bool

	// SearchPath is for the user's headers. OtherSearchPaths, if set, are
	// further guesses at it: only a toolchain can say for sure which of a
	// request's directories are its own.
	SearchPath       *inputs.SearchPath
	OtherSearchPaths iter.Seq[*inputs.SearchPath]
	// Paths stands for the request's paths and the tree of files that they are in.
	Paths wire.Digest

	// Toolchain is nil if any will do. Its headers then go unchecked.
	Toolchain Compiler
	// Vouch, if set, reports whether the dependencies of a Predicted entry, which
	// fits in all else, are all that it has.
	Vouch func(context.Context, *Entry) bool
	// Driver, if set, returns the newest CUDA that the GPU's driver supports, as
	// 1000*major + 10*minor, or 0 for any.
	Driver func() int

	Tracker *inputs.Tracker
	Log     *slog.Logger
}

// A Compiler is what Fit must know of a toolchain.
type Compiler interface {
	// ID stands for the content of its programs.
	ID() wire.Digest
	// HeaderSum returns what a recipe finds among its own headers.
	HeaderSum(ctx context.Context, r inputs.Recipe) (wire.Digest, error)
}

// A Verdict is the entry that fits, or else the reason why none does.
type Verdict struct {
	Entry *Entry
	// Constant says that no file or directory of the user's can ever change the verdict.
	Constant bool

	Miss Reason
	// TooNew is the compiler version of an entry that fits in all but that the driver cannot load it.
	TooNew string
}

// Fit decides whether e is what the compiler would produce now for w.
//
// If only the user's headers differ, their present content gives the key of the
// one entry of e's family that could be right. Fit then asks load for it, unless load is nil.
func Fit(ctx context.Context, w *Want, e *Entry, load func(cache.Key) (*Entry, error)) Verdict {
	if e.Request != w.Request && e.Request != w.Former {
		return Verdict{Miss: New}
	}
	if !w.sameToolchain(ctx, e) {
		return Verdict{Miss: Toolchain}
	}
	v := w.sameHeaders(ctx, w.SearchPath, e, load)
	if v.Entry == nil && w.OtherSearchPaths != nil {
		for searchPath := range w.OtherSearchPaths {
			miss := v.Miss
			if v = w.sameHeaders(ctx, searchPath, e, load); v.Entry != nil {
				break
			}
			v.Miss = MostTelling(miss, v.Miss)
		}
	}
	if v.Entry != nil && v.Entry.Predicted && w.Vouch != nil && !w.Vouch(ctx, v.Entry) {
		return Verdict{Miss: Header}
	}
	if v.Entry != nil && w.Driver != nil && !e.loadsOn(w.Driver()) {
		return Verdict{Miss: New, TooNew: e.Version}
	}
	return v
}

func (w *Want) sameToolchain(ctx context.Context, e *Entry) bool {
	if w.Toolchain == nil {
		return true
	}
	if e.Toolchain != w.Toolchain.ID() {
		return false
	}
	sum, err := w.Toolchain.HeaderSum(ctx, e.System.Recipe)
	return err == nil && w.SystemSum(sum) == e.System.Sum
}

// SystemSum returns Entry.System.Sum, given what the recipe finds among the
// toolchain's headers. The path of a kept source is a part of it, so that any
// path will do where any toolchain will.
func (w *Want) SystemSum(found wire.Digest) wire.Digest {
	sum := w.SearchPath.WithOrder(found)
	if w.SourcePath == "" {
		return sum
	}
	kept := wire.Labelled("kept")
	kept.Digest(sum)
	kept.String(w.SourcePath)
	return kept.Sum()
}

func (w *Want) sameHeaders(ctx context.Context, searchPath *inputs.SearchPath, e *Entry, load func(cache.Key) (*Entry, error)) Verdict {
	// Such an entry may not list all the files that went into it. Only the same
	// paths in the same tree are known to lead to the same ones.
	if e.NotStored == Untracked || e.NotStored == Edited {
		if e.Paths == w.Paths {
			return Verdict{Entry: e}
		}
		return Verdict{Miss: Header}
	}
	sum, err := w.Tracker.Check(ctx, e.User.Recipe, searchPath)
	if err != nil {
		w.Log.Debug("cannot check the headers", "name", w.Label, "error", err)
		return Verdict{Miss: Header}
	}
	constant := sum.Constant && w.SearchPath.Empty()
	if sum.Digest == e.User.Sum {
		return Verdict{Entry: e, Constant: constant}
	}
	if load == nil {
		return Verdict{Miss: Header}
	}
	member, err := load(e.keyWith(sum.Digest))
	if err != nil {
		return Verdict{Miss: MostTelling(Header, ReasonFor(err))}
	}
	return Verdict{Entry: member, Constant: constant}
}

// loadsOn applies CUDA's rule: machine code loads on any driver of its major
// version or a later one, and PTX only on one that is no older than its compiler.
func (e *Entry) loadsOn(driver int) bool {
	if driver == 0 || e.Format == cuda.LTOIR || e.Format == cuda.Preprocessed || e.Format == cuda.Object {
		return true
	}
	v := append(toolkit.Numbers(e.Version), 0, 0)
	if e.Format == cuda.PTX {
		return 1000*v[0]+10*v[1] <= driver
	}
	return v[0] <= driver/1000
}
