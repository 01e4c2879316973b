package collective

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/kernelc/kernelc/internal/base/turns"
)

// A queue is what one leader has yet to build, the longest first. Estimates are
// often wrong, so rank 0 may take back what has not begun, and hand it out anew.
type queue struct {
	ctx   context.Context
	build func(ctx context.Context, a assignment)
	// width is the result of Worker.Concurrency, and slots that of Worker.Slots.
	width, slots int

	line    turns.Line
	mu      sync.Mutex
	waiting []assignment
	running map[*assignment]time.Time // when each began
	empty   chan struct{}             // to be closed when nothing waits or runs
}

// add queues further work, and returns a channel that is closed once all is done.
func (q *queue) add(work []assignment) (empty <-chan struct{}) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, work...)
	longestFirst(q.waiting)
	if q.empty == nil {
		q.empty = make(chan struct{})
	}
	empty = q.empty
	q.advance()
	return empty
}

// advance starts what there is room for. The caller holds mu.
func (q *queue) advance() {
	for len(q.waiting) > 0 && len(q.running) < q.limitFor(q.waiting[0]) {
		a := q.waiting[0]
		q.waiting, q.running[&a] = q.waiting[1:], time.Now()
		ctx, leave := q.line.Join(q.ctx)
		go func() {
			q.build(ctx, a)
			leave()
			q.mu.Lock()
			defer q.mu.Unlock()
			delete(q.running, &a)
			q.advance()
		}()
	}
	if len(q.running) == 0 && q.empty != nil {
		close(q.empty)
		q.empty = nil
	}
}

// limitFor begins few movable tasks beyond those that can compile, since one that has
// begun cannot move. Those few keep the cores busy while others talk to the tiers.
func (q *queue) limitFor(a assignment) int {
	if a.Movable {
		return min(q.width, q.slots+q.slots/4)
	}
	return q.width
}

// state reports whether the leader has a core to spare, and whether it has work that could move.
func (q *queue) state() (room, surplus bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.running) < q.slots, slices.ContainsFunc(q.waiting, func(a assignment) bool { return a.Movable })
}

// withdraw takes out the work that could move.
func (q *queue) withdraw() (b backlog) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for a, began := range q.running {
		// A compile that has outlasted its estimate is taken to be halfway.
		elapsed := time.Since(began)
		b.Load += max(a.Cost-elapsed, elapsed)
	}
	q.waiting = slices.DeleteFunc(q.waiting, func(a assignment) bool {
		if a.Movable {
			b.Groups = append(b.Groups, a.Group)
		} else {
			b.Load += a.Cost
		}
		return a.Movable
	})
	return b
}

// build does this rank's part of the job's work, and returns the products that other
// leaders need.
func (r *run) build(mine []assignment) (exports []taggedProduct) {
	defer r.stage("build")()
	var mu sync.Mutex
	q := &queue{ctx: r.work, width: r.concurrency, running: map[*assignment]time.Time{}}
	q.build = func(ctx context.Context, a assignment) {
		if a.Foreign == nil {
			r.products[a.Index] = r.worker.Build(ctx, r.node.Tasks[a.Index].Task, a.Mode)
			return
		}
		product := r.worker.Build(ctx, *a.Foreign, a.Mode)
		mu.Lock()
		defer mu.Unlock()
		exports = append(exports, taggedProduct{a.Group, product})
	}
	if slices.ContainsFunc(mine, func(a assignment) bool { return a.Movable }) {
		q.slots = max(1, r.worker.Slots())
	}

	done := q.add(slices.DeleteFunc(slices.Clone(mine), func(a assignment) bool { return !a.Build }))
	for {
		all := r.poll(done, func(p *poll) { p.Room, p.Surplus = q.state() })
		if r.net.err != nil || !all.Busy {
			break
		}
		if all.Room && all.Surplus && all.Cancelled == nil {
			done = q.add(r.rebalance(q.withdraw()))
		}
	}
	r.finish(done)

	for _, a := range mine {
		if a.Export && a.Foreign == nil {
			exports = append(exports, taggedProduct{a.Group, r.products[a.Index]})
		}
	}
	return exports
}

// rebalance has rank 0 hand out anew all that the leaders have withdrawn, and returns this rank's share.
func (r *run) rebalance(mine backlog) []assignment {
	data := merged(r.net.gather(r.Node, encode(mine)), func(all []backlog) (node backlog) {
		for _, b := range all {
			node.Load, node.Groups = node.Load+b.Load, append(node.Groups, b.Groups...)
		}
		return node
	})
	return r.ownPart(askRankZero(r, data, r.scheduler.reschedule))
}
