package compiler_test

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

func TestARequestGoesThroughTheTiersInOrder(t *testing.T) {
	eachBackend(t, func(t *testing.T, backend compiler.Backend) {
		cfg := newConfig(t)
		cfg.SharedDir = t.TempDir()
		req := storeRequest(backend, 7)
		c := open(t, cfg)

		first := compile(t, c, req)
		assert.Equal(t, compiler.Compiled, first.Origin)
		assert.Regexp(t, `^\d+\.\d+\.\d+$`, first.Version)
		require.Len(t, first.Kernels, 1)
		assert.Equal(t, []int{8}, first.Kernels[0].ParamSizes)

		otherNode := cfg
		otherNode.CacheDir = t.TempDir()
		for _, step := range []struct {
			c    *compiler.Compiler
			want compiler.Origin
		}{
			{c, compiler.Memory}, {c, compiler.Memory}, {open(t, cfg), compiler.Local},
			{open(t, otherNode), compiler.Shared}, {open(t, otherNode), compiler.Local},
		} {
			want := *first
			want.Origin = step.want
			assert.Equal(t, &want, compile(t, step.c, req))
		}
		assert.Equal(t, compiler.Stats{
			Hits: map[compiler.Origin]int64{compiler.Memory: 2}, Misses: map[compiler.Reason]int64{compiler.ReasonNew: 1},
			Compiled: 1, NotStored: map[compiler.Reason]int64{}, PassedOn: map[compiler.Reason]int64{},
		}, c.Stats())
	})
}

func TestEveryVersionOfAHeaderKeepsItsEntry(t *testing.T) {
	eachBackend(t, func(t *testing.T, backend compiler.Backend) {
		cfg, dir := newConfig(t), t.TempDir()
		testenv.WriteFile(t, filepath.Join(dir, "k.cu"), "#include <a.h>\n"+storeKernel)
		testenv.WriteFile(t, filepath.Join(dir, "inc/a.h"), `#include "sub/b.h"`)
		req := compiler.Request{File: "k.cu", Dir: dir, Include: []string{"inc"}, Defines: lean(), Arch: arch, Backend: backend, Emit: compiler.PTX}
		for _, want := range []compiler.Origin{compiler.Compiled, compiler.Local} {
			for _, value := range []string{"4001", "4002", "4003"} {
				testenv.WriteFile(t, filepath.Join(dir, "inc/sub/b.h"), "#define V "+value)
				a := compile(t, open(t, cfg), req)
				assert.Equal(t, want, a.Origin)
				assert.Contains(t, string(a.Image), value)
			}
		}
		usage, err := open(t, cfg).Usage(t.Context())
		require.NoError(t, err)
		assert.EqualValues(t, 3, usage.Tiers[0].Entries, "one file for each entry")
	})
}

func TestGoroutinesShareOneCompile(t *testing.T) {
	eachBackend(t, func(t *testing.T, backend compiler.Backend) {
		c := open(t, newConfig(t))
		var wg sync.WaitGroup
		for range 32 {
			wg.Go(func() {
				_, err := c.Compile(t.Context(), storeRequest(backend, 1))
				assert.NoError(t, err)
			})
		}
		wg.Wait()
		assert.EqualValues(t, 1, c.Stats().Compiled)
	})
}

func TestABatchReportsEachResultAndGoesOnAfterAFailure(t *testing.T) {
	c := open(t, newConfig(t))
	batch := compiler.Batch{Requests: []compiler.Request{
		storeRequest(compiler.NVRTC, 1),
		{Source: "\n\nnonsense here", Name: "bad.cu", Arch: arch, Backend: compiler.NVRTC},
		{Source: storeKernel},
		storeRequest(compiler.NVRTC, 2),
	}}
	reported := make([]compiler.Result, len(batch.Requests))
	batch.Progress = func(i int, r compiler.Result) { reported[i] = r }
	results := c.CompileAll(t.Context(), batch)

	assert.Equal(t, results, reported)
	assert.NotEqual(t, results[0].Artifact.Image, results[3].Artifact.Image)
	var refused *compiler.CompileError
	require.ErrorAs(t, results[1].Err, &refused)
	assert.Equal(t, "bad.cu", refused.Diagnostics[0].File)
	assert.Equal(t, 3, refused.Diagnostics[0].Line)
	assert.ErrorIs(t, results[2].Err, compiler.ErrInvalid)
}

