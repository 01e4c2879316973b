package job

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/mpitest"
)

func TestCompilersStayUnderTheCapOfTheirNode(t *testing.T) {
	for name, flags := range map[string][]string{"one job": {"--mpi"}, "unrelated processes": nil} {
		t.Run(name, func(t *testing.T) {
			s := anySite(t)
			limit := cache.NewSlots(cache.SlotsConfig{Path: t.TempDir()}).Count()
			s.beforeCompiles(`echo + >>"$site/running"; sleep 0.1; echo - >>"$site/running"; exit 1`)
			// A pretend node shares its cap with no other test. Each rank has kernels of its own.
			job := mpitest.Job{Ranks: 4, Nodes: 1, RankEnv: func(rank int) []string {
				return []string{fmt.Sprint("OWN_ARGS=-DRANK=", rank)}
			}}
			s.run(job, append([]string{"warm", s.manifest(max(8, limit), "nvcc"), "--jobs", "1000"}, flags...)...)

			var running, most int
			for mark := range strings.FieldsSeq(s.read("running")) {
				running += map[string]int{"+": 1, "-": -1}[mark]
				most = max(most, running)
			}
			assert.LessOrEqual(t, most, limit)
			assert.GreaterOrEqual(t, most, min(limit, 2), "compiles run side by side")
		})
	}
}

func TestACompilerInheritsNothingOfTheLauncher(t *testing.T) {
	onEach(t, mpitest.Each, func(t *testing.T, s *site) {
		s.beforeCompiles(`ls /proc/self/fd >"$site/descriptors"; env >"$site/environment"; cat /proc/self/status >"$site/status"; exit 1`)
		s.compileTogether(mpitest.Job{Ranks: 2, Nodes: 2})
		// The last is the directory that ls is reading.
		assert.Equal(t, []string{"0", "1", "2", "3"}, strings.Fields(s.read("descriptors")))
		assert.NotRegexp(t, `(?m)^(OMPI|PMI|PRTE|HYDRA|MPI|UCX)`, s.read("environment"))
		assert.Regexp(t, `SigBlk:\s0+\nSigIgn:\s0+\n`, s.read("status"))
	})
}

func TestAPinnedLeaderCompilesOnTheCoresOfItsNodesRanks(t *testing.T) {
	s := anySite(t)
	need(t, "taskset")
	var allowed unix.CPUSet
	require.NoError(t, unix.SchedGetaffinity(0, &allowed))
	var cores []int
	for core := 0; len(cores) < min(2, allowed.Count()); core++ {
		if allowed.IsSet(core) {
			cores = append(cores, core)
		}
	}
	if len(cores) < 2 {
		t.Skip("needs two cores")
	}
	s.beforeCompiles(`nproc >>"$site/cores"; echo + >>"$site/running"; sleep 0.5; echo - >>"$site/running"; exit 1`)
	pin := func(cores ...int) mpitest.Job {
		return mpitest.Job{Ranks: 2, Nodes: 1, RankEnv: func(rank int) []string {
			return []string{fmt.Sprint("OWN_PREFIX=taskset -c ", cores[rank])}
		}}
	}

	s.run(pin(cores...), "warm", "--mpi", s.manifest(4, "nvcc"))
	assert.Equal(t, []string{"2"}, slices.Compact(strings.Fields(s.read("cores"))))
	assert.Contains(t, s.read("running"), "+\n+\n", "it runs a compiler for each of those cores")

	s.write("cores", "")
	s.compileTogether(pin(cores[1], cores[1]))
	assert.Equal(t, "1\n", s.read("cores"), "cores of other jobs are left alone")
}
