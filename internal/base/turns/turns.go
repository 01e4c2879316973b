// Package turns lets tasks that run side by side take a scarce resource in the
// order in which they were started.
//
// The requests of a batch overlap, since most of them only look in a cache. Those
// that miss would otherwise reach the compiler in any order. A task's place in the
// line travels in its context, and a context without one never waits.
package turns

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// patience is how long a task waits for an earlier one that has not yet said
// whether it wants the resource. The earlier one then loses its place.
const patience = 250 * time.Millisecond

// A Line is some tasks in order. The zero value is ready to use.
type Line struct {
	mu     sync.Mutex
	places []*place // those that have not been left
}

// A place is what the tasks behind a task see of it.
type place struct {
	line          *Line
	arrived, left chan struct{}
}

// A turn belongs to one task.
type turn struct {
	*place
	arrive sync.Once
	joined time.Time
	waited time.Duration
}

type turnKey struct{}

// Join returns the context for the next task, which must call leave when it ends.
func (l *Line) Join(ctx context.Context) (_ context.Context, leave func()) {
	p := &place{l, make(chan struct{}), make(chan struct{})}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.places = append(l.places, p)
	return context.WithValue(ctx, turnKey{}, &turn{place: p, joined: time.Now()}), p.leave
}

func (p *place) leave() {
	p.line.mu.Lock()
	defer p.line.mu.Unlock()
	if i := slices.Index(p.line.places, p); i >= 0 {
		p.line.places = slices.Delete(p.line.places, i, i+1)
		close(p.left)
	}
}

func (p *place) ahead() []*place {
	p.line.mu.Lock()
	defer p.line.mu.Unlock()
	return slices.Clone(p.line.places[:max(0, slices.Index(p.line.places, p))])
}

// Each calls do for 0 to n-1 as the tasks of one line, up to width at a time.
func Each(ctx context.Context, n, width int, do func(ctx context.Context, i int)) {
	var (
		line   Line
		taking sync.Mutex
		next   int
	)
	Spread(n, width, func(int) {
		taking.Lock() // so that the order of the line is that of the numbers
		i := next
		next++
		ctx, leave := line.Join(ctx)
		taking.Unlock()
		defer leave()
		do(ctx, i)
	})
}

// Spread is Each for tasks that need no place in a line. A goroutine for each
// task would spend as long on growing its stack as a hit takes.
func Spread(n, width int, do func(i int)) {
	var next atomic.Int64
	work := func() {
		for i := next.Add(1) - 1; i < int64(n); i = next.Add(1) - 1 {
			do(int(i))
		}
	}
	var others sync.WaitGroup
	for range min(n, width) - 1 {
		others.Go(work)
	}
	work()
	others.Wait()
}

// Take calls acquire once the earlier tasks have the resource or have done without
// it. If ctx ends first it calls it at once, so acquire must watch ctx too.
func Take(ctx context.Context, acquire func()) {
	t, ok := ctx.Value(turnKey{}).(*turn)
	if !ok {
		acquire()
		return
	}
	start := time.Now()
	t.arrive.Do(func() { close(t.arrived) })
	patient, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, p := range t.ahead() {
		p.await(ctx, patient)
	}
	acquire()
	t.leave()
	t.waited += time.Since(start)
}

// await returns when p has been left, or when patient ends before its task has arrived.
func (p *place) await(ctx, patient context.Context) {
	select {
	case <-p.arrived:
	case <-p.left:
	case <-patient.Done():
	}
	select {
	case <-p.arrived:
	default:
		p.leave()
	}
	select {
	case <-p.left:
	case <-ctx.Done():
	}
}

// Yield gives up a task's place, when it has to wait for something else.
func Yield(ctx context.Context) {
	if t, ok := ctx.Value(turnKey{}).(*turn); ok {
		t.leave()
	}
}

// Spent returns how long a task has run, without its time in Take. Only the task itself may ask.
func Spent(ctx context.Context) time.Duration {
	if t, ok := ctx.Value(turnKey{}).(*turn); ok {
		return time.Since(t.joined) - t.waited
	}
	return 0
}
