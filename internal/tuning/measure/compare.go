package measure

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"runtime"
	"sync"

	"github.com/kernelc/kernelc/internal/base/wire"
)

// A Tolerance lets an element differ from the reference's by Absolute + Relative*|reference|.
type Tolerance struct{ Relative, Absolute float64 }

// Code codes the tolerance.
func (t *Tolerance) Code(c *wire.Coder) {
	for _, f := range [...]*float64{&t.Relative, &t.Absolute} {
		wire.Field(c, f, func(r *wire.Reader) float64 { return math.Float64frombits(r.Uint()) }, func(w *wire.Writer, f float64) { w.Uint(math.Float64bits(f)) })
	}
}

// An expectation is what an output must hold.
type expectation struct {
	Type
	want      []byte
	tolerance Tolerance
}

// expect takes a nil tolerance for the type's. An element that is small because its
// terms cancel has the error of an ordinary one, so that default has an absolute part too.
func expect(t Type, want []byte, tolerance *Tolerance) expectation {
	if tolerance != nil {
		return expectation{t, want, *tolerance}
	}
	// A geometric mean, so that a few huge elements do not excuse errors in all the others.
	const samples = 10_007
	var logs, n float64
	for i := 0; i < len(want); i += t.Size * (len(want)/t.Size/samples | 1) {
		if x := math.Abs(t.Get(want[i:])); x > 0 && !math.IsInf(x, 0) {
			logs, n = logs+math.Log(x), n+1
		}
	}
	e := expectation{t, want, Tolerance{Relative: t.Tolerance}}
	if n > 0 {
		e.tolerance.Absolute = t.Tolerance * math.Exp(logs/n)
	}
	return e
}

func (e *expectation) anyFinite() bool {
	for i := 0; i < len(e.want); i += e.Size {
		if x := e.Get(e.want[i:]); !math.IsNaN(x) && !math.IsInf(x, 0) {
			return true
		}
	}
	return false
}

// compare returns an error that describes the first element of got that is wrong.
func (e *expectation) compare(got []byte) error {
	// The GPU waits for this, and one core reads memory several times slower than a few.
	const leastPart = 1 << 20
	parts := max(1, min(len(got)/leastPart, runtime.GOMAXPROCS(0), 8))
	faults := make([]error, parts)
	var wg sync.WaitGroup
	for i := range parts {
		edge := func(i int) int { return len(got) / e.Size * i / parts * e.Size }
		wg.Go(func() { faults[i] = e.compareRange(got, edge(i), edge(i+1)) })
	}
	wg.Wait()
	return cmp.Or(faults...)
}

func (e *expectation) compareRange(got []byte, from, to int) error {
	const block = 4 << 10
	for ; from < to; from += block {
		end := min(from+block, to)
		if bytes.Equal(got[from:end], e.want[from:end]) {
			continue
		}
		for i := from; i < end; i += e.Size {
			if g, w := got[i:i+e.Size], e.want[i:i+e.Size]; !e.near(g, w) {
				return fmt.Errorf("element %d is %s and should be %s", i/e.Size, e.format(g), e.format(w))
			}
		}
	}
	return nil
}

func (e *expectation) near(got, want []byte) bool {
	if e.Kind != 'f' && e.tolerance == (Tolerance{}) {
		return bytes.Equal(got, want) // float64 cannot tell all integers apart
	}
	g, w := e.Get(got), e.Get(want)
	if math.Abs(g-w) <= e.tolerance.Absolute+e.tolerance.Relative*math.Abs(w) {
		return !math.IsInf(w, 0)
	}
	return g == w || math.IsNaN(g) && math.IsNaN(w)
}

func (e *expectation) format(element []byte) string {
	if e.Kind == 'f' && e.Size <= 4 {
		return fmt.Sprint(float32(e.Get(element)))
	}
	if e.Kind == 'f' {
		return fmt.Sprint(e.Get(element))
	}
	return fmt.Sprintf("%.0f", e.Get(element))
}
