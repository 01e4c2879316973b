package compiler

import (
	"context"
	"errors"
	"slices"

	"github.com/kernelc/kernelc/internal/collective"
)

// These methods of rankWorker are what a rank does for others: as the leader of
// a toolchain on its node, or as the keeper of a cache directory.

func (w *rankWorker) Crew(cpus []int) int {
	if w.c == nil {
		return 1
	}
	w.manner.crew = w.c.crewOn(cpus)
	return w.manner.crew.width()
}

// plansOf returns a task's plans: this rank's own if it wants the task too.
func (w *rankWorker) plansOf(t collective.Task) ([]*plan, error) {
	if plans, ok := w.own[t.ID]; ok {
		return plans, nil
	}
	plans, err := decodePlans(t.Body)
	if len(plans) > 1 && !w.c.cfg.CacheOnly {
		plans = plans[:1] // the task is named after the first, and others may want only that
	}
	return plans, err
}

// produced wraps what this rank found, or the error that it met, for the others.
func (w *rankWorker) produced(ctx context.Context, t collective.Task, q *query, f *find, err error) []byte {
	p := &product{rank: w.rank, host: w.host, find: f}
	if kind, _ := classify(err); kind == faultCompile && w.own[t.ID] == nil && t.Asker >= 0 {
		p = w.failedAs(ctx, t.Asker, t.ID, err) // the fault is in its request, and not in this rank
	} else if err != nil {
		p = w.failed(ctx, t.ID, err)
	} else if p.place = w.placeOf(q.plan); f.origin == Compiled {
		w.countCompile()
	}
	return p.encode()
}

func (w *rankWorker) Offer(ctx context.Context, t collective.Task) (products [][]byte) {
	plans, _ := w.plansOf(t) // the leader reports the fault
	for _, p := range plans {
		for e := range w.c.matches(ctx, w.c.node, w.c.newQuery(p, nil)) {
			offer := product{rank: w.rank, host: w.host, find: &find{entry: e, origin: Local}}
			products = append(products, offer.encode())
		}
	}
	return products
}

func (w *rankWorker) Look(ctx context.Context, t collective.Task, offers [][]byte) (toolchain collective.ID, found []byte) {
	plans, err := w.plansOf(t)
	if err != nil {
		return toolchain, w.produced(ctx, t, nil, nil, err)
	}
	for _, p := range plans {
		if !w.c.cfg.CacheOnly && !w.c.hasToolchain(p.Backend) {
			break // it takes what the job's toolchain gives
		}
		q, err := w.c.query(ctx, p)
		if err != nil {
			return toolchain, w.produced(ctx, t, nil, nil, err)
		}
		if f := w.c.lookNear(ctx, q); f != nil {
			w.c.counters.hit(f.origin)
			return f.toolchain, w.produced(ctx, t, q, f, nil)
		}
		if e, offer := w.bestOffer(ctx, q, offers); e != nil {
			publish(ctx, e, w.c.near()...)
			return e.toolchain, offer
		}
		if q.tc != nil {
			toolchain = q.tc.id
		}
	}
	return toolchain, nil
}

func (w *rankWorker) bestOffer(ctx context.Context, q *query, offers [][]byte) (*entry, []byte) {
	var fitting []*entry
	offerOf := map[*entry][]byte{}
	for _, offer := range offers {
		if f := decodeProduct(offer).find; f != nil && w.c.sameToolchain(ctx, q, f.entry) && w.c.sameHeaders(ctx, q, f.entry) {
			fitting, offerOf[f.entry] = append(fitting, f.entry), offer
		}
	}
	best := w.c.choose(q, slices.Values(fitting))
	return best, offerOf[best]
}

func (w *rankWorker) Make(ctx context.Context, t collective.Task, mode collective.Mode) []byte {
	plans, err := w.plansOf(t)
	if err != nil {
		return w.produced(ctx, t, nil, nil, err)
	}
	m := w.manner
	m.nearOnly, m.fetchOnly = mode == collective.Here, mode == collective.FetchOnly
	q, f, err := w.c.serveFirst(ctx, plans, m)
	if m.fetchOnly && errors.Is(err, ErrNotCached) {
		return nil
	}
	return w.produced(ctx, t, q, f, err)
}

func (w *rankWorker) Share(ctx context.Context, data []byte) {
	if !w.manner.fill {
		return
	}
	if f := decodeProduct(data).find; f != nil {
		publish(ctx, f.entry, w.c.far()...)
	}
}

// Adopt checks what a task's ID does not cover: the toolchain's own headers,
// those of the user's that only they include, and those of another toolkit.
func (w *rankWorker) Adopt(ctx context.Context, t collective.Task, data []byte) bool {
	p := decodeProduct(data)
	plans, err := w.plansOf(t)
	if p.find == nil || err != nil {
		// A miss in another node's caches says nothing of this one's.
		return p.err != nil && !errors.Is(p.err, ErrNotCached)
	}
	plan := planFor(plans, p.find.entry)
	if !w.c.cfg.CacheOnly && !w.c.hasToolchain(plan.Backend) {
		if w.fits(ctx, w.c.newQuery(plan, nil), p) && p.find.unstored == "" {
			publish(ctx, p.find.entry, w.c.near()...)
		}
		return true // it has no other choice, and each rank still checks for itself
	}
	q, err := w.c.query(ctx, plan)
	if err != nil || !w.c.sameToolchain(ctx, q, p.find.entry) || !w.c.loadable(&p.find.artifact) || !w.fits(ctx, q, p) {
		return false
	}
	if p.find.unstored == "" {
		publish(ctx, p.find.entry, w.c.near()...)
	}
	return true
}

func (w *rankWorker) Keep(ctx context.Context, data []byte) {
	if f := decodeProduct(data).find; f != nil && f.unstored == "" {
		publish(ctx, f.entry, w.c.near()...)
	}
}
