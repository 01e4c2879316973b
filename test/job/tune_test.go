package job

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/testkit/fakecuda"
	"github.com/kernelc/kernelc/internal/testkit/mpitest"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

// Variant V takes V microseconds, or 100 - V under TUNABLE_REVERSE. V=1 traps, and the reference is V=50.
const tuneManifest = `backend: nvrtc
kernels:
  - file: tunable.cu
    defines: {V: [1, 2, 3, 4, 5, 6, 7, 8, 9]}
    tune:
      kernel: add
      grid: 1
      block: 64
      arguments:
        - {name: x, type: float, size: 64}
        - {name: y, type: float, size: 64}
        - {name: mode, type: int, value: "V == 1 ? 3 : 0"}
        - {name: ns, type: int, value: 1000 * V}
      check: y
      reference: {defines: {V: 50}}
      timeout: 1m
`

func (s *site) tunable(archs ...string) {
	for _, name := range []string{"tunable.cu", "tunable.h"} {
		text, err := os.ReadFile(testenv.Testdata(name))
		require.NoError(s.t, err)
		s.write(name, string(text))
	}
	s.write("tune.yaml", tuneManifest)
	driver := fakecuda.NewIn(s.t, s.path("driver"), fakecuda.Config{Archs: archs, ExactClock: true})
	driver.Emulate(s.t, s.read("tunable.cu"), "add")
	s.setenv(append(driver.Env(), "TUNABLE_LOG="+s.path("launches"))...)
}

// onGPUs shows each rank one of the devices.
func onGPUs(devices ...int) func(int) []string {
	return func(rank int) []string { return []string{fmt.Sprint("CUDA_VISIBLE_DEVICES=", devices[rank])} }
}

// launches returns which variants each GPU has run, apart from the reference, and starts a new log.
func (s *site) launches() map[int][]int {
	variants, users := map[int][]int{}, map[int]int{}
	for line := range strings.Lines(s.read("launches")) {
		var device, rank, ns int
		_, err := fmt.Sscan(line, &device, &rank, &ns)
		require.NoError(s.t, err)
		if user, used := users[device]; used {
			require.Equal(s.t, user, rank, "two ranks measured on GPU %d", device)
		}
		if users[device] = rank; ns != 50_000 && !slices.Contains(variants[device], ns/1000) {
			variants[device] = append(variants[device], ns/1000)
		}
	}
	s.write("launches", "")
	return variants
}

type choice struct {
	Model    string
	Defines  []string
	Searched bool
	Measured int
}

func (o outcome) choices() []choice {
	o.t.Helper()
	var doc struct{ Choices []choice }
	require.NoError(o.t, json.Unmarshal([]byte(o.printed[0]), &doc), o.Result)
	require.Empty(o.t, strings.Join(o.printed[1:], ""))
	return doc.Choices
}

