package tune_test

import (
	"errors"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/testkit/fakecuda"
	"github.com/kernelc/kernelc/internal/testkit/mpitest"
	"github.com/kernelc/kernelc/mpi"
	"github.com/kernelc/kernelc/tune"
)

func TestRanksShareASearchAndItsFailures(t *testing.T) {
	dir := mpitest.SharedDir(t)
	job := mpitest.Job{Ranks: 3, RankEnv: func(rank int) []string { return []string{"CUDA_VISIBLE_DEVICES=" + strconv.Itoa(rank/2)} }}
	if !mpitest.InRank() {
		writeSources(t, dir)
		fake := fakecuda.NewIn(t, dir, fakecuda.Config{Archs: []string{"sm_90", "sm_90"}, ExactClock: true})
		fake.Emulate(t, emulated, "add")
		job.Env = fake.Env()
	}
	mpitest.Default(t).Test(t, job, func(t *testing.T, world *mpi.Comm) {
		p := startOn(t, dir, fakecuda.Inherited())
		tuner := p.tuner(0, 1, 2, 3, 4, 7)

		bench, _ := p.bench(9)
		if world.Rank() == 2 {
			bench.Outputs = nil
		}
		_, err := tune.Collective(t.Context(), tuner, world, bench)
		assert.ErrorContains(t, err, "needs an output")
		_, relayed := errors.AsType[*compiler.RankError](err)
		assert.Equal(t, world.Rank() != 2, relayed)

		bench, launches := p.bench(9)
		choice, err := tune.Collective(t.Context(), tuner, world, bench)
		require.NoError(t, err)
		assert.Equal(t, "add V=3", choice.Variant.String())
		assert.NotEmpty(t, choice.Artifact.Image)
		delete(launches, 3) // the final round may add it to rank 0's
		assert.Contains(t, [][]int{{2, 3}, {0}, {2, 3}}[world.Rank()], len(launches), "rank 1 shares the GPU of rank 0")

		stored, err := tuner.Best(t.Context(), bench.Problem)
		require.NoError(t, err)
		assert.Equal(t, choice.Artifact.Key, stored.Artifact.Key)
	})
}
