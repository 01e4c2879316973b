package ranks

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/turns"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/collective"
	"github.com/kernelc/kernelc/internal/core/build"
	"github.com/kernelc/kernelc/internal/core/entry"
	"github.com/kernelc/kernelc/internal/core/explain"
	"github.com/kernelc/kernelc/internal/core/plan"
	"github.com/kernelc/kernelc/internal/core/store"
	"github.com/kernelc/kernelc/internal/source/inputs"
)

// A worker is a collective.Worker. The methods in this file serve the rank's own requests.
type worker struct {
	Call
	rank     int
	host     string
	mounts   wire.Digest
	options  build.Options
	nodes    int
	held     heldWarnings
	forecast func() build.Forecast

	// wants are the requests that could be planned, and own has their plans by task.
	wants []want
	own   map[collective.ID][]*plan.Plan

	mu    sync.Mutex
	tally collective.Tally
}

type want struct {
	index int // in Call.Requests
	task  collective.ID
}

func (w *worker) Start(ctx context.Context, job collective.JobInfo) (tasks []collective.Task) {
	w.nodes = job.Nodes
	if w.Err != nil {
		failed := w.fail(ctx, w.rank, collective.ID{}, w.Err).failed()
		for i := range w.Requests {
			w.finish(i, failed)
		}
		return nil
	}
	backend := w.Builder.Toolchains.Default(job.HasToolchain[:])
	w.Grants.Join(backend)
	for i, req := range w.Requests {
		task, plans, err := w.taskFor(ctx, req, backend)
		if err != nil {
			subject := sha256.Sum256(fmt.Append(nil, req.File, req.Name, req.Source, req.Arch, req.Backend, req.Defines, req.Options, req.Names))
			w.finish(i, w.fail(ctx, w.rank, subject, err).failed())
			continue
		}
		tasks, w.wants, w.own[task.ID] = append(tasks, task), append(w.wants, want{i, task.ID}), plans
	}
	return tasks
}

// taskFor plans a request. The task's ID covers the headers that its text
// reaches, so that ranks whose headers differ want different things.
func (w *worker) taskFor(ctx context.Context, req plan.Request, backend string) (task collective.Task, plans []*plan.Plan, err error) {
	if err := ctx.Err(); err != nil {
		return task, nil, err
	}
	if plans, err = w.Pipeline.Normalise(req, backend); err != nil {
		return task, nil, err
	}
	p := plans[0]
	// To have no compiler is no fault in a job. Settings that name a missing one are.
	if here := w.Builder.Toolchains.Locate(p.Backend); here.Err != nil && !here.Absent && !w.Builder.CacheOnly {
		return task, nil, here.Err
	}
	id := wire.Labelled("task")
	id.Digest(p.ID)
	id.String(p.Job.SourcePath)
	id.Digest(w.Builder.AnyToolchain(p).Survey(ctx).Digest())
	// Only a leader can tell whether these are its toolchain's, or another's that
	// hides it and may hide the rank's own headers too.
	if dirs := inputs.ToolkitDirs(&p.Job); len(dirs) > 0 {
		id.Strings(dirs)
		id.Strings(p.Job.Include)
		id.Strings(p.Job.SystemInclude)
	}
	return collective.Task{ID: id.Sum(), Backend: w.Builder.Toolchains.Index(p.Backend), Body: plan.Encode(plans), Requester: w.rank}, plans, nil
}

// dependsOnOthers reports whether this rank should compile for a plan, but has no compiler for it.
func (w *worker) dependsOnOthers(p *plan.Plan) bool {
	return !w.Builder.CacheOnly && !w.Builder.CanCompile(p.Backend)
}

// planFor returns the plan that an entry answers, or else the first.
func planFor(plans []*plan.Plan, e *entry.Entry) *plan.Plan {
	return plans[max(0, slices.IndexFunc(plans, func(p *plan.Plan) bool { return p.Is(e.Request) }))]
}

