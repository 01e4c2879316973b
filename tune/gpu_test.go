package tune_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
	"github.com/kernelc/kernelc/launch"
	"github.com/kernelc/kernelc/tune"
)

// The last search ends this process's use of the GPU, so no other test here may need one.
func TestPlantedVariantsAreRejectedOnARealGPU(t *testing.T) {
	driver, err := launch.Open()
	if err != nil {
		testenv.NoGPU(t, err)
	}
	p := &program{t: t, dir: t.TempDir(), device: driver.Devices()[0]}
	p.compiler, p.x, p.y = p.newCompiler(), p.buffer(1), p.buffer(2)
	fates := map[string]string{}
	search := func(modes ...string) (*tune.Choice, error) {
		tuner, err := tune.New(p.compiler, p.device, tune.Space{
			Request: compiler.Request{File: testenv.Testdata("planted.cu"), Backend: compiler.NVRTC},
			Kernels: []string{"add"}, Defines: map[string][]string{"MODE": modes},
		})
		require.NoError(t, err)
		return tuner.Search(t.Context(), tune.Bench{
			Shape: func(tune.Variant) launch.Config {
				return launch.Config{Grid: launch.Dim{X: 1}, Block: launch.Dim{X: 64}}
			},
			Launch: func(c tune.Candidate) error { return c.Kernel.Launch(c.Config, p.x, p.y, int32(64)) },
			Inputs: []launch.Buffer{p.x}, Outputs: []tune.Output{{Buffer: p.y, Type: "float32"}},
			Reference: &tune.Variant{Defines: map[string]string{"MODE": "right"}},
			Progress:  func(trial tune.Trial) { fates[trial.Variant.Defines["MODE"]], _, _ = strings.Cut(trial.Rejected, ":") },
		})
	}
	modes := []string{"wrong", "idle", "uncompilable", "right"}
	choice, err := search(modes...)
	require.NoError(t, err)
	assert.Equal(t, "add MODE=right", choice.Variant.String())
	_, err = search(slices.Concat(modes, []string{"faulting"})...)
	assert.ErrorIs(t, err, tune.ErrDeviceLost)
	assert.Equal(t, map[string]string{"wrong": "wrong", "idle": "wrong", "uncompilable": "not compiled", "right": "", "faulting": "faulted"}, fates)
}