func TestAHitReplaysWarningsWithThePathsOfTheCaller(t *testing.T) {
	eachBackend(t, func(t *testing.T, backend compiler.Backend) {
		cfg := newConfig(t)
		for _, want := range []compiler.Origin{compiler.Compiled, compiler.Local} {
			file := testenv.WriteFile(t, filepath.Join(t.TempDir(), "w.cu"), "__attribute__((global)) void k() { int unused; }\n")
			a := compile(t, open(t, cfg), compiler.Request{File: file, Defines: lean(), Arch: arch, Backend: backend})
			assert.Equal(t, want, a.Origin)
			assert.Contains(t, a.Log, file+"(1): warning")
		}
	})
}

func TestAHitBehindAWrapperStartsOnlyADryRun(t *testing.T) {
	t.Parallel()
	cfg := newConfig(t)
	var calls func() []string
	cfg.NVCC, calls = loggedNVCC(t)
	req := storeRequest(compiler.NVCC, 1)
	compile(t, open(t, cfg), req)
	before := len(calls())

	c := open(t, cfg)
	assert.Equal(t, compiler.Local, compile(t, c, req).Origin)
	assert.Equal(t, compiler.Memory, compile(t, c, req).Origin)
	require.Len(t, calls()[before:], 1)
	assert.Contains(t, calls()[before], "dryrun")
}

func TestWrongRequestsNameTheirFault(t *testing.T) {
	t.Parallel()
	c := open(t, newConfig(t))
	loop := testenv.WriteFile(t, filepath.Join(t.TempDir(), "loop"), "-optf loop")
	huge := "/dev/zero" // which has no size to refuse it by
	if !testenv.Long() {
		huge = testenv.WriteFile(t, filepath.Join(t.TempDir(), "huge.cu"), "")
		require.NoError(t, os.Truncate(huge, compiler.MaxSourceSize+1))
	}
	for want, req := range map[string]compiler.Request{
		"neither a source nor a file": {Arch: arch},
		"both a source and the file":  {Source: "x", File: "k.cu", Arch: arch},
		"no such file":                {File: "/no/such.cu", Arch: arch},
		"is a directory":              {File: t.TempDir(), Arch: arch},
		"limit of 256 MiB":            {File: huge, Arch: arch},
		"no architecture":             {Source: "x"},
		"not a GPU architecture":      {Source: "x", Arch: "hopper"},
		"only a fatbin has several":   {Source: "x", Arch: "80,90"},
		"an option asks for sm_80":    {Source: "x", Arch: arch, Options: []string{"-arch=sm_80"}},
		`no back end "clang"`:         {Source: "x", Arch: arch, Backend: "clang"},
		`no format "exe"`:             {Source: "x", Arch: arch, Emit: "exe"},
		"clean relative path":         {Source: "x", Arch: arch, Headers: map[string]string{"../x.h": ""}},
		"name itself":                 {Source: "x", Arch: arch, Dir: filepath.Dir(loop), Options: []string{"-optf", "loop"}},
	} {
		_, err := c.Compile(t.Context(), req)
		require.ErrorIs(t, err, compiler.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
	}
}

func TestAClosedCompilerAndAnEndedContextServeNothing(t *testing.T) {
	t.Parallel()
	c := open(t, newConfig(t))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := c.Compile(ctx, storeRequest(compiler.NVRTC, 1))
	require.ErrorIs(t, err, context.Canceled)

	require.NoError(t, c.Close())
	_, err = c.Compile(t.Context(), storeRequest(compiler.NVRTC, 1))
	require.ErrorIs(t, err, compiler.ErrClosed)
}
