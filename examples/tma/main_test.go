package main

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/testkit/fakecuda"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
	"github.com/kernelc/kernelc/launch"
)

func TestMain(m *testing.M) { testenv.ExampleMain(m, main) }

// hostLoad does what load.cuh does, with the stand-in driver's descriptor.
const hostLoad = `void load_box(void* box, unsigned bytes, const TensorMap* map, int x, int y) {
  const auto [address, columns, rows, row_bytes, box_columns, box_rows] = *(const unsigned long long(*)[6])map;
  if (bytes != 4 * box_columns * box_rows) __trap();
  for (long long i = 0; threadIdx.x + threadIdx.y == 0 && i < bytes / 4; i++) {
    const unsigned long long row = y + i / box_columns, column = x + i % box_columns;
    ((float*)box)[i] = row < rows && column < columns ? ((const float*)(address + row * row_bytes))[column] : 0;
  }
  __syncthreads();
}`

func TestTheStencilIsRight(t *testing.T) {
	run := func(t *testing.T, env ...string) {
		out, err := testenv.RunExample(t, append(env, testenv.ExampleEnv(t)...))
		require.NoError(t, err, "%s", out)
		assert.Contains(t, out, "correct")
	}
	t.Run("stand-in", func(t *testing.T) {
		source, err := kernels.ReadFile("kernels/laplace.cu")
		require.NoError(t, err)
		fake := fakecuda.New(t, fakecuda.Config{})
		fake.Emulate(t, strings.Replace(string(source), `#include "load.cuh"`, hostLoad, 1), "laplace")
		run(t, fake.Env()...)
	})
	t.Run("gpu", func(t *testing.T) {
		driver, err := launch.Open()
		if err != nil {
			testenv.NoGPU(t, err)
		}
		arch := driver.Devices()[0].Arch
		require.NoError(t, driver.Close())
		if sm, _ := strconv.Atoi(strings.TrimPrefix(arch, "sm_")); sm < 90 {
			t.Skipf("%s has no Tensor Memory Accelerator", arch)
		}
		run(t)
	})
}
