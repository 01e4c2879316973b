package collective_test

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kernelc/kernelc/internal/collective"
	"github.com/kernelc/kernelc/internal/testkit/simulate"
)

// cluster returns a job whose nodes have the given cores, and whose kernels take a second.
func cluster(kernels int, cores ...int) *simulate.Job {
	j := simulate.Uniform(len(cores), 2, kernels)
	for i, n := range j.Nodes {
		n.Cores, n.CompileTime = cores[i], time.Second
	}
	return j
}

func compilesByNode(j *simulate.Job) []int {
	counts := make([]int, len(j.Nodes))
	for _, nodes := range j.Compiles {
		for _, node := range nodes {
			counts[node]++
		}
	}
	return counts
}

func TestANodeWithMoreCoresTakesMoreOfTheWork(t *testing.T) {
	j := cluster(42, 1, 4, 16)
	assert.Equal(t, 2*time.Second, run(t, j))
	assert.Equal(t, []int{2, 8, 32}, compilesByNode(j))
}

func TestANodeWithKernelsOfItsOwnTakesLessOfTheRest(t *testing.T) {
	j := cluster(6, 1, 1)
	busy := j.Nodes[0].Ranks[1]
	busy.Wants = []string{"own1", "own2", "own3", "own4"}
	assert.Equal(t, 5*time.Second, run(t, j))
	checkProducts(t, j, false)
}

func TestTheLongestKernelsStartFirst(t *testing.T) {
	for name, cores := range map[string][]int{"one node": {2}, "two nodes": {1, 1}} {
		j := cluster(9, cores...)
		j.Takes = map[string]time.Duration{"kernel8": 7 * time.Second}
		assert.Equal(t, 12*time.Second, run(t, j), "%s, in the order of the batch", name)

		j = cluster(9, cores...)
		j.Takes, j.Known = map[string]time.Duration{"kernel8": 7 * time.Second}, map[string]time.Duration{"kernel8": 8 * time.Second}
		assert.Equal(t, 8*time.Second, run(t, j), name)
	}
}

func TestANodeThatHasFinishedTakesOverWhatAnotherHasNotBegun(t *testing.T) {
	j := cluster(20, 1, 1)
	j.Takes, j.Poll = map[string]time.Duration{"kernel0": 29 * time.Second}, time.Second
	assert.Equal(t, 30*time.Second, run(t, j))
	assert.Equal(t, []int{1, 19}, compilesByNode(j))
	checkProducts(t, j, false)
}

// A list scheduler that never leaves a core idle ends within the mean load plus the longest task.
func TestAJobWithoutEstimatesEndsAlmostAsSoonAsOneQueueWould(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		cores := rapid.SliceOfN(rapid.IntRange(1, 8), 2, 5).Draw(rt, "cores")
		j := cluster(rapid.IntRange(1, 60).Draw(rt, "kernels"), cores...)
		j.Takes, j.Poll = map[string]time.Duration{}, time.Second
		var all int
		for _, n := range cores {
			all += n
		}
		var total, longest time.Duration
		for i := range j.Nodes[0].Ranks[0].Wants {
			extra := rapid.SampledFrom([]time.Duration{0, 0, 3 * time.Second, 40 * time.Second}).Draw(rt, "extra")
			j.Takes[fmt.Sprint("kernel", i)], total, longest = extra, total+extra+time.Second, max(longest, extra+time.Second)
		}
		// Work moves only at a poll.
		bound := (total/time.Duration(all) + longest) * 5 / 4
		require.LessOrEqual(rt, run(t, j), bound+2*j.Poll)
		checkProducts(rt, j, false)
		for product, nodes := range j.Compiles {
			require.Len(rt, nodes, 1, product)
		}
	})
}

func TestADamagedBacklogStopsAllRanksTogether(t *testing.T) {
	j := cluster(8, 1, 1)
	j.Takes, j.Poll = map[string]time.Duration{"kernel0": 29 * time.Second}, time.Second
	// Only a backlog ends with so long a load, in the five bytes before its checksum.
	damaged := false
	j.Tamper = func(rank int, operation string, data []byte) []byte {
		if end := len(data) - 8; rank == 0 && operation == "Gather" && end > 5 && data[end-1] > 0 && data[end-2] >= 0x80 && bytes.HasPrefix(data, []byte("KCRD")) {
			data[end-1]++
			damaged = true
		}
		return data
	}
	run(t, j)
	require.True(t, damaged)
	for _, r := range ranksOf(j) {
		assert.ErrorIs(t, r.Err, collective.ErrDamaged)
	}
}

func TestWorkThatMovesInAMixedJobIsNeitherLostNorRepeated(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		j := randomJob(rt)
		j.PerNode, j.Takes, j.Known = false, map[string]time.Duration{}, map[string]time.Duration{}
		times := rapid.SampledFrom([]time.Duration{0, time.Second, 1500 * time.Millisecond, 20 * time.Second})
		for i := range rapid.IntRange(5, 30).Draw(rt, "kernels") {
			kernel := fmt.Sprint(rapid.SampledFrom([]string{"kernel", "kernel", "bad"}).Draw(rt, "kind"), i)
			j.Takes[kernel], j.Known[kernel] = times.Draw(rt, "takes"), times.Draw(rt, "estimate")
			for _, r := range ranksOf(j) {
				if rapid.Bool().Draw(rt, "wanted") {
					r.Wants = append(r.Wants, kernel)
				}
			}
		}
		for _, n := range j.Nodes {
			n.Headers, n.Cores = "new", rapid.IntRange(1, 5).Draw(rt, "cores")
		}
		cancelAfter := times.Draw(rt, "cancel after")
		rapid.SampledFrom(ranksOf(j)).Draw(rt, "cancelled").CancelAfter = cancelAfter

		run(t, j)
		checkProducts(rt, j, cancelAfter > 0)
		for product, nodes := range j.Compiles {
			require.Len(rt, nodes, 1, product)
		}
	})
}
