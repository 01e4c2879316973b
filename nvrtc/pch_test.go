package nvrtc_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
	"github.com/kernelc/kernelc/nvrtc"
)

func openLogging(t testing.TB, path string) (*nvrtc.Library, *bytes.Buffer) {
	t.Helper()
	toolchain, err := nvrtc.Find(path, nil)
	require.NoError(t, err)
	log := new(bytes.Buffer)
	lib, err := toolchain.Open(slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug})))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, lib.Close()) })
	return lib, log
}

// openCounting also returns how many compiles have used a precompiled header.
func openCounting(t testing.TB) (lib *nvrtc.Library, uses func() int) {
	lib, log := openLogging(t, testenv.NVRTC(t))
	return lib, func() int { return countUses(log) }
}

func countUses(log *bytes.Buffer) int {
	return strings.Count(log.String(), "used a precompiled header")
}

// writeHeavy writes a header that is large enough to be precompiled and quick to parse.
func writeHeavy(t *testing.T, dir string, value int) string {
	return testenv.WriteFile(t, filepath.Join(dir, "heavy.h"), fmt.Sprintf(`#pragma once
#if __has_include("extra.h")
#include "extra.h"
#else
#define EXTRA 0
#endif
static __device__ int unused() { return 0; }
__device__ inline int value() { return %d + EXTRA; }
`, value)+strings.Repeat("// padding padding padding padding\n", 32000))
}

const usesHeavy = "#include <heavy.h>\n__global__ void k(int* p) { *p = value(); }\n"

func TestABatchPrecompilesOnceAndGivesTheSameOutput(t *testing.T) {
	eachToolkitIfLong(t, func(t *testing.T, path string) {
		lib, log := openLogging(t, path)
		if before(lib, "12.8") {
			t.Skip("this NVRTC cannot precompile")
		}
		jobs := []cuda.Job{text(reduce), text(reduce), text(strings.Replace(reduce, "\n", "\n#define float double\n", 1))}
		jobs[0].Names, jobs[1].Names, jobs[2].Names = []string{"sum<32>"}, []string{"sum<64>"}, []string{"sum<128>"}
		jobs[2].Name = "other.cu"
		outputs := make([]*cuda.Output, len(jobs))
		var batch sync.WaitGroup
		for i, job := range jobs {
			batch.Go(func() {
				var err error
				outputs[i], err = lib.Compile(t.Context(), job, nvrtc.Variants)
				assert.NoError(t, err)
			})
		}
		batch.Wait()
		assert.Equal(t, 1, strings.Count(log.String(), "precompiled headers"))
		assert.Equal(t, 3, strings.Count(log.String(), "used a precompiled header"))
		plain := compile(t, openPath(t, path), jobs[2])
		if before(lib, "12.9") { // it takes no seed, so internal names differ between any two compiles
			for _, output := range []*cuda.Output{plain, outputs[2]} {
				output.Image = regexp.MustCompile(`_other_cu_[0-9a-f]{8}`).ReplaceAll(output.Image, nil)
			}
		}
		assert.Equal(t, plain, outputs[2])
	})
}

func TestOnlyRepeatedHeavyHeadersArePrecompiled(t *testing.T) {
	lib, log := openLogging(t, testenv.NVRTC(t))
	for range 3 {
		_, err := lib.Compile(t.Context(), text("#include <cuda_fp16.h>\n"+saxpy), nvrtc.Variants)
		require.NoError(t, err)
	}
	job := text(usesHeavy)
	job.Include = []string{filepath.Dir(writeHeavy(t, t.TempDir(), 1))}
	compile(t, lib, job)
	assert.Empty(t, log.String())
	compile(t, lib, job)
	assert.Contains(t, log.String(), "used a precompiled header")
}

func TestNothingIsPrecompiledForFullDebugInformation(t *testing.T) {
	lib, uses := openCounting(t)
	job := text(usesHeavy, "-G")
	job.Include = []string{filepath.Dir(writeHeavy(t, t.TempDir(), 1))}
	compile(t, lib, job)
	compile(t, lib, job)
	assert.Zero(t, uses())
}

