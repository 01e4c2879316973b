package compiler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/core/build"
	"github.com/kernelc/kernelc/internal/core/entry"
	"github.com/kernelc/kernelc/internal/core/explain"
	"github.com/kernelc/kernelc/internal/core/memo"
	"github.com/kernelc/kernelc/internal/core/plan"
	"github.com/kernelc/kernelc/internal/core/ranks"
	"github.com/kernelc/kernelc/internal/core/store"
	"github.com/kernelc/kernelc/internal/core/toolchain"
)

// A pipeline takes every request through four steps:
//
//  1. normalise: package plan reads the source and the options, and works out an ID;
//  2. look up: package store walks the tiers, and entry.Fit judges what they hold;
//  3. build: package build runs the toolchain that a driver has identified;
//  4. publish: package store puts the new entry into the tiers.
//
// Compile, CompileAll, Link and Collective all come through here. Collective does so
// from package ranks, for which Normalise and Serve are exported. The fields are
// wired up in compiler.go.
type pipeline struct {
	planner   plan.Planner
	store     *store.Store
	builder   *build.Builder
	explainer *explain.Explainer
	memo      *memo.Memo[Artifact]
	record    func(Request) error // Config.Record
	log       *slog.Logger
	warnings  *ranks.Warnings
	warned    sync.Map // the warnings about results that were not stored
}

// A request keeps its plans for a second attempt, since a pipe can be read only once.
type request struct {
	plan.Request
	plans []*plan.Plan
}

// errNotNear ends an attempt under build.Options.NearOnly.
var errNotNear = errors.New("not in the near tiers")

// compile serves one request from beginning to end. Two kinds of request are
// answered from memory without all four steps, as package memo explains: a repeated one
// that depends on no file, and one that a collective call has already served.
func (p *pipeline) compile(ctx context.Context, req *request, o build.Options) (_ *Artifact, err error) {
	kept, place := p.memo.Shortcut(&req.Request)
	if kept != nil && !o.Fill {
		p.store.Count(store.Hits, store.InMemory)
		return kept, nil
	}
	if req.plans == nil {
		if req.plans, err = p.Normalise(req.Request, ""); err != nil {
			return nil, err
		}
	}
	served, found := p.memo.Granted(ctx, req.plans)
	if found.Entry != nil && !o.Fill {
		p.store.Count(store.Hits, found.Origin)
	} else if served, found, err = p.Serve(ctx, req.plans, o); err != nil {
		return nil, err
	}
	a := newArtifact(served, found)
	if found.Constant {
		again := *a
		again.Origin = Memory
		p.memo.Keep(place, found.Entry, again)
	}
	return a, nil
}

// Normalise is step 1 for a request that is to be served. It also passes the
// request to Config.Record, and keeps a copy of its source if debuggers need one.
func (p *pipeline) Normalise(req plan.Request, defaultBackend string) ([]*plan.Plan, error) {
	draft, err := p.planner.Read(req)
	if err != nil {
		return nil, err
	}
	plans, err := p.plans(&draft, defaultBackend)
	if err != nil {
		return nil, err
	}
	p.keepSource(plans[0])
	if p.record != nil {
		if err := p.record(recordOf(draft.Request, plans[0])); err != nil {
			p.log.Warn("the request was not recorded", "name", plans[0].Label, "error", err)
		}
	}
	return plans, nil
}

// plansOf is step 1 for a request that is only asked about.
func (p *pipeline) plansOf(req Request) ([]*plan.Plan, error) {
	draft, err := p.planner.Read(req.core())
	if err != nil {
		return nil, err
	}
	return p.plans(&draft, "")
}

// plans returns a plan for each back end that may serve a request. That is one,
// unless compiling is off and the entries of any will do.
func (p *pipeline) plans(draft *plan.Draft, defaultBackend string) ([]*plan.Plan, error) {
	switch backends := p.planner.Candidates(draft.Request); {
	case len(backends) == 1 || p.builder.CacheOnly:
		return draft.Plans(backends...)
	case defaultBackend != "":
		return draft.Plans(defaultBackend)
	}
	// A kernel that a collective call has served keeps the back end that the job chose.
	if plans := p.memo.JobPlans(draft); plans != nil {
		return plans, nil
	}
	return draft.Plans(p.builder.Toolchains.Default(nil))
}

func (p *pipeline) keepSource(pl *plan.Plan) {
	if pl.Job.SourcePath == "" {
		return
	}
	if _, err := p.store.NodeDir().KeepFile(pl.Job.Name, pl.Job.Source); err != nil {
		// No warning, since the tier warns that its directory cannot be written.
		p.log.Info("debuggers will not find the source", "name", pl.Label, "error", err)
	}
}

// Serve is steps 2 to 4, for the first of a request's plans that can be served.
func (p *pipeline) Serve(ctx context.Context, plans []*plan.Plan, o build.Options) (_ *plan.Plan, served store.Result, _ error) {
	ctx, end := build.Trace(ctx, plans[0])
	defer func() { end(served.Origin) }()
	var misses []explain.Miss
	for _, pl := range plans {
		q, found, err := p.serveUntilStable(ctx, pl, o)
		if err == nil {
			return pl, found, nil
		} else if !errors.Is(err, ErrNotCached) {
			return pl, store.Result{}, err
		}
		misses = append(misses, explain.Miss{Query: q, Found: found})
	}
	if o.FetchOnly {
		return nil, store.Result{}, ErrNotCached
	}
	m := explain.Closest(misses)
	p.store.Count(store.Misses, string(m.Found.Miss))
	return nil, store.Result{}, fmt.Errorf("%s for %s is %w, and compiling is off (KERNELC_CACHE_ONLY): %s",
		m.Label, m.Arch(), ErrNotCached, p.explainer.Remedy(ctx, misses))
}

