package nvrtc_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

func TestAHeaderThatCannotBeReadIsNotTakenForAbsent(t *testing.T) {
	t.Parallel()
	job := text("#if __has_include(<tuning.h>)\n#include <tuning.h>\n#endif\n" + saxpy)
	job.Include = []string{t.TempDir()}
	require.NoError(t, os.Symlink("/proc/self/mem", job.Include[0]+"/tuning.h")) // reading its start fails, even for root
	assert.ErrorContains(t, compileError(t, open(t), job), "tuning.h: input/output error")
}

func TestAnIncludeLeadsOnlyToTheNameThatItGives(t *testing.T) {
	t.Parallel()
	job := text("#include <tuning>\n" + saxpy)
	job.Include = []string{t.TempDir(), t.TempDir()}
	testenv.WriteFile(t, job.Include[0]+"/tuning.stdh", "#error guessed\n")
	named := testenv.WriteFile(t, job.Include[1]+"/tuning", "\n")
	assert.Equal(t, []string{named}, compile(t, open(t), job).Read)
}

func TestNVRTCsOwnTextsAreNotLookedForOnDisk(t *testing.T) {
	t.Parallel()
	job := text(saxpy)
	job.Dir, job.File = t.TempDir(), "k.cu"
	testenv.WriteFile(t, job.Dir+"/k.cu", saxpy)
	tried := compile(t, open(t), job).Tried
	require.NotEmpty(t, tried)
	assert.NotContains(t, strings.Join(tried, " "), "/__nv_")
}
