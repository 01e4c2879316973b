package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/testkit/fakecuda"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

func TestMain(m *testing.M) { testenv.ExampleMain(m, main) }

// The stand-in runs one build for every variant, so the narrower blocks give wrong numbers.
func TestARightVariantWinsAndIsRemembered(t *testing.T) {
	fake := fakecuda.New(t, fakecuda.Config{})
	fake.Emulate(t, "#define TILE 64\n#define ROWS 8\n#define PAD 1\n"+source, "transpose")
	env := append(fake.Env(), testenv.ExampleEnv(t)...)
	for _, rest := range []string{"true; compiles: 12", "false; compiles: 0"} {
		out, err := testenv.RunExample(t, env, "-n=40")
		require.NoError(t, err, "%s", out)
		assert.Regexp(t, "^correct: transpose PAD=. ROWS=8 TILE=64 takes .*; searched: "+rest+"\n", out)
	}
}
