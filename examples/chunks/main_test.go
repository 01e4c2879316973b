package main

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/gpuarray"
	"github.com/kernelc/kernelc/internal/testkit/fakecuda"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

func TestMain(m *testing.M) { testenv.ExampleMain(m, main) }

func TestEveryDeviceTakesChunksAndTheNumbersAreRight(t *testing.T) {
	kernel, err := gpuarray.NewElementwise(wave)
	require.NoError(t, err)
	source := kernel.Request("sm_90").Source
	fake := fakecuda.New(t, fakecuda.Config{Archs: []string{"sm_80", "sm_90", "sm_90"}})
	fake.Emulate(t, source, regexp.MustCompile(`kc_wave_\w+`).FindAllString(source, -1)...)

	out, err := testenv.RunExample(t, append(fake.Env(), testenv.ExampleEnv(t)...), "-n=100001", "-chunk=5000")
	require.NoError(t, err, "%s", out)
	assert.Regexp(t, `^(device \d .* took [1-9]\d* chunks\n){3}correct: 100001 elements; compiles: 2\n`, out)
}
