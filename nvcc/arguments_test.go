package nvcc

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kernelc/kernelc/cuda"
)

func TestDefinesMayExceedACommandLine(t *testing.T) {
	t.Parallel()
	job := textJob(t, cuda.Preprocessed, "first M0 last M2999 table TABLE gone __linux__\n")
	job.Options = []string{"-U__linux__"}
	job.Defines = []string{"__CUDA_RUNTIME_H__", "TABLE=" + strings.Repeat(`"a, $b",`, 20_000) + "end"}
	for i := range 3000 {
		job.Defines = append(job.Defines, fmt.Sprintf("M%d=%[1]d", i))
	}
	image := string(compile(t, realToolchain(t), job).Image)
	assert.Contains(t, image, `first 0 last 2999 table "a, $b","a`)
	assert.Contains(t, image, `$b",end gone __linux__`)
}

func TestOptionsThatExceedACommandLineAreRefused(t *testing.T) {
	t.Parallel()
	job := textJob(t, cuda.Cubin, saxpy)
	job.Include = slices.Repeat([]string{strings.Repeat("/directory", 20)}, 700)
	assert.ErrorContains(t, failure[*cuda.CompileError](t, realToolchain(t), job), "nvcc has room for 126")
}