func TestOnlyOneGuessAtATimeGoesUnpaid(t *testing.T) {
	lib, uses := openCounting(t)
	dir := t.TempDir()
	writeHeavy(t, filepath.Join(dir, "cute"), 1)
	for i, step := range []struct {
		prefix      string
		outlook     nvrtc.Outlook
		precompiled bool
	}{
		{"A", nvrtc.Alone, false},
		{"B", nvrtc.Unknown, true},
		{"C", nvrtc.Unknown, false},
		{"D", nvrtc.Variants, true},
		{"E", nvrtc.Unknown, false},
		{"B", nvrtc.Alone, true},
		{"F", nvrtc.Unknown, true},
	} {
		job := text("#define " + step.prefix + "\n" + strings.Replace(usesHeavy, "<", "<cute/", 1))
		job.Include = []string{dir}
		before := uses()
		_, err := lib.Compile(t.Context(), job, step.outlook)
		require.NoError(t, err)
		assert.Equal(t, step.precompiled, uses() > before, "step %d", i)
	}
}

func TestAPrecompiledHeaderIsNeverStale(t *testing.T) {
	lib, uses := openCounting(t)
	early, late := t.TempDir(), t.TempDir()
	header := writeHeavy(t, late, 7001)
	job := as(cuda.PTX, text("#include \"memory.h\"\n"+usesHeavy+"#include \"memory.h\"\n__global__ void m(int* p) { *p = memory; }"))
	job.Include, job.Headers = []string{early, late}, map[string][]byte{"memory.h": []byte("#pragma once\nconstexpr int memory = 8001;")}
	expect := func(value string) {
		t.Helper()
		before := uses()
		first, second := compile(t, lib, job), compile(t, lib, job)
		assert.Contains(t, string(first.Image), value+";")
		assert.Equal(t, first, second)
		assert.Equal(t, before+1, uses())
	}
	expect("7001")

	info, err := os.Stat(header)
	require.NoError(t, err)
	writeHeavy(t, late, 7002)
	require.NoError(t, os.Chtimes(header, info.ModTime(), info.ModTime()))
	expect("7002")

	testenv.WriteFile(t, filepath.Join(late, "extra.h"), "#define EXTRA 1")
	expect("7003")

	writeHeavy(t, early, 7003)
	expect("7004")

	job.Headers["memory.h"] = []byte("#pragma once\nconstexpr int memory = 8002;")
	expect("8002")

	job.Defines = []string{"NDEBUG"}
	job.Options = []string{"-lineinfo"}
	expect("8002")
}

func TestAPrecompiledHeaderNeverFreezesTheNameOfItsFirstSource(t *testing.T) {
	lib, dir := open(t), t.TempDir()
	writeHeavy(t, dir, 7000)
	testenv.WriteFile(t, filepath.Join(dir, "extra.h"), "#define EXTRA sizeof(__BASE_FILE__)")
	job := as(cuda.PTX, text(usesHeavy))
	job.Include = []string{dir}
	for _, job.Name = range []string{"a.cu", "bb.cu", "ccc.cu"} {
		assert.Contains(t, string(compile(t, lib, job).Image), fmt.Sprint(7001+len(job.Name), ";"))
	}
}

func TestPrecompilingLosesNoDiagnostic(t *testing.T) {
	lib, dir := open(t), t.TempDir()
	writeHeavy(t, dir, 1)
	job := text(usesHeavy)
	job.Include = []string{dir}
	compile(t, lib, job)
	compile(t, lib, job)
	broken := job
	broken.Source = []byte(usesHeavy + "oops")
	assert.Equal(t, compileError(t, open(t), broken), compileError(t, lib, broken))

	for _, extra := range []string{"#warning careful", "__device__ inline void f() { int idle; }", "__device__ inline void f() { int set; set = 1; }"} {
		testenv.WriteFile(t, filepath.Join(dir, "extra.h"), "#define EXTRA 1\n"+extra)
		lib := open(t)
		first := compile(t, lib, job)
		assert.Contains(t, first.Log, "extra.h(2): warning")
		assert.Equal(t, first, compile(t, lib, job), extra)
	}
}

func BenchmarkPrecompiledVariant(b *testing.B) {
	lib, job := open(b), text(reduce)
	job.Names = []string{"sum<128>"}
	_, err := lib.Compile(b.Context(), job, nvrtc.Variants)
	require.NoError(b, err)
	for b.Loop() {
		compile(b, lib, job)
	}
}
