package compiler_test

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/core/toolchain"
	"github.com/kernelc/kernelc/internal/testkit/fakecompiler"
	"github.com/kernelc/kernelc/internal/testkit/simulate"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

// A stopwatch is a runner whose compiles take as long as their names say, and that notes their order.
type stopwatch struct {
	fakecompiler.Compiler
	takes map[string]time.Duration

	mu    sync.Mutex
	order []string
}

func (s *stopwatch) Run(ctx context.Context, tc *toolchain.Toolchain, task toolchain.Task) (*toolchain.Output, error) {
	s.mu.Lock()
	s.order = append(s.order, task.Job.Name)
	s.mu.Unlock()
	time.Sleep(s.takes[task.Job.Name])
	return s.Compiler.Run(ctx, tc, task)
}

// open returns a Compiler on a node with one slot.
func (s *stopwatch) open(t *testing.T, dir string) *compiler.Compiler {
	c, err := compiler.WireUp(compiler.Config{CacheDir: dir, Jobs: 2}, s.Drivers, s)
	require.NoError(t, err)
	c.UseSlots(cache.SlotsConfig{Count: 1, Path: t.TempDir()})
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

func TestABatchStartsWithWhatTookLongestBeforeAnEdit(t *testing.T) {
	for name, serve := range map[string]func(*compiler.Compiler, compiler.Batch) []compiler.Result{
		"alone": func(c *compiler.Compiler, batch compiler.Batch) []compiler.Result {
			return c.CompileAll(t.Context(), batch)
		},
		"in a job": func(c *compiler.Compiler, batch compiler.Batch) []compiler.Result {
			report, err := compiler.Collective(t.Context(), c, simulate.NewWorld([]int{1})[0], batch)
			require.NoError(t, err)
			return report.Results
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir, names := t.TempDir(), []string{"a.cu", "b.cu", "c.cu", "d.cu", "e.cu", "f.cu", "g.cu", "h.cu"}
			var orders [2][]string
			for edit := range orders {
				s := &stopwatch{takes: map[string]time.Duration{"h.cu": 900 * time.Millisecond, "c.cu": 400 * time.Millisecond}}
				var batch compiler.Batch
				for _, name := range names {
					batch.Requests = append(batch.Requests, compiler.Request{Name: name, Source: fmt.Sprint("// edit ", edit), Arch: arch})
				}
				for i, r := range serve(s.open(t, dir), batch) {
					require.NoError(t, r.Err)
					assert.Equal(t, names[i], r.Artifact.Name)
					assert.Greater(t, r.Took, s.takes[names[i]])
				}
				orders[edit] = s.order
			}
			assert.Equal(t, names, orders[0])
			assert.Equal(t, []string{"h.cu", "c.cu"}, orders[1][:2])
		})
	}
}

func TestABatchWithNoHistoryStartsWithWhatLooksHeavy(t *testing.T) {
	t.Parallel()
	dir, s := t.TempDir(), new(stopwatch)
	var batch compiler.Batch
	for i, text := range []string{"// small", strings.Repeat("// long\n", 5000), "#if 0\n#include <cub/cub.cuh>\n#endif"} {
		batch.Requests = append(batch.Requests, compiler.Request{File: testenv.WriteFile(t, filepath.Join(dir, fmt.Sprint(i, ".cu")), text), Arch: arch})
	}
	s.open(t, t.TempDir()).CompileAll(t.Context(), batch)
	assert.Equal(t, []string{"2.cu", "1.cu", "0.cu"}, s.order)
}

func TestABatchThatMissesHalfwayReadsAndCountsEachRequestOnce(t *testing.T) {
	t.Parallel()
	var recorded atomic.Int32
	s := new(stopwatch)
	c, err := compiler.WireUp(compiler.Config{CacheDir: t.TempDir(), Jobs: 1, Record: func(compiler.Request) error {
		recorded.Add(1)
		return nil
	}}, s.Drivers, s)
	require.NoError(t, err)
	defer c.Close()

	var batch compiler.Batch
	for _, name := range []string{"hit.cu", "miss.cu", "late_hit.cu", "late_miss.cu"} {
		req := compiler.Request{File: testenv.WriteFile(t, filepath.Join(t.TempDir(), name), "// "+name), Arch: arch}
		if strings.Contains(name, "hit") {
			compile(t, c, req)
		}
		batch.Requests = append(batch.Requests, req)
	}
	var reported []int
	batch.Progress = func(i int, r compiler.Result) {
		reported = append(reported, i)
		if assert.NoError(t, r.Err) {
			assert.Equal(t, i%2 == 1, r.Artifact.Origin == compiler.Compiled, r.Artifact.Name)
		}
	}
	c.CompileAll(t.Context(), batch)

	assert.ElementsMatch(t, []int{0, 1, 2, 3}, reported)
	assert.EqualValues(t, 2+4, recorded.Load())
	assert.Equal(t, map[compiler.Reason]int64{"new": 2 + 2}, c.Stats().Misses)
	assert.Equal(t, map[compiler.Origin]int64{compiler.Memory: 2}, c.Stats().Hits)
}
