package collective_test

import (
	"bytes"
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kernelc/kernelc/internal/collective"
	"github.com/kernelc/kernelc/internal/testkit/simulate"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

// run runs a job on a fake clock, on which a hang is a panic and not a wait.
func run(t *testing.T, j *simulate.Job) (took time.Duration) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		j.Run(t.Context())
		took = time.Since(start)
	})
	return took
}

func randomJob(t *rapid.T) *simulate.Job {
	kernels := []string{"a@sm_80", "a@sm_90", "b@sm_90", "c@sm_90", "bad@sm_90"}
	toolchains, headers := []string{"13.0", "13.0", "13.0", "12.9", ""}, []string{"new", "new", "new", "old"}
	products := func(label string) map[string]bool {
		set := map[string]bool{}
		for range rapid.IntRange(0, 4).Draw(t, label) {
			set[simulate.Product(rapid.SampledFrom(kernels[:4]).Draw(t, "kernel"),
				rapid.SampledFrom(toolchains[:4]).Draw(t, "toolchain"), rapid.SampledFrom(headers).Draw(t, "headers"))] = true
		}
		return set
	}
	j := &simulate.Job{PerNode: rapid.Bool().Draw(t, "per node"), Shared: products("shared"), Poll: time.Second}
	if rapid.Bool().Draw(t, "same headers") {
		headers = headers[:1]
	}
	for range rapid.IntRange(1, 6).Draw(t, "nodes") {
		n := &simulate.Node{
			Cores:     rapid.IntRange(1, 3).Draw(t, "cores"),
			Headers:   rapid.SampledFrom(headers).Draw(t, "headers"),
			CacheDirs: map[string]map[string]bool{"x": products("x"), "y": products("y")},
		}
		for range rapid.IntRange(1, 4).Draw(t, "ranks") {
			n.Ranks = append(n.Ranks, &simulate.Rank{
				Toolchain: rapid.SampledFrom(toolchains).Draw(t, "toolchain"),
				CacheDir:  rapid.SampledFrom([]string{"x", "x", "y", ""}).Draw(t, "cache directory"),
				Wants:     rapid.SliceOfN(rapid.SampledFrom(kernels), 0, 4).Draw(t, "wants"),
			})
		}
		j.Nodes = append(j.Nodes, n)
	}
	return j
}

func ranksOf(j *simulate.Job) (ranks []*simulate.Rank) {
	for _, n := range j.Nodes {
		ranks = append(ranks, n.Ranks...)
	}
	return ranks
}

// checkProducts checks that no rank got what its own toolchain would not make.
func checkProducts(t require.TestingT, j *simulate.Job, mayFail bool) {
	able := slices.ContainsFunc(ranksOf(j), func(r *simulate.Rank) bool { return r.Toolchain != "" })
	for _, n := range j.Nodes {
		for _, r := range n.Ranks {
			require.NoError(t, r.Err)
			require.Equal(t, j.Nodes[0].Ranks[0].Tally, r.Tally, "all ranks hear the same")
			for i, kernel := range r.Wants {
				switch got := r.Got[i]; {
				case strings.HasPrefix(got, "error"):
					require.True(t, mayFail || !able || strings.HasPrefix(kernel, "bad"), "%s: %s", kernel, got)
					require.True(t, slices.ContainsFunc(r.Tally.Failures, func(f collective.Failure) bool {
						return got == "error: "+string(f.Detail)
					}), "%s is not in the tally", got)
				case r.Toolchain != "":
					require.Equal(t, simulate.Product(kernel, r.Toolchain, n.Headers), got)
				default:
					require.True(t, strings.HasPrefix(got, kernel+"|"), "%s: %s", kernel, got)
				}
			}
		}
	}
}

func TestRandomClustersGetTheirOwnProductsAndCompileThemOnce(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		j := randomJob(rt)
		for _, n := range j.Nodes { // so that work moves between them
			n.CompileTime = rapid.SampledFrom([]time.Duration{0, 700 * time.Millisecond, 5 * time.Second}).Draw(rt, "compile time")
		}
		run(t, j)
		checkProducts(rt, j, false)

		uniform := !slices.ContainsFunc(j.Nodes, func(n *simulate.Node) bool { return n.Headers != j.Nodes[0].Headers })
		compiled := 0
		for product, nodes := range j.Compiles {
			if !strings.HasPrefix(product, "bad") {
				compiled += len(nodes)
			}
			if !j.PerNode && uniform {
				require.Len(rt, nodes, 1, product)
			}
			if uniform {
				require.Len(rt, slices.Compact(slices.Sorted(slices.Values(nodes))), len(nodes), "%s twice on a node", product)
			}
		}
		require.Equal(rt, compiled, j.Nodes[0].Ranks[0].Tally.Compiled)
		for _, n := range j.Nodes {
			for _, r := range n.Ranks {
				for _, got := range r.Got {
					require.True(rt, r.CacheDir == "" || strings.HasPrefix(got, "error") || n.CacheDirs[r.CacheDir][got], "%s is not kept", got)
				}
			}
		}
	})
}

