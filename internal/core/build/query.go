package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kernelc/kernelc/internal/base/errs"
	"github.com/kernelc/kernelc/internal/base/machine"
	"github.com/kernelc/kernelc/internal/base/timeline"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/core/entry"
	"github.com/kernelc/kernelc/internal/core/plan"
	"github.com/kernelc/kernelc/internal/core/toolchain"
	"github.com/kernelc/kernelc/internal/nvidia/cmdline"
	"github.com/kernelc/kernelc/internal/source/inputs"
)

// A Query is a plan as this process would compile it now.
type Query struct {
	*plan.Plan
	// Toolchain is nil where any will do. Such a query cannot be built.
	Toolchain *toolchain.Toolchain
	// Want is what an entry must fit.
	Want entry.Want
}

// Trace begins a request's span in the timeline, if there is one. end is told its origin, or "" if it has none.
func Trace(ctx context.Context, p *plan.Plan) (_ context.Context, end func(origin string)) {
	if !timeline.Enabled(ctx) {
		return ctx, func(string) {}
	}
	ctx, endSpan := timeline.Open(ctx, "request", p.String())
	return ctx, func(origin string) {
		timeline.Note(ctx, "origin", cmp.Or(origin, "none"))
		endSpan()
	}
}

// Query returns a plan's query under the toolchain that would compile it, or if
// compiling is off, under any whose output the driver can load.
func (b *Builder) Query(ctx context.Context, p *plan.Plan) (*Query, error) {
	if b.CacheOnly && p.Call != nil {
		return b.storedCall(ctx, p)
	}
	if b.CacheOnly {
		q := b.Loosely(p)
		q.Want.Driver = b.Driver
		return q, nil
	}
	tc, err := b.Toolchain(ctx, p)
	if err != nil {
		return nil, err
	}
	q := b.query(p, tc.Headers)
	q.Toolchain, q.Want.Toolchain, q.Want.Vouch = tc, tc, q.vouch
	q.Want.Unlisted = q.Want.Unlisted || q.unlisted() != ""
	return q, nil
}

// Toolchain returns the toolchain that would compile a plan.
func (b *Builder) Toolchain(ctx context.Context, p *plan.Plan) (*toolchain.Toolchain, error) {
	if tc := b.Toolchains.Known(p); tc != nil {
		return tc, nil
	}
	defer timeline.Step(ctx, "identify the toolchain")()
	ctx, stop := b.Patience.Watch(ctx, func(elapsed time.Duration) {
		b.Log.Warn("the toolchain has not answered yet", "name", p.Label, "backend", p.Backend, "host", machine.Name(), "after", elapsed)
	}, b.overdue(fmt.Sprintf("%s was not compiled: %s did not answer", p.Label, p.Backend)))
	defer stop()
	tc, err := b.Toolchains.Identify(ctx, p)
	if err != nil && errors.Is(context.Cause(ctx), errs.ErrTimeout) {
		err = context.Cause(ctx)
	}
	return tc, err
}

// AnyToolchain returns a query that checks only the request and the user's files.
func (b *Builder) AnyToolchain(p *plan.Plan) *Query { return b.query(p, nil) }

// Loosely is AnyToolchain for searching a tier. It also tries the search paths
// that the request would have if some of its directories were not the toolchain's.
func (b *Builder) Loosely(p *plan.Plan) *Query {
	q := b.AnyToolchain(p)
	q.Want.OtherSearchPaths = inputs.OtherSearchPaths(&p.Job, b.Dirs(p))
	return q
}

func (b *Builder) query(p *plan.Plan, headers *inputs.System) *Query {
	return &Query{Plan: p, Want: entry.Want{
		Label: p.Label, Request: p.ID, Former: p.FormerID(), SourcePath: p.Job.SourcePath, Unlisted: p.Untracked != "",
		SearchPath: inputs.SearchPathOf(&p.Job, b.Dirs(p), headers), Tracker: b.Tracker, Log: b.Log,
	}}
}

// Dirs returns the include directories that the environment adds to a plan's.
func (b *Builder) Dirs(p *plan.Plan) inputs.Env {
	return b.Toolchains.Backends()[b.Toolchains.Index(p.Backend)].Dirs
}

// CanCompile reports whether this process would compile for a back end.
func (b *Builder) CanCompile(backend string) bool {
	return !b.CacheOnly && b.Toolchains.Locate(backend).Err == nil
}

// Survey finds the user's files that the query's own text could read.
func (q *Query) Survey(ctx context.Context) *inputs.Scan {
	return q.Want.Tracker.Survey(ctx, q.subject())
}

func (q *Query) subject() inputs.Subject {
	return inputs.Subject{Job: &q.Job, Options: q.Options, SearchPath: q.Want.SearchPath}
}

// allOptions returns the request's options, and those of the toolchain that bear on paths and lines.
func (q *Query) allOptions() cmdline.List {
	return slices.Concat(q.Options, cmdline.Added(q.Toolchain.Settings))
}

// vouch is entry.Want.Vouch.
func (q *Query) vouch(ctx context.Context, e *entry.Entry) bool {
	// The first release did not know that these may record the working directory.
	if q.Job.File != "" && len(cmdline.Added(q.Toolchain.Settings)) > 0 {
		if was, err := e.DecodeProvenance(); err != nil || was.Job.Dir != q.Job.Dir {
			return false
		}
	}
	paths := func() (paths []string) {
		was, err := e.DecodeProvenance()
		if err != nil {
			return nil
		}
		for _, file := range was.Files {
			if file.Role == entry.RoleHeader {
				paths = append(paths, file.Path)
			}
		}
		return append(paths, was.Job.File)
	}
	prediction := inputs.Prediction{Key: e.Key, User: e.User.Recipe, System: e.System.Recipe, Paths: paths}
	return q.Want.Tracker.Vouch(ctx, prediction, q.subject(), q.Toolchain.Headers)
}

// WorkID is the same for queries that would produce the same entry, as far as
// can be told from a Survey.
func (q *Query) WorkID(survey *inputs.Scan) wire.Digest {
	w := wire.Labelled("variant")
	w.Digest(q.ID)
	w.Digest(survey.Digest())
	if q.Toolchain != nil {
		w.Digest(q.Toolchain.ID())
	}
	return w.Sum()
}

// unlisted says why only a preprocessor can tell what the query's options mean today, if that is so.
func (q *Query) unlisted() string {
	if flag := q.Options.Unlisted(); flag != "" && q.Toolchain.Pauses {
		return "what the host compiler's option " + flag + " depends on is not tracked"
	}
	return ""
}
