package isolated

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/testkit/fakecuda"
	"github.com/kernelc/kernelc/internal/tuning/measure"
)

func TestAToleranceLeavesIntegersExactBesideRealNumbers(t *testing.T) {
	device := fakecuda.New(t, fakecuda.Config{}).Open(t).Devices()[0]
	tolerance := &measure.Tolerance{Relative: 0.01}
	tolerances := func(types ...string) (got []*measure.Tolerance) {
		recipe := Recipe{Tolerance: tolerance}
		for _, name := range types {
			typ, err := measure.ParseType(name)
			require.NoError(t, err)
			recipe.Arguments = append(recipe.Arguments, Argument{Type: typ, IsBuffer: true, Count: 1, Below: 1, Checked: true})
		}
		setup, err := recipe.setUp(t.Context(), device)
		require.NoError(t, err)
		for _, out := range setup.Outputs {
			got = append(got, out.Tolerance)
		}
		return got
	}
	assert.Equal(t, []*measure.Tolerance{nil, tolerance}, tolerances("int", "float"))
	assert.Equal(t, []*measure.Tolerance{tolerance}, tolerances("uint8"))
}