func TestACancelledRankEndsEveryonesWork(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		j := randomJob(rt)
		ranks := ranksOf(j)
		stuck := rapid.SampledFrom(ranks).Draw(rt, "stuck")
		stuck.Wants = append(stuck.Wants, rapid.SampledFrom([]string{"endless", "elusive"}).Draw(rt, "where"))
		rapid.SampledFrom(ranks).Draw(rt, "cancelled").CancelAfter = time.Duration(rapid.IntRange(1, 5e9).Draw(rt, "after"))
		took := run(t, j)
		checkProducts(rt, j, true)
		require.Less(rt, took, 5*time.Second+3*j.Poll, "on the fake clock")
	})
}

func TestACallEndsWithItsLastCompileAndNotAtTheNextPoll(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		j := simulate.Uniform(3, 2, 3)
		j.Poll = time.Second
		var longest time.Duration
		for _, n := range j.Nodes {
			n.CompileTime = time.Duration(rapid.IntRange(0, 5000).Draw(rt, "ms")) * time.Millisecond
			longest = max(longest, n.CompileTime)
		}
		require.Equal(rt, longest, run(t, j))
	})
}

func TestADamagedProductIsMadeAgain(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		j := randomJob(rt)
		victim := rapid.IntRange(0, len(ranksOf(j))-1).Draw(rt, "victim")
		j.Tamper = func(rank int, _ string, data []byte) []byte {
			if rank == victim {
				return bytes.ReplaceAll(data, []byte("|13.0|"), []byte("|13.1|"))
			}
			return data
		}
		run(t, j)
		checkProducts(rt, j, true)
		for _, r := range ranksOf(j) {
			require.NotContains(rt, strings.Join(r.Got, " "), "13.1")
		}
	})
}

func TestADamagedMessageStopsAllRanksTogether(t *testing.T) {
	j := simulate.Uniform(3, 2, 1)
	j.Tamper = func(rank int, operation string, data []byte) []byte {
		if rank == 2 && operation == "Gather" {
			data[len(data)/2]++
		}
		return data
	}
	run(t, j)
	for _, r := range ranksOf(j) {
		assert.ErrorIs(t, r.Err, collective.ErrDamaged)
	}
}

func TestACancelledRankGivesUpOnOneThatNeverComes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		world := simulate.NewWorld([]int{2})
		node, err := world[1].Node(t.Context())
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err = collective.Run(ctx, collective.Member{Rank: 1, Node: node, Grace: time.Minute}, nil)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestTheWorkIsSpreadEvenlyOverTheNodes(t *testing.T) {
	j := simulate.Uniform(4, 3, 12)
	run(t, j)
	load := make([]int, 4)
	for _, nodes := range j.Compiles {
		load[nodes[0]] += len(nodes)
	}
	assert.Equal(t, []int{3, 3, 3, 3}, load)
}

func TestAKernelThatOneRankHasIsSentAndNotCompiled(t *testing.T) {
	j := simulate.Uniform(3, 4, 1)
	j.Nodes[2].Ranks[3].CacheDir = "own"
	j.Nodes[2].CacheDirs = map[string]map[string]bool{"own": {simulate.Product("kernel0", "13.0", ""): true}}
	run(t, j)
	checkProducts(t, j, false)
	assert.Empty(t, j.Compiles)
}

func TestTheSharedCacheIsAskedByKernelAndNotByRank(t *testing.T) {
	for perNode, want := range map[bool]int{false: 5, true: 10} {
		for _, nodes := range []int{2, 32} {
			t.Run(fmt.Sprint(perNode, nodes), func(t *testing.T) {
				j := simulate.Uniform(nodes, 4, 5)
				j.PerNode = perNode
				run(t, j)
				assert.Equal(t, want, j.SharedLookups)
				run(t, j)
				assert.Equal(t, want, j.SharedLookups, "a warm start leaves it alone")
			})
		}
	}
}

func TestProductsMayExceedTwoGiBInTotal(t *testing.T) {
	if !testenv.Long() {
		t.Skip("it takes 7 GiB of memory; set KERNELC_TEST_LONG=1")
	}
	defer debug.SetGCPercent(debug.SetGCPercent(10))
	j := simulate.Uniform(2, 1, 33)
	j.ProductSize = 64 << 20
	maker, taker := j.Nodes[0].Ranks[0], j.Nodes[1].Ranks[0]
	maker.Wants, taker.Toolchain = nil, ""
	run(t, j)
	checkProducts(t, j, false)
	assert.Equal(t, 33, taker.Tally.Compiled)
	assert.Greater(t, taker.Comm.Traffic.Received, 2<<30)
}

func TestTrafficDependsOnNeitherRanksNorKernels(t *testing.T) {
	measure := func(nodes, kernels int) (cold, warm simulate.Traffic) {
		j := simulate.Uniform(nodes, 4, kernels)
		leader := j.Nodes[1].Ranks[0]
		run(t, j)
		cold = *leader.Comm.Traffic
		run(t, j)
		return cold, *leader.Comm.Traffic
	}
	smallCold, smallWarm := measure(16, 8)
	largeCold, largeWarm := measure(128, 8)
	_, manyWarm := measure(16, 64)

	assert.Equal(t, smallCold.Rounds, largeCold.Rounds)
	assert.Equal(t, smallWarm.Rounds, largeWarm.Rounds)
	assert.Equal(t, smallWarm.Rounds, manyWarm.Rounds)
	assert.InEpsilon(t, smallCold.Received, largeCold.Received, 0.01)
	assert.InEpsilon(t, smallWarm.Received, largeWarm.Received, 0.01)
}