func TestNodesDivideTheCompilesAndGPUsTheTimings(t *testing.T) {
	onEach(t, oneFamily, func(t *testing.T, s *site) {
		s.tunable("sm_90", "sm_90", "sm_90")
		job := mpitest.Job{Ranks: 4, Nodes: 2, RankEnv: onGPUs(0, 0, 1, 2), Env: []string{"KERNELC_LOG=info"}}
		o := s.run(job, "tune", "--mpi", "tune.yaml")
		require.Zero(t, o.ExitCode, o.Result)
		assert.Equal(t, []choice{{"Stand-in sm_90", []string{"V=2"}, true, 9}}, o.choices())

		compiles := map[string]int{}
		for _, line := range o.complaints() {
			if _, rank, ok := strings.Cut(line, "rank="); ok && strings.Contains(line, " compiled ") {
				compiles[rank[:1]]++
			}
		}
		assert.ElementsMatch(t, []string{"0", "2"}, slices.Collect(maps.Keys(compiles)), o.Result)
		assert.Equal(t, 10, compiles["0"]+compiles["2"], "the variants and the reference, once each")
		launches := s.launches()
		assert.Len(t, launches[1], 3)
		assert.Len(t, launches[2], 3)
		all := slices.Concat(launches[0], launches[1], launches[2])
		assert.LessOrEqual(t, len(all), 10, "only the finalist runs on a second GPU")
		assert.Subset(t, all, []int{1, 2, 3, 4, 5, 6, 7, 8, 9})

		// Every node now has the answer by itself.
		for node := range 2 {
			env := []string{"KERNELC_CACHE_DIR=" + mpitest.NodeTemp(t, node) + "/" + nodeCache, "KERNELC_CACHE_ONLY=1"}
			assert.Regexp(t, `8 of 9 variants work; from the cache.*\n.*\n  2 µs .*V=2\n`, s.alone(env, "tune", "tune.yaml").String())
		}
		job.Env = nil
		assert.Equal(t, []choice{{"Stand-in sm_90", []string{"V=2"}, false, 0}}, s.run(job, "tune", "--mpi", "tune.yaml").succeeded().choices())
		assert.Empty(t, s.launches())
	})
}

func TestEachModelOfGPUGetsItsOwnWinner(t *testing.T) {
	s := anySite(t)
	s.tunable("sm_90", "sm_80", "sm_80")
	job := mpitest.Job{Ranks: 3, RankEnv: func(rank int) []string {
		return append(onGPUs(0, 1, 2)(rank), only([]string{"TUNABLE_REVERSE=1"}, 1, 2)(rank)...)
	}}
	want := []choice{{"Stand-in sm_90", []string{"V=2"}, true, 9}, {"Stand-in sm_80", []string{"V=9"}, true, 9}}
	assert.Equal(t, want, s.run(job, "tune", "--mpi", "tune.yaml").succeeded().choices())
	launches := s.launches()
	assert.Len(t, launches[0], 9)
	assert.Len(t, launches[2], 4)
}

func TestAnInterruptedSearchMeasuresOnlyWhatIsLeft(t *testing.T) {
	s := anySite(t)
	s.tunable("sm_90", "sm_90")
	job := mpitest.Job{Ranks: 2, RankEnv: onGPUs(0, 1), Env: []string{"TUNABLE_INTERRUPT=5000"}}
	o := s.run(job, "tune", "--mpi", "tune.yaml")
	require.NotZero(t, o.ExitCode, o.Result)
	assert.Contains(t, o.Stderr, "stopped by SIGTERM")
	launches := s.launches()
	begun := len(launches[0]) + len(launches[1])
	require.Greater(t, begun, 2)

	// Each GPU was in the middle of one variant at most.
	job.Env = nil
	got := s.run(job, "tune", "--mpi", "tune.yaml").succeeded().choices()[0]
	assert.Equal(t, []string{"V=2"}, got.Defines)
	assert.Contains(t, []int{9 - begun + 1, 9 - begun + 2}, got.Measured)
}

func TestARankThatCannotTuneEndsTheJobWithItsReason(t *testing.T) {
	s := anySite(t)
	s.tunable("sm_90")
	s.write("other/tune.yaml", strings.Replace(tuneManifest, "tunable.cu", "../tunable.cu\n    options: -lineinfo", 1))
	for env, want := range map[string]string{
		"CUDA_VISIBLE_DEVICES=":      "rank 1 on .*tuning needs a GPU",
		"OWN_DIR=" + s.path("other"): "ranks 0 and 1 .* differ in the source, the options",
	} {
		o := s.run(mpitest.Job{Ranks: 2, RankEnv: only([]string{env}, 1)}, "tune", "--mpi", "tune.yaml")
		assert.NotZero(t, o.ExitCode)
		require.Len(t, o.complaints(), 1, o.Result)
		assert.Regexp(t, want, o.complaints()[0])
	}
	assert.Empty(t, s.launches())
}
