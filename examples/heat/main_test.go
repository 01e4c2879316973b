package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/testkit/fakecuda"
	"github.com/kernelc/kernelc/internal/testkit/mpitest"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

func TestMain(m *testing.M) { testenv.ExampleMain(m, main) }

// heat returns a function that runs jobs which share a cache.
func heat(t *testing.T, env ...string) func(job mpitest.Job, args ...string) mpitest.Result {
	env = append(env, testenv.ExampleEnv(t)...)
	return func(job mpitest.Job, args ...string) mpitest.Result {
		job.Env = append(job.Env, env...)
		return mpitest.Default(t).Run(t, job, append([]string{os.Args[0], "-size=37", "-steps=15"}, args...)...)
	}
}

// standIn returns the environment for GPUs that run the kernels, changed by edits.
func standIn(t *testing.T, archs []string, edits ...string) []string {
	var source []byte
	for _, name := range []string{"strip.cuh", "ignite.cu", "diffuse.cu"} {
		text, err := fs.ReadFile(embedded, "kernels/"+name)
		require.NoError(t, err)
		source = append(source, text...)
	}
	fake := fakecuda.New(t, fakecuda.Config{Archs: archs})
	fake.Emulate(t, strings.NewReplacer(append(edits, `#include "strip.cuh"`, "")...).Replace(string(source)), igniteName, diffuseName)
	return fake.Env()
}

// digests counts the ranks that reported each image.
func digests(out string) map[string]int {
	counts := make(map[string]int)
	for _, digest := range regexp.MustCompile(`\b[0-9a-f]{16}\b`).FindAllString(out, -1) {
		counts[digest]++
	}
	return counts
}

func TestWithoutAGPUEverythingButTheLaunchIsDone(t *testing.T) {
	run := heat(t, "CUDA_VISIBLE_DEVICES=")
	for _, backend := range []string{"nvcc", "nvrtc"} {
		for _, compiles := range []string{"2", "0"} {
			r := run(mpitest.Job{Ranks: 4}, "-backend="+backend)
			require.Zero(t, r.ExitCode, r)
			assert.Contains(t, r.Stdout, "compiles: "+compiles+" for 2 kernels on 4 ranks")
			assert.Contains(t, r.Stdout, "everything but the launch")
			assert.Equal(t, 8, strings.Count(r.Stdout, backend), r)
			require.Len(t, digests(r.Stdout), 2, r)
			for _, ranks := range digests(r.Stdout) {
				assert.Equal(t, 4, ranks, r)
			}
		}
	}
}

func TestRanksOnMixedGPUsGetTheRightNumbers(t *testing.T) {
	run := heat(t, standIn(t, []string{"sm_80", "sm_90", "sm_90"})...)
	r := run(mpitest.Job{Ranks: 4}, "-backend=nvrtc")
	require.Zero(t, r.ExitCode, r)
	assert.Contains(t, r.Stdout, "compiles: 4 ")
	assert.Regexp(t, `(?m)^2 +diffuse.cu +sm_90 .*2: Stand-in sm_90\n3 +ignite.cu +sm_80 .*0: Stand-in sm_80$`, r.Stdout)
	assert.Contains(t, r.Stdout, "correct: 15 steps")

	r = run(mpitest.Job{Ranks: 4}, "-backend=nvrtc", "-exclusive")
	assert.Equal(t, 1, r.ExitCode, r)
	assert.Contains(t, r.Stderr, "no GPU is left for local rank 3")

	r = run(mpitest.Job{Ranks: 3, RankEnv: func(rank int) []string {
		return []string{"CUDA_VISIBLE_DEVICES=" + strconv.Itoa(2-rank)}
	}}, "-backend=nvrtc", "-exclusive")
	require.Zero(t, r.ExitCode, r)
	assert.Contains(t, r.Stdout, "correct: 15 steps")
}

func TestWrongNumbersAreNoticed(t *testing.T) {
	r := heat(t, standIn(t, nil, "around - 4 *", "around - 4.000001 *")...)(mpitest.Job{Ranks: 2}, "-backend=nvrtc")
	assert.Equal(t, 1, r.ExitCode, r)
	assert.Contains(t, r.Stderr, "differs from the CPU's")
}

func TestOneRanksFailureEndsTheJob(t *testing.T) {
	run := heat(t, standIn(t, nil)...)
	for text, setting := range map[string]string{
		"rank 1 on ":             "KERNELC_CONFIG=" + filepath.Join(t.TempDir(), "absent.yaml"),
		"only 1 of 2 ranks":      "CUDA_VISIBLE_DEVICES=",
		"rank 1 on .*: allocate": fakecuda.Fault{Func: "cuMemAlloc", Code: 2}.Env(),
	} {
		r := run(mpitest.Job{Ranks: 2, RankEnv: func(rank int) []string { return [][]string{nil, {setting}}[rank] }}, "-backend=nvrtc")
		assert.NotZero(t, r.ExitCode, r)
		assert.Regexp(t, text, r.Stderr)
	}
}
