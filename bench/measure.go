package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A trial does one contender's work, checks it, and returns the time of the work alone.
type trial func() time.Duration

// race runs the trials in turns and returns the median of each.
func race(rounds int, trials ...trial) (medians []time.Duration) {
	for _, samples := range inTurns(rounds, trials) {
		medians = append(medians, median(samples))
	}
	return medians
}

// raceInPairs is race for a machine whose speed drifts from round to round. It takes
// each trial's median ratio to the last one within a round, times the last one's median.
func raceInPairs(rounds int, trials ...trial) (times []time.Duration) {
	all := inTurns(rounds, trials)
	peer := all[len(all)-1]
	for _, samples := range all {
		ratios := make([]float64, rounds)
		for i := range ratios {
			ratios[i] = float64(samples[i]) / float64(peer[i])
		}
		times = append(times, time.Duration(median(ratios)*float64(median(peer))))
	}
	return times
}

// inTurns rotates the order, so that no trial always runs in the wake of the same other.
func inTurns(rounds int, trials []trial) [][]time.Duration {
	samples := make([][]time.Duration, len(trials))
	for round := range rounds {
		for turn := range trials {
			i := (round + turn) % len(trials)
			samples[i] = append(samples[i], trials[i]())
		}
	}
	return samples
}

func median[T cmp.Ordered](samples []T) T {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}

// repeated makes a trial of work that is too short to time once.
func repeated(n int, work func()) trial {
	return func() time.Duration {
		start := time.Now()
		for range n {
			work()
		}
		return time.Since(start) / time.Duration(n)
	}
}

// A row compares kernelc's time for some work with a peer's.
type row struct {
	work, peer   string
	ours, theirs time.Duration
	target       target
}

// A target bounds kernelc's time by factor times the peer's, plus slack. The zero
// value is no target.
type target struct {
	factor float64
	slack  time.Duration
	// speedup states the ratio the other way up.
	speedup bool
}

func atMost(factor float64) target      { return target{factor: factor} }
func timesAsFast(factor float64) target { return target{factor: 1 / factor, speedup: true} }

func (r row) cells() []string {
	ratio := float64(r.ours) / float64(r.theirs)
	measured, wanted := figure(ratio)+" of its time", "at most "+figure(r.target.factor)
	if r.target.speedup {
		measured, wanted = figure(1/ratio)+" times as fast", "at least "+figure(1/r.target.factor)
	}
	if r.target.slack > 0 {
		wanted += " plus " + duration(r.target.slack)
	}
	verdict := "met"
	switch {
	case r.target.factor == 0:
		wanted, verdict = "none", ""
	case float64(r.ours) > r.target.factor*float64(r.theirs)+float64(r.target.slack):
		verdict = "**missed**"
	}
	return []string{r.work, duration(r.ours), r.peer, duration(r.theirs), measured, wanted, verdict}
}

func table(rows []row) string {
	if len(rows) == 0 {
		return ""
	}
	var b strings.Builder
	b.WriteString("\n| Work | kernelc | Peer | Peer's time | Ratio | Target | Result |\n|---|--:|---|--:|---|---|---|\n")
	for _, r := range rows {
		fmt.Fprintf(&b, "| %s |\n", strings.Join(r.cells(), " | "))
	}
	return b.String()
}

// figure rounds to three significant digits.
func figure(x float64) string {
	if x == 0 {
		return "0"
	}
	scale := math.Pow(10, 2-math.Floor(math.Log10(x)))
	return strconv.FormatFloat(math.Round(x*scale)/scale, 'f', -1, 32)
}

func duration(d time.Duration) string {
	switch {
	case d >= time.Second:
		return figure(d.Seconds()) + " s"
	case d >= time.Millisecond:
		return figure(d.Seconds()*1e3) + " ms"
	}
	return figure(d.Seconds()*1e6) + " µs"
}
