// Package timeline records where a process's time goes, and writes the records of
// many processes as one trace.
//
// The Recorder travels in a context. Under a context without one, every function
// here does nothing. All are safe for concurrent use.
package timeline

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A Span is some work or a wait. The spans of one lane nest or follow each other.
type Span struct {
	// Track is a kind of lane, such as "worker". Its lanes are numbered from 0.
	Track string
	Lane  int
	Name  string
	// Start and End are readings of Now.
	Start, End time.Duration
	Notes      map[string]string `json:",omitempty"`
}

// Now reads a clock that all processes of a machine share, and that is never set back.
func Now() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // it fails only for an unknown clock
	return time.Duration(now.Nano())
}

// A Recorder collects the spans of one process. The zero value is ready to use.
type Recorder struct {
	mu    sync.Mutex
	spans []Span
	taken map[string][]bool // by track and lane
}

// Spans returns those that have ended.
func (r *Recorder) Spans() []Span {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.spans)
}

// A scope is a recorder, and the span that holds the lane on which steps are recorded.
type scope struct {
	*Recorder
	outer *Span
}

type scopeKey struct{}

func scopeOf(ctx context.Context) scope {
	s, _ := ctx.Value(scopeKey{}).(scope)
	return s
}

// With returns a context whose steps r records, on a track of their own.
func With(ctx context.Context, r *Recorder, track string) context.Context {
	return context.WithValue(ctx, scopeKey{}, scope{r, &Span{Track: track}})
}

// Enabled reports whether ctx has a Recorder.
func Enabled(ctx context.Context) bool { return scopeOf(ctx).Recorder != nil }

// Open begins a span on the first free lane of a track. Steps under the context
// that it returns lie within that span, and must not run side by side.
func Open(ctx context.Context, track, name string) (_ context.Context, end func()) {
	r := scopeOf(ctx).Recorder
	if r == nil {
		return ctx, func() {}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.taken == nil {
		r.taken = map[string][]bool{}
	}
	if !slices.Contains(r.taken[track], false) {
		r.taken[track] = append(r.taken[track], false)
	}
	span := &Span{Track: track, Lane: slices.Index(r.taken[track], false), Name: name, Start: Now()}
	r.taken[track][span.Lane] = true
	return context.WithValue(ctx, scopeKey{}, scope{r, span}), func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		span.End, r.taken[track][span.Lane] = Now(), false
		r.spans = append(r.spans, *span)
	}
}

// Note adds a detail to the span that was opened last in ctx.
func Note(ctx context.Context, key, value string) {
	s := scopeOf(ctx)
	if s.Recorder == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.outer.Notes == nil {
		s.outer.Notes = map[string]string{}
	}
	s.outer.Notes[key] = value
}

// Step begins a span on the lane of ctx.
func Step(ctx context.Context, name string) (end func()) {
	if !Enabled(ctx) {
		return func() {}
	}
	start := Now()
	return func() { Add(ctx, Span{Name: name, Start: start, End: Now()}) }
}

// Add puts spans that have ended on the lane of ctx.
func Add(ctx context.Context, spans ...Span) {
	s := scopeOf(ctx)
	if s.Recorder == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, span := range spans {
		span.Track, span.Lane = s.outer.Track, s.outer.Lane
		s.spans = append(s.spans, span)
	}
}
