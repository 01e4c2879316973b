package main

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/testkit/fakecuda"
	"github.com/kernelc/kernelc/internal/testkit/mpitest"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

func TestMain(m *testing.M) { testenv.ExampleMain(m, main) }

// standIn returns the environment for a GPU that runs the kernels of a size, changed by edits.
func standIn(t *testing.T, size int, edits ...string) []string {
	k, err := newKernels(size)
	require.NoError(t, err)
	var source strings.Builder
	var entries []string
	for i, request := range []func(string) compiler.Request{k.start.Request, k.apply.Request, k.coefficients.Request, k.update.Request} {
		text := request("sm_90").Source
		fmt.Fprintf(&source, "namespace unit%d {\n%s\n}\n", i, strings.NewReplacer(edits...).Replace(text))
		for _, m := range regexp.MustCompile(`\(kc::threads\) (\w+)`).FindAllStringSubmatch(text, -1) {
			entries = append(entries, fmt.Sprintf("unit%d::%s", i, m[1]))
		}
	}
	fake := fakecuda.New(t, fakecuda.Config{})
	fake.Emulate(t, source.String(), entries...)
	return append(fake.Env(), testenv.ExampleEnv(t)...)
}

func TestOneRankAndSeveralReachTheSameSolution(t *testing.T) {
	env := standIn(t, 13)
	out, err := testenv.RunExample(t, env, "-size=13", "-solves=2")
	require.NoError(t, err, out)
	progress := regexp.MustCompile(`^correct: size 13, ranks 1, (iterations \d+, residual \d\.\d)`).FindStringSubmatch(out)
	require.NotNil(t, progress, out)

	r := mpitest.Default(t).Run(t, mpitest.Job{Ranks: 3, Env: env}, os.Args[0], "-size=13")
	require.Zero(t, r.ExitCode, r)
	assert.Contains(t, r.Stdout, "correct: size 13, ranks 3, "+progress[1])

	out, err = testenv.RunExample(t, env, "-size=13", "-iterations=5")
	require.NoError(t, err, out)
	assert.Contains(t, out, "correct so far: size 13, ranks 1, iterations 10,")
}

func TestAnExactSolutionSurvivesFurtherIterations(t *testing.T) {
	out, err := testenv.RunExample(t, standIn(t, 1), "-size=1")
	require.NoError(t, err, out)
	assert.Contains(t, out, "correct: size 1,")
}

func TestWrongNumbersAreNoticed(t *testing.T) {
	out, err := testenv.RunExample(t, standIn(t, 5, "6 * *at", "6.000001 * *at"), "-size=5")
	require.Error(t, err)
	assert.Contains(t, out, "the CPU finds a residual")
}
