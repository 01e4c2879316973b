package ranks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/errs"
	"github.com/kernelc/kernelc/internal/base/timeline"
	"github.com/kernelc/kernelc/internal/base/turns"
	"github.com/kernelc/kernelc/internal/collective"
	"github.com/kernelc/kernelc/internal/core/build"
	"github.com/kernelc/kernelc/internal/core/entry"
	"github.com/kernelc/kernelc/internal/core/plan"
	"github.com/kernelc/kernelc/internal/core/store"
)

// The methods in this file are what a rank does for others: as the leader for a
// toolchain on its node, or as the first rank to use some cache directory.

func (w *worker) Concurrency(cpus []int) int {
	if w.Err != nil {
		return 1
	}
	w.options.Limiter = w.Limiter(cpus)
	return w.options.Limiter.Width()
}

// plansOf returns a task's plans: this rank's own if it wants the task too.
func (w *worker) plansOf(t collective.Task) ([]*plan.Plan, error) {
	if plans, ok := w.own[t.ID]; ok {
		return plans, nil
	}
	plans, err := plan.Decode(t.Body)
	if err != nil || slices.ContainsFunc(plans, func(p *plan.Plan) bool { return w.Builder.Toolchains.Index(p.Backend) < 0 }) {
		return nil, fmt.Errorf("another rank's request: %w", collective.ErrDamaged)
	}
	if !w.Builder.CacheOnly {
		plans = plans[:1] // the task is named after the first, and others may want only that
	}
	return plans, nil
}

// success wraps what this rank found for the others.
func (w *worker) success(ctx context.Context, p *plan.Plan, found store.Result) []byte {
	return (&product{rank: w.rank, host: w.host, paths: w.pathsOf(p), found: found, took: turns.Spent(ctx)}).encode()
}

// failure wraps the error that this rank met for the others.
func (w *worker) failure(ctx context.Context, t collective.Task, err error) []byte {
	rank := w.rank
	if _, refused := errors.AsType[*cuda.CompileError](err); refused && w.own[t.ID] == nil && t.Requester >= 0 {
		rank = t.Requester // the fault is in its request, and not in this rank
	}
	return w.fail(ctx, rank, t.ID, err).encode()
}

func (w *worker) Offer(ctx context.Context, t collective.Task) (products [][]byte) {
	plans, _ := w.plansOf(t) // the leader reports the fault
	for _, p := range plans {
		for v := range w.Store.Node[0].Verdicts(ctx, &w.Builder.Loosely(p).Want) {
			if v.Entry != nil {
				offer := product{rank: w.rank, host: w.host, found: store.Result{Entry: v.Entry, Origin: store.Local}, took: turns.Spent(ctx)}
				products = append(products, offer.encode())
			}
		}
	}
	return products
}

func (w *worker) LookUp(ctx context.Context, t collective.Task, offers [][]byte) (toolchain collective.ID, product []byte) {
	plans, err := w.plansOf(t)
	if err != nil {
		return toolchain, w.failure(ctx, t, err)
	}
	var origin string
	ctx, end := build.Trace(ctx, plans[0])
	defer func() { end(origin) }()
	for _, p := range plans {
		if w.dependsOnOthers(p) {
			break // it takes what the job's toolchain gives
		}
		q, err := w.Builder.Query(ctx, p)
		if err != nil {
			return toolchain, w.failure(ctx, t, err)
		}
		if found := w.Store.FindNear(ctx, &q.Want); found.Entry != nil {
			origin = found.Origin
			w.Store.Count(store.Hits, origin)
			return found.Toolchain, w.success(ctx, p, found)
		}
		if e, offer := w.bestOffer(ctx, q, offers); e != nil {
			origin = store.Peer
			store.Publish(ctx, e, w.Store.Node...)
			return e.Toolchain, offer
		}
		if q.Toolchain != nil {
			toolchain = q.Toolchain.ID()
		}
	}
	return toolchain, nil
}

func (w *worker) bestOffer(ctx context.Context, q *build.Query, offers [][]byte) (*entry.Entry, []byte) {
	var verdicts []entry.Verdict
	offerOf := map[*entry.Entry][]byte{}
	for _, offer := range offers {
		if e := decodeProduct(offer).found.Entry; e != nil {
			verdicts, offerOf[e] = append(verdicts, w.judge(ctx, q, e)), offer
		}
	}
	best := w.Store.Choose(&q.Want, slices.Values(verdicts)).Entry
	return best, offerOf[best]
}

func (w *worker) Estimate(_ context.Context, t collective.Task) (cost time.Duration, measured bool) {
	plans, err := w.plansOf(t)
	if err != nil {
		return 0, false
	}
	if cost, measured = w.forecast().Estimate(plans[0].Likeness); !measured {
		cost = plans[0].Guess()
	}
	return cost, measured
}

func (w *worker) Slots() int {
	if w.Builder.CacheOnly {
		return 1
	}
	return w.options.Limiter.Slots(w.Builder.NodeCap())
}

func (w *worker) Build(ctx context.Context, t collective.Task, mode collective.Mode) []byte {
	plans, err := w.plansOf(t)
	if err != nil {
		return w.failure(ctx, t, err)
	}
	o := w.options
	o.NodeOnly, o.FetchOnly = mode == collective.NodeOnly, mode == collective.FetchOnly
	switch p, found, err := w.serve(ctx, plans, o); {
	case err == nil:
		return w.success(ctx, p, found)
	case o.FetchOnly && errors.Is(err, errs.ErrNotCached):
		return nil
	default:
		return w.failure(ctx, t, err)
	}
}

func (w *worker) Publish(ctx context.Context, data []byte) {
	if !w.Fill {
		return
	}
	if e := decodeProduct(data).found.Entry; e != nil {
		ctx, end := timeline.Open(ctx, "request", "fill the shared tiers")
		defer end()
		store.Publish(ctx, e, w.Store.Far...)
	}
}

// Verify checks what a task's ID does not cover: the toolchain's own headers,
// those of the user's that only they include, and those of another toolkit.
func (w *worker) Verify(ctx context.Context, t collective.Task, data []byte) bool {
	got := decodeProduct(data)
	e := got.found.Entry
	plans, err := w.plansOf(t)
	if e == nil || err != nil {
		// A miss in another node's caches says nothing of this one's.
		return got.err != nil && !errors.Is(got.err, errs.ErrNotCached)
	}
	p := planFor(plans, e)
	ctx, end := build.Trace(ctx, p)
	defer end(store.Peer)
	if got.found.Origin == store.Compiled { // next time, this node may be the one that is asked
		w.Builder.History.Add(p, got.took)
	}
	q := w.Builder.AnyToolchain(p)
	if !w.dependsOnOthers(p) {
		if q, err = w.Builder.Query(ctx, p); err != nil {
			return false
		}
	}
	fits := w.judge(ctx, q, e).Entry != nil
	if fits {
		store.Publish(ctx, e, w.Store.Node...)
	}
	return fits || w.dependsOnOthers(p) // it then has no other choice, and each rank still checks for itself
}

func (w *worker) Save(ctx context.Context, data []byte) {
	if e := decodeProduct(data).found.Entry; e != nil {
		ctx, end := timeline.Open(ctx, "request", "keep a leader's kernel")
		defer end()
		store.Publish(ctx, e, w.Store.Node...)
	}
}