// pathsOf stands for all the paths by which this rank would compile a plan.
func (w *worker) pathsOf(p *plan.Plan) wire.Digest {
	paths := wire.Labelled("place")
	paths.Digest(w.mounts)
	paths.String(p.Job.Dir)
	paths.String(p.Job.File)
	env := w.Builder.Dirs(p)
	for _, dirs := range [][]string{p.Job.Include, p.Job.SystemInclude, env.Plain, env.System} {
		paths.Strings(dirs)
	}
	return paths.Sum()
}

// judge says whether another rank's entry is right for a query of this one.
func (w *worker) judge(ctx context.Context, q *build.Query, e *entry.Entry) entry.Verdict {
	want := q.Want
	want.Paths, want.OtherSearchPaths, want.Driver = w.pathsOf(q.Plan), nil, w.Builder.Driver
	return entry.Fit(ctx, &want, e, nil)
}

func (w *worker) Accept(ctx context.Context, i int, data []byte) {
	w.finish(w.wants[i].index, w.accept(ctx, w.wants[i].task, decodeProduct(data)))
}

func (w *worker) accept(ctx context.Context, task collective.ID, got *product) Outcome {
	if got.err != nil {
		return got.failed()
	}
	if found := got.found; found.Entry != nil {
		q := w.Builder.AnyToolchain(planFor(w.own[task], found.Entry))
		// The check is brief, and a rank that has its kernel should keep it.
		if w.judge(context.WithoutCancel(ctx), q, found.Entry).Entry != nil {
			if got.rank != w.rank {
				found.Origin = store.Peer
				w.Store.Count(store.Hits, store.Peer)
			}
			w.Grants.Grant(q.Plan, found.Entry)
			return Outcome{Plan: q.Plan, Found: found, Took: got.took}
		}
		if w.dependsOnOthers(q.Plan) {
			return w.fail(ctx, w.rank, task, mismatch(ctx, q, got)).failed()
		}
	}
	p, found, err := w.serve(ctx, w.own[task], w.options)
	if err != nil {
		return w.fail(ctx, w.rank, task, err).failed()
	}
	return Outcome{Plan: p, Found: found, Took: turns.Spent(ctx)}
}

// serve runs the pipeline, and counts a compile for the job's summary.
func (w *worker) serve(ctx context.Context, plans []*plan.Plan, o build.Options) (*plan.Plan, store.Result, error) {
	p, found, err := w.Pipeline.Serve(ctx, plans, o)
	if err == nil && found.Origin == store.Compiled {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.tally.Compiled++
	}
	return p, found, err
}

func mismatch(ctx context.Context, q *build.Query, got *product) error {
	differences := cmp.Or(explain.Summary(explain.Changes(ctx, q, got.found.Entry)), "it cannot be told which files it reads")
	return &cuda.ToolchainError{
		Problem: fmt.Sprintf("this rank has no %s, and %s as rank %d on %s built it is not what this rank would get: %s",
			q.Backend, q.Label, got.rank, got.host, differences),
		Hint: "give all ranks the same files, or give this one a toolchain",
	}
}

func (w *worker) finish(i int, o Outcome) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.Finish(i, o)
}

// fail counts an error in the name of a rank of this node, and returns it as a
// product. Work that was cancelled for another rank's sake is that rank's failure.
func (w *worker) fail(ctx context.Context, rank int, subject collective.ID, err error) *product {
	p := &product{rank: rank, host: w.host, err: err, took: turns.Spent(ctx)}
	if other, ok := errors.AsType[*collective.Cancelled](context.Cause(ctx)); ok && errors.Is(err, context.Canceled) {
		p.rank, p.host, p.err = other.Rank, other.Host, context.Canceled
		if other.Timeout {
			p.err = context.DeadlineExceeded
		}
	}
	id := wire.Labelled("failure")
	if _, refused := errors.AsType[*cuda.CompileError](p.err); refused {
		id.Digest(subject) // two compilers that refuse one source may differ in their scratch paths
	} else if broken, ok := errors.AsType[*cuda.ToolchainError](p.err); ok {
		id.String(broken.Problem)
	} else {
		id.String(p.err.Error())
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tally.Add(collective.Failure{ID: id.Sum(), Detail: p.encode()}, subject)
	return p
}

func (w *worker) Tally() collective.Tally {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tally.FirstToWarn = w.held.offers(w.rank)
	return w.tally
}
