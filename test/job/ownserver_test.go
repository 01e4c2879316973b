package job

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/config"
	"github.com/kernelc/kernelc/internal/testkit/mpitest"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

// withOwnServer puts kernelcd --job around a job. Only under Open MPI has the job
// a network of its own, on which the server may take every address.
func (s *site) withOwnServer(job mpitest.Job, flags ...string) mpitest.Job {
	if !s.launcher.IsOpenMPI() || job.Nodes == 0 {
		flags = append(flags, "--listen", "127.0.0.1:0")
	}
	job.Around = slices.Concat([]string{binary(s.t, "kernelcd"), "--job"}, flags, []string{"--"})
	return job
}

// tokenCheck fails if the token is on the command line of a process that led to a rank.
const tokenCheck = `p=$$; while [ $p -gt 1 ]; do
	case $(tr '\0' ' ' </proc/$p/cmdline) in *"$OMPI_KERNELC_JOB_TOKEN"*) exit 99;; esac
	p=$(sed -n 's/^PPid:\t//p' /proc/$p/status)
done
exec "$@"`

func origins(kernels []kernel) (all []string) {
	for _, k := range kernels {
		all = append(all, k.Origin)
	}
	return all
}

func TestAJobWithItsOwnServerCompilesOnce(t *testing.T) {
	each := mpitest.EachFamily
	if testenv.Long() {
		each = mpitest.Each
	}
	onEach(t, each, func(t *testing.T, s *site) {
		s.setenv("OWN_PREFIX=" + testenv.WriteScript(t, s.path("check.sh"), tokenCheck))
		run := func(cache string) []kernel {
			job := s.withOwnServer(mpitest.Job{Ranks: 4, Nodes: 2, Env: []string{"KERNELC_CACHE_DIR=/tmp/" + nodeCache + cache}}, "--dir", s.path("server"))
			return s.run(job, "compile", "scale.cu", "--arch", "sm_90").succeeded().kernels()
		}
		first := run("first")
		assert.ElementsMatch(t, []string{"compiled", "local", "remote", "local"}, origins(first))
		assert.Len(t, s.compiles(), 1)
		for _, k := range slices.Concat(first, run("second")) {
			assert.Equal(t, s.plainNVCC("sm_90"), k.SHA256)
		}
		assert.Empty(t, s.compiles())
	})
}

// nvrtcUser knows nothing of kernelc. It prints the size of a cubin.
const nvrtcUser = `#include <stdio.h>
int nvrtcCreateProgram(), nvrtcCompileProgram(), nvrtcGetCUBINSize();
int main(void) {
	void *program;
	size_t size;
	const char *option = "-arch=sm_90";
	return nvrtcCreateProgram(&program, "__global__ void own(int *x) { ++*x; }", "own.cu", 0, NULL, NULL) ||
		nvrtcCompileProgram(program, 1, &option) || nvrtcGetCUBINSize(program, &size) || printf("%zu\n", size) < 0;
}`

// unchangedProgram returns the command line that runs nvrtcUser under kernelc run, logging each compile.
func (s *site) unchangedProgram() []string {
	library := testenv.NVRTC(s.t)
	s.write("user.c", nvrtcUser)
	program := makeOnce(s.t, s.dir, "user", "gcc", "-std=c11", "user.c", library, "-Wl,-rpath,"+filepath.Dir(library), "-o", "OUT")
	return []string{"env", "KERNELC_LOG=info", "HOME=" + s.dir, binary(s.t, "kernelc"), "run", program}
}

func requireOneCompile(t *testing.T, result mpitest.Result, ranks int) {
	t.Helper()
	require.Zero(t, result.ExitCode, result)
	assert.Equal(t, 1, strings.Count(result.Stderr, "compiled name=own.cu"), result)
	sizes := strings.Fields(result.Stdout)
	require.Len(t, sizes, ranks)
	assert.Len(t, slices.Compact(sizes), 1)
}

