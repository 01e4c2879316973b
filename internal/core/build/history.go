package build

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/turns"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/core/plan"
)

// maxTimings bounds a History, to about 130 kB.
const maxTimings = 4096

// A History is how long a node's latest compiles took. It only decides what starts
// first, so whatever goes wrong with it is ignored. It is safe for concurrent use.
//
// It is one note, since a note for each kernel would evict all others. Its version is part of its key.
//
//	history = list(int int int (likeness) int (nanoseconds)), the oldest first
type History struct {
	// Notes and Lock are shared with the node's other processes.
	Notes cache.Store
	Lock  func(ctx context.Context, key cache.Key) (unlock func(), err error)

	mu      sync.Mutex
	unsaved timings
}

type timing struct {
	plan.Likeness
	took time.Duration
}

type timings []timing

func (list *timings) code(c *wire.Coder) {
	wire.Slice(c, (*[]timing)(list), func(c *wire.Coder, t *timing) {
		t.Code(c)
		wire.Number(c, &t.took)
	})
}

// latest keeps the last timing of each request, and of those the last maxTimings.
func (list timings) latest() (kept timings) {
	seen := map[plan.Likeness]bool{}
	for _, t := range slices.Backward(list) {
		if !seen[t.Likeness] && len(kept) < maxTimings {
			seen[t.Likeness], kept = true, append(kept, t)
		}
	}
	slices.Reverse(kept)
	return kept
}

func historyKey() cache.Key { return new(wire.Labelled("compile times 1")).Sum() }

// Add takes note of a compile, until Save.
func (h *History) Add(p *plan.Plan, took time.Duration) {
	if p.Likeness == (plan.Likeness{}) { // it is no user's request
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.unsaved = append(h.unsaved, timing{p.Likeness, took})
	if len(h.unsaved) > 2*maxTimings {
		h.unsaved = h.unsaved.latest()
	}
}

// Save passes what was added to the node's other processes.
func (h *History) Save() {
	h.mu.Lock()
	unsaved := h.unsaved
	h.unsaved = nil
	h.mu.Unlock()
	if len(unsaved) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	unlock, err := h.Lock(ctx, historyKey())
	if err != nil {
		return
	}
	defer unlock()
	all := append(h.saved(ctx), unsaved...).latest()
	_ = h.Notes.Put(ctx, historyKey(), wire.Encode(0, all.code))
}

func (h *History) saved(ctx context.Context) (list timings) {
	if note, err := h.Notes.Get(ctx, historyKey()); err != nil || wire.Decode(note, list.code) != nil {
		return nil
	}
	return list
}

// A Forecast has the compiles of a History, under each hash of their Likeness.
type Forecast map[uint64]total

type total struct {
	took     time.Duration
	compiles int
}

// Forecast reads the history.
func (h *History) Forecast(ctx context.Context) Forecast {
	list := h.saved(ctx)
	h.mu.Lock()
	list = append(list, h.unsaved...)
	h.mu.Unlock()
	f := make(Forecast, 2*len(list))
	for _, t := range list {
		for _, hash := range t.Likeness {
			f[hash] = total{f[hash].took + t.took, f[hash].compiles + 1}
		}
	}
	return f
}

// Estimate returns the mean time of a request's closest relatives, if it has any.
func (f Forecast) Estimate(l plan.Likeness) (took time.Duration, known bool) {
	for _, hash := range slices.Backward(l[:]) {
		if sum, ok := f[hash]; ok {
			return sum.took / time.Duration(sum.compiles), true
		}
	}
	return 0, false
}

// Each calls serve with the index of each request of a batch, several at a time. It
// starts with those that should take longest to compile, since one of them would
// otherwise keep a single core busy at the end.
func (b *Builder) Each(ctx context.Context, requests []plan.Request, l *Limiter, serve func(ctx context.Context, i int)) {
	defer b.History.Save()
	order := make([]int, len(requests))
	for i := range order {
		order[i] = i
	}
	if len(requests) > l.jobs && !b.CacheOnly {
		took := b.History.estimates(ctx, requests, l.Width())
		slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(took[j], took[i]) })
	}
	turns.Each(ctx, len(order), l.Width(), func(ctx context.Context, place int) { serve(ctx, order[place]) })
}

// estimates guesses for the requests that have no history, and reads each of their files once.
func (h *History) estimates(ctx context.Context, requests []plan.Request, width int) []time.Duration {
	forecast, took := h.Forecast(ctx), make([]time.Duration, len(requests))
	var guesses sync.Map // by directory and file
	turns.Spread(len(requests), width, func(i int) {
		r := &requests[i]
		var known bool
		if took[i], known = forecast.Estimate(r.Likeness()); known || ctx.Err() != nil {
			return
		}
		guess := r.Guess
		if r.File != "" && r.FS == nil {
			shared, _ := guesses.LoadOrStore([2]string{r.Dir, r.File}, sync.OnceValue(guess))
			guess = shared.(func() time.Duration)
		}
		took[i] = guess()
	})
	return took
}
