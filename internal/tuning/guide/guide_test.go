package guide

import (
	"encoding/csv"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/base/expr"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
	"github.com/kernelc/kernelc/internal/tuning/space"
)

// recorded reads the times of a whole search, which bench/tune wrote on an H200.
func recorded(t *testing.T, name string) (*space.Space, []space.Point, map[string]time.Duration) {
	f, err := os.Open(filepath.Join("testdata", name+".csv"))
	require.NoError(t, err)
	defer f.Close()
	rows, err := csv.NewReader(f).ReadAll()
	require.NoError(t, err)
	axes := make([]space.Axis, len(rows[0])-1)
	var points []space.Point
	times := map[string]time.Duration{}
	for _, row := range rows[1:] {
		var p space.Point
		for i := range axes {
			if !slices.Contains(axes[i].Values, row[i]) {
				axes[i].Values = append(axes[i].Values, row[i])
			}
			p = append(p, slices.Index(axes[i].Values, row[i]))
		}
		points = append(points, p)
		times[p.Key()], err = time.ParseDuration(row[len(axes)] + "ns")
		require.NoError(t, err)
	}
	s, err := space.New(axes, nil)
	require.NoError(t, err)
	return s, points, times
}

// replay returns the best time that a budget finds. As in a search, each batch is
// chosen while the one before is still being measured.
func replay(t *testing.T, g *Guide, choose func(int) ([]space.Point, error), budget int, timeOf func(space.Point) time.Duration) time.Duration {
	var pending []space.Point
	found := map[string]time.Duration{}
	for len(found) < budget {
		batch, err := choose(min(Batch(budget), budget-len(found)))
		require.NoError(t, err)
		require.NotEmpty(t, batch)
		for _, p := range pending {
			g.Tell(p, timeOf(p))
		}
		for _, p := range batch {
			require.NotContains(t, found, p.Key())
			found[p.Key()] = timeOf(p)
		}
		pending = batch
	}
	return slices.Min(slices.Collect(maps.Values(found)))
}

func TestATenthOfARealSpaceComesNearItsBestAndBeatsChance(t *testing.T) {
	seeds := uint64(4)
	if testenv.Long() {
		seeds = 20
	}
	median := func(sorted []float64) float64 { return (sorted[seeds/2-1] + sorted[seeds/2]) / 2 }
	for _, name := range []string{"gemm", "stencil"} {
		s, points, times := recorded(t, name)
		timeOf := func(p space.Point) time.Duration { return times[p.Key()] }
		best := float64(slices.Min(slices.Collect(maps.Values(times))))
		var guided, random []float64
		for seed := range seeds {
			g, r := New(s, points, seed), New(s, points, seed)
			guided = append(guided, float64(replay(t, g, g.Promising, len(points)/10, timeOf))/best)
			random = append(random, float64(replay(t, r, r.Random, len(points)/10, timeOf))/best)
		}
		slices.Sort(guided)
		slices.Sort(random)
		t.Logf("%s: guided: median %.4f, worst %.4f; random: median %.4f, worst %.4f", name, median(guided), guided[seeds-1], median(random), random[seeds-1])
		assert.Less(t, median(guided), 1.03, name)
		assert.Less(t, median(guided), median(random), name)
	}
}

func TestASpaceOfABillionPointsIsSearchedWithoutAList(t *testing.T) {
	axes := make([]space.Axis, 9)
	for i := range axes {
		axes[i].Name = fmt.Sprint("D", i)
		for value := range 10 {
			axes[i].Values = append(axes[i].Values, strconv.Itoa(value))
		}
	}
	s, err := space.New(axes, []expr.Source{{Text: "D0 != D1"}})
	require.NoError(t, err)
	bowl := func(p space.Point) time.Duration {
		require.NotEqual(t, p[0], p[1])
		took := 100
		for axis, i := range p {
			took += (i - axis) * (i - axis)
		}
		return time.Duration(took)
	}
	g, r := New(s, nil, 1), New(s, nil, 1)
	guided, random := replay(t, g, g.Promising, 200, bowl)-100, replay(t, r, r.Random, 200, bowl)-100
	assert.Less(t, 2*guided, random)
}
