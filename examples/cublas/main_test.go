package main

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/gpuarray"
	"github.com/kernelc/kernelc/internal/testkit/fakecuda"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
	"github.com/kernelc/kernelc/launch"
)

func TestMain(m *testing.M) { testenv.ExampleMain(m, main) }

func TestTheProductIsRight(t *testing.T) {
	run := func(t *testing.T, env ...string) {
		out, err := testenv.RunExample(t, append(env, testenv.ExampleEnv(t)...))
		require.NoError(t, err, "%s", out)
		assert.Contains(t, out, "correct")
	}
	t.Run("stand-in", func(t *testing.T) {
		fake := fakecuda.New(t, fakecuda.Config{})
		requests, err := gpuarray.Requests[float32]("sm_90", gpuarray.OpArange)
		require.NoError(t, err)
		fake.Emulate(t, requests[0].Source, regexp.MustCompile(`kc_arange_\w+`).FindString(requests[0].Source))
		out, err := exec.CommandContext(t.Context(), "gcc", "-shared", "-fPIC", "-o", filepath.Join(filepath.Dir(fake.Path), "libcublas.so.13"),
			"testdata/cublas.c", "-L"+filepath.Dir(fake.Path), "-l:libcuda.so.1").CombinedOutput()
		require.NoError(t, err, "%s", out)
		run(t, fake.Env()...)
	})
	t.Run("gpu", func(t *testing.T) {
		driver, err := launch.Open()
		if err != nil {
			testenv.NoGPU(t, err)
		}
		require.NoError(t, driver.Close())
		run(t)
	})
}