// serveUntilStable starts over if the toolchain is replaced on the way.
func (p *pipeline) serveUntilStable(ctx context.Context, pl *plan.Plan, o build.Options) (*build.Query, store.Result, error) {
	const maxAttempts = 3
	for range maxAttempts {
		q, err := p.builder.Query(ctx, pl)
		if err != nil {
			return nil, store.Result{}, err
		}
		found, err := p.serve(ctx, q, o)
		if !errors.Is(err, toolchain.ErrReplaced) {
			return q, found, err
		}
		p.log.Info("the toolchain has changed", "backend", pl.Backend)
		p.builder.Toolchains.Forget(pl, q.Toolchain)
	}
	return nil, store.Result{}, &ToolchainError{
		Problem: fmt.Sprintf("the %s toolchain changed during each of %d attempts to compile %s", pl.Backend, maxAttempts, pl.Label),
		Hint:    "wait until it has been installed, or name the real compiler in KERNELC_NVCC",
	}
}

// serve looks a query up, and on a miss builds and publishes its entry.
func (p *pipeline) serve(ctx context.Context, q *build.Query, o build.Options) (found store.Result, err error) {
	// q.Want is what an entry has to fit. The near tiers are memory and the node's directories.
	var near store.Result
	if !o.MissedNear {
		near = p.store.FindNear(ctx, &q.Want)
	}
	if near.Entry != nil {
		return p.hit(ctx, near, o), nil
	} else if o.NearOnly {
		return near, errNotNear
	}

	// The other tiers are searched under locks, so that of all who miss, one
	// builds. The claim holds those locks until the result is published.
	tiers := p.store.Tiers()
	if o.NodeOnly {
		tiers = p.store.Node
	}
	o.Survey = q.Survey(ctx)
	work := store.Work{ID: q.WorkID(o.Survey), MayBuild: q.Toolchain != nil && !o.FetchOnly, Private: q.Untracked != "", Patience: p.builder.Patience.Limit}
	found, claim, err := p.store.FindOrClaim(ctx, &q.Want, work, tiers)
	defer func() { claim.Release(err) }()
	found = found.After(near)
	switch {
	case err != nil:
		return found, err
	case found.Entry != nil:
		return p.hit(ctx, found, o), nil
	case !work.MayBuild:
		return found, ErrNotCached
	}
	return p.build(ctx, q, found.Miss, tiers, o)
}

// hit counts a hit, and copies it to memory and, under Batch.Fill, to the tiers behind its own.
func (p *pipeline) hit(ctx context.Context, found store.Result, o build.Options) store.Result {
	p.store.Count(store.Hits, found.Origin)
	if found.Origin != store.InMemory {
		store.Publish(ctx, found.Entry, p.store.Memory)
	}
	if o.Fill && !o.NodeOnly {
		tiers := p.store.Tiers()
		from := slices.IndexFunc(tiers, func(t *store.Tier) bool { return t.Name == found.Origin })
		store.Publish(ctx, found.Entry, tiers[from+1:]...)
	}
	return found
}

// build is steps 3 and 4. A compiler that can pause after its preprocessor gives
// the request a second chance to hit, by what the preprocessor produced.
func (p *pipeline) build(ctx context.Context, q *build.Query, miss entry.Reason, tiers []*store.Tier, o build.Options) (store.Result, error) {
	var second store.Result
	o.Reuse = func(w *entry.Want) *entry.Entry {
		second = p.store.FindSecond(ctx, w, tiers)
		return second.Entry
	}
	o.Aliased = func(key wire.Digest) bool { return p.store.HasAlias(ctx, key) }
	r, err := p.builder.Build(ctx, q, o)
	if errors.Is(err, toolchain.ErrReplaced) || err != nil && ctx.Err() != nil {
		return store.Result{}, err
	}
	p.countBuild(miss, r, second.Origin)
	if err != nil {
		return store.Result{}, err
	}

	tooLarge := store.Publish(ctx, cmp.Or(r.Standalone, r.Entry), append([]*store.Tier{p.store.Memory}, tiers...)...)
	if r.NotStored != "" && r.Standalone == nil {
		p.warnNotStored(ctx, q, r)
	}
	for _, second := range r.Aliases {
		p.store.Alias(ctx, second, cmp.Or(r.Standalone, r.Entry))
	}
	if tooLarge != "" { // the tier has given the warning
		p.explainer.Remember(ctx, q, entry.New, tooLarge)
	}
	if r.Reused {
		p.log.Info("found by its preprocessed text", "name", q.Label, "arch", q.Arch(), "miss", miss, "why", r.Why)
		return store.Result{Entry: r.Entry, Origin: second.Origin}, nil
	}
	p.log.Info("compiled", "name", q.Label, "arch", q.Arch(), "backend", q.Backend, "miss", miss, "took", r.Took.Round(time.Millisecond))
	return store.Result{Entry: r.Entry, Origin: store.Compiled}, nil
}

// warnNotStored warns once of each cause, and keeps it for Explain.
func (p *pipeline) warnNotStored(ctx context.Context, q *build.Query, r *build.Result) {
	p.explainer.Remember(ctx, q, r.NotStored, r.Why)
	topic := q.Label + " is not stored: " + r.Why
	if _, repeat := p.warned.LoadOrStore(topic, true); !repeat {
		p.warnings.Logger(topic).WarnContext(ctx, "the result is not stored", "name", q.Label, "reason", r.NotStored, "why", r.Why)
	}
}
