package job

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/mpitest"
)

// failedOnce requires that the job ended with a status and one message, and returns it.
func (o outcome) failedOnce(status int) string {
	o.t.Helper()
	require.Equal(o.t, status, o.ExitCode, o.Result)
	require.Len(o.t, o.complaints(), 1, o.Stderr)
	return o.complaints()[0]
}

func TestWhatOneRankMeetsAloneIsPrintedOnceWithItsRankAndHost(t *testing.T) {
	for name, c := range map[string]struct {
		env    string
		status int
		says   string
	}{
		"bad settings":      {"KERNELC_MAX_SIZE=plenty", 2, "plenty"},
		"bad flag":          {"OWN_ARGS=--fast", 2, "--fast"},
		"unreadable source": {"OWN_DIR=out", 2, "scale.cu"},
		"wrong toolchain":   {"KERNELC_NVRTC=/missing/libnvrtc.so", 3, "/missing/libnvrtc.so"},
		"compile error":     {"OWN_ARGS=-DN=undeclared", 1, "scale.cu"},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, mpitest.EachFamily, func(t *testing.T, s *site) {
				// Rank 2 would lead its node.
				o := s.compileTogether(twoByTwo(only([]string{c.env}, 2)), "--backend", "nvrtc")
				message := o.failedOnce(c.status)
				assert.Contains(t, message, "rank 2 on node1")
				assert.Contains(t, message, c.says)
				for _, rank := range []int{0, 1, 3} {
					assert.NotEmpty(t, o.images[rank], "rank %d still gets its kernel", rank)
				}
				assert.Empty(t, o.images[2])
			})
		})
	}
}

func TestEveryRankReturnsTheSameErrorOfTheOneCompile(t *testing.T) {
	for name, c := range map[string]struct {
		source, script string
		status         int
		says           string
	}{
		"syntax error":    {scale + "int x = ;\n", ":", 1, "scale.cu(5)"},
		"missing brace":   {scale + "namespace open {\n", ":", 1, `expected a "}"`},
		"killed compiler": {scale, "kill -9 $$", 3, "signal 9"},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, mpitest.EachFamily, func(t *testing.T, s *site) {
				s.write("scale.cu", c.source)
				s.beforeCompiles(c.script)
				o := s.compileTogether(twoByTwo(nil))
				hosts := s.compiles()
				require.Len(t, hosts, 1)
				assert.Regexp(t, `rank \d on `+hosts[0], o.failedOnce(c.status))
				assert.Equal(t, 1, strings.Count(o.Stderr, c.says), o.Stderr)
				got := o.kernels()
				for _, k := range got {
					assert.Contains(t, k.Error, c.says)
					assert.Equal(t, got[0].Error, k.Error)
				}
			})
		})
	}
}

func TestABrokenKernelDoesNotCostTheBatchItsOthers(t *testing.T) {
	s := anySite(t)
	s.write("scale.cu", scale+"#if N == 2\n#error no second variant\n#endif\n")
	o := s.run(twoByTwo(nil), "warm", "--mpi", s.manifest(3, "nvrtc"))
	o.failedOnce(1)
	doc := o.summary()
	assert.Equal(t, summary{Ranks: 4, Nodes: 2, Compiled: 2, Failed: 1, Kernels: doc.Kernels}, doc)
	require.Len(t, doc.Kernels, 3)
	assert.Contains(t, doc.Kernels[1].Error, "no second variant")
}

func TestAJobWithNoToolchainAnywhereSaysSoOnce(t *testing.T) {
	s := anySite(t)
	job := twoByTwo(nil)
	job.Env = s.noToolchain()
	assert.Contains(t, s.compileTogether(job).failedOnce(3), "nvcc")
}

func TestASignalToOneRankEndsAJobWhoseCompilerHangs(t *testing.T) {
	// One of the two compiles, and the other waits for it.
	for _, rank := range []string{"0", "3"} {
		t.Run("rank "+rank, func(t *testing.T) {
			s := anySite(t)
			s.beforeCompiles(`kill -TERM $(cat "$site/out/` + rank + `.pid"); exec sleep 600`)
			o := s.compileTogether(twoByTwo(nil))
			assert.Equal(t, 128+15, o.ExitCode, o.Result)
			assert.Contains(t, o.Stderr, "rank "+rank+" on node")
		})
	}
}
