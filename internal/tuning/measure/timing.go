package measure

import (
	"math"
	"slices"
	"time"
)

const (
	firstBatch = 5
	maxBatch   = 40 // launches in the queue at once, and half of the most that a candidate gets
	// A candidate is launched until its median is known to within precision, or until it has had its patience.
	precision = 0.003
	patience  = 25 * time.Millisecond
	// hopeless is how many times the best time a candidate may take and still be measured with care.
	hopeless = 1.5
)

// time returns the times of as many launches as a candidate's noise calls for.
func (b *Bench) time(run func() error, warmUp, best time.Duration) ([]time.Duration, error) {
	slow := func(t time.Duration) bool { return best > 0 && float64(t) > hopeless*float64(best) }
	batch := firstBatch
	if warmUp > patience/firstBatch {
		batch = 3
		if slow(warmUp / 2) {
			batch = 1
		}
	}
	var times []time.Duration
	for {
		more, err := b.launch(run, batch, warmUp, nil)
		if err != nil {
			return nil, err
		}
		times = append(times, more...)
		batch = len(times)
		median := Median(times)
		if slow(median) || batch > maxBatch || median*time.Duration(batch) > patience || batch > firstBatch && uncertainty(times) < precision {
			return times, nil
		}
	}
}

// launch runs a candidate n times from the same start, calls then if it is set, waits,
// and returns the device's time for each launch. each is a guess at that.
func (b *Bench) launch(run func() error, n int, each time.Duration, then func() error) ([]time.Duration, error) {
	for len(b.events) < 2*n {
		e, err := b.setup.Device.NewEvent()
		if err != nil {
			return nil, err
		}
		b.events, b.closers = append(b.events, e), append(b.closers, e.Close)
	}
	scrub := func() error { return b.stream.Fill(b.scrub, 0) }
	// The device must have work in hand while the host queues a launch between its two
	// events. Otherwise a short kernel's time would be the host's.
	steps := []func() error{scrub}
	if b.setup.WarmL2 {
		steps = slices.Repeat(steps, n)
	}
	for i := range n {
		steps = append(steps, b.restore)
		if !b.setup.WarmL2 {
			steps = append(steps, scrub)
		}
		steps = append(steps, func() error { return b.stream.Record(b.events[2*i]) }, run, func() error { return b.stream.Record(b.events[2*i+1]) })
	}
	if then != nil {
		steps = append(steps, then)
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return nil, err
		}
	}
	if err := b.wait(time.Duration(n) * each); err != nil {
		return nil, err
	}
	times := make([]time.Duration, n)
	for i := range times {
		t, err := b.events[2*i+1].Since(b.events[2*i])
		if err != nil {
			return nil, err
		}
		times[i] = max(t, 1)
	}
	return times, nil
}

// Median returns the middle one of some times, of which there is one at least.
func Median(times []time.Duration) time.Duration {
	sorted := slices.Sorted(slices.Values(times))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// uncertainty estimates the standard error of the median, as a share of it. It goes
// by the median deviation, so that one launch that was disturbed changes little.
func uncertainty(times []time.Duration) float64 {
	median := Median(times)
	deviations := make([]time.Duration, len(times))
	for i, t := range times {
		deviations[i] = (t - median).Abs()
	}
	const normal = 1.4826 * 1.2533 // from the median deviation to the standard one, and from the mean's error to the median's
	return normal * float64(Median(deviations)) / math.Sqrt(float64(len(times))) / float64(median)
}