func TestAnUnchangedProgramCompilesOnceForItsJob(t *testing.T) {
	each := oneFamily
	if testenv.Long() {
		each = mpitest.Each
	}
	onEach(t, each, func(t *testing.T, s *site) {
		job := s.withOwnServer(mpitest.Job{Ranks: 4, Nodes: 2, Dir: s.dir, Env: append(s.env, "KERNELC_CACHE_DIR=/tmp/"+nodeCache, "TMPDIR=/tmp")})
		requireOneCompile(t, s.launcher.Run(t, job, s.unchangedProgram()...), job.Ranks)
	})
}

func TestPlainCompileUsesTheJobsServer(t *testing.T) {
	t.Parallel()
	l, job := quickest(t), mpitest.Job{Ranks: 3, Nodes: 3}
	var s *site
	if !mpitest.InRank() {
		s = newSite(t, l)
		job = s.withOwnServer(job)
		s.setenv("KERNELC_CACHE_DIR=/tmp/" + nodeCache)
		job.Env = s.env
	}
	l.Spawn(t, job, func(t *testing.T) {
		cfg, err := config.Load()
		require.NoError(t, err)
		c, err := compiler.New(cfg)
		require.NoError(t, err)
		defer c.Close()
		_, err = c.Compile(t.Context(), compiler.Request{Source: scale, Arch: "sm_90"})
		require.NoError(t, err)
	})
	assert.Len(t, s.compiles(), 1)
}

func TestAJobUsesItsOwnServerAndTheSites(t *testing.T) {
	s, _ := siteWithServer(t)
	s.run(s.withOwnServer(mpitest.Job{Ranks: 2, Nodes: 2}), "compile", "scale.cu", "--arch", "sm_90").succeeded()
	later := s.run(mpitest.Job{Ranks: 1}, "compile", "scale.cu", "--arch", "sm_90").succeeded().kernels()
	assert.Equal(t, "remote", later[0].Origin)
	assert.Len(t, s.compiles(), 1)
}

func TestRanksThatCannotReachTheJobsServerWarnOnce(t *testing.T) {
	// Each rank has a network of its own, with nothing on it.
	for name, script := range map[string]string{
		"by themselves":     `exec unshare --net "$@"`,
		"under kernelc run": `exec unshare --net "$1" run sh -c '"$@" >/dev/null && "$@" -DN=3' sh "$@"`,
	} {
		t.Run(name, func(t *testing.T) {
			s := anySite(t)
			s.setenv("OWN_PREFIX=" + testenv.WriteScript(t, s.path("cut.sh"), script))
			o := s.run(s.withOwnServer(mpitest.Job{Ranks: 2, Nodes: 2}), "warm", s.manifest(2, "nvcc"))
			require.Zero(t, o.ExitCode, o.Result)
			require.Len(t, o.complaints(), 2, o.Stderr)
			assert.Equal(t, 2, strings.Count(o.Stderr, "check that kernelcd --job still runs"), o.Stderr)
			assert.Equal(t, []string{"node0", "node1"}, slices.Compact(s.compiles()))
		})
	}
}

func TestSrunsTasksFindTheJobsServer(t *testing.T) {
	if !testenv.Long() {
		t.Skip("starts a Slurm cluster; run make campaign")
	}
	cluster := startSlurm(t)
	for _, export := range []string{"ALL", "NONE"} {
		t.Run(export, func(t *testing.T) {
			s := newSite(t, mpitest.Launcher{})
			task := fmt.Sprintf(`export PATH=/usr/bin:/bin KERNELC_NVCC=%s KERNELC_CACHE_DIR=%s$SLURM_PROCID; exec "$@"`, s.path("nvcc/nvcc"), s.path("cache"))
			srun := func(argv ...string) mpitest.Result {
				job := []string{binary(t, "kernelcd"), "--job", "--", "srun", "--ntasks=4", "--chdir=" + s.dir, "/bin/sh", "-c", task, "sh"}
				return cluster.run(t, append(s.env, "SLURM_EXPORT_ENV="+export), append(job, argv...)...)
			}
			result := srun(binary(t, "kernelc"), "warm", "scale.cu", "--arch", "sm_90")
			require.Zero(t, result.ExitCode, result)
			assert.NotContains(t, result.Stderr, "warning")
			assert.Len(t, s.compiles(), 1)
			requireOneCompile(t, srun(s.unchangedProgram()...), 4)
		})
	}
}
