package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/testkit/fakecuda"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

func TestMain(m *testing.M) { testenv.ExampleMain(m, main) }

func TestTheNumbersAreRightColdAndWarm(t *testing.T) {
	fake := fakecuda.New(t, fakecuda.Config{})
	fake.Emulate(t, source, "saxpy")
	env := append(fake.Env(), testenv.ExampleEnv(t)...)
	for _, compiles := range []string{"1", "0"} {
		out, err := testenv.RunExample(t, env)
		require.NoError(t, err, "%s", out)
		assert.Regexp(t, "^correct: .*sm_90.*; compiles: "+compiles+"\n", out)
	}
}
