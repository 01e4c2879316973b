package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestContendersTakeTurnsAndGetTheirMedians(t *testing.T) {
	order := ""
	contender := func(name string, times ...time.Duration) trial {
		return func() (next time.Duration) {
			order, next, times = order+name, times[0], times[1:]
			return next
		}
	}
	var medians []time.Duration
	err := attempt(func() { medians = race(3, contender("a", 1, 900, 3), contender("b", 20, 10, 30)) })
	require.NoError(t, err)
	assert.Equal(t, []time.Duration{3, 20}, medians)
	assert.Equal(t, "abbaab", order)
	assert.Equal(t, []time.Duration{40, 20}, raceInPairs(3, contender("a", 20, 1, 60), contender("b", 10, 20, 30)))
}

func TestARowSaysWhetherItsTargetWasMet(t *testing.T) {
	const us = time.Microsecond
	for want, r := range map[[3]string]row{
		{"0.79 of its time", "at most 0.8", "met"}:           {ours: 79, theirs: 100, target: atMost(0.8)},
		{"0.81 of its time", "at most 0.8", "**missed**"}:    {ours: 81, theirs: 100, target: atMost(0.8)},
		{"999 times as fast", "at least 1000", "**missed**"}: {ours: 1, theirs: 999, target: timesAsFast(1000)},
		{"12300 times as fast", "at least 5", "met"}:         {ours: 1, theirs: 12345, target: timesAsFast(5)},
		{"3.5 of its time", "at most 3 plus 1 µs", "met"}:    {ours: 7 * us, theirs: 2 * us, target: target{factor: 3, slack: us}},
		{"2 of its time", "none", ""}:                        {ours: 2, theirs: 1},
	} {
		assert.Equal(t, want[:], r.cells()[4:])
	}
}

func TestAFailedCheckEndsOnlyItsAttempt(t *testing.T) {
	err := attempt(func() {
		check(assert.AnError)
		t.Error("the work went on")
	})
	assert.Same(t, assert.AnError, err)
	assert.PanicsWithValue(t, "a bug", func() { _ = attempt(func() { panic("a bug") }) })
}

func TestANewProjectHasTheHeaderThatItsSourceIncludes(t *testing.T) {
	l := lab{scratch: t.TempDir()}
	assert.FileExists(t, l.newProject(library{}).header)
}
