package compiler

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/core/entry"
	"github.com/kernelc/kernelc/internal/core/explain"
	"github.com/kernelc/kernelc/internal/core/store"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

// goldenRequest made the bundles in testdata, with NVRTC 13.0.88.
func goldenRequest(t testing.TB) Request {
	dir := t.TempDir()
	testenv.WriteFile(t, filepath.Join(dir, "inc/scale.h"), "#define SCALE 3\n")
	testenv.WriteFile(t, filepath.Join(dir, "golden.cu"),
		"#include <scale.h>\n#include \"bias.h\"\ntemplate <class T> __global__ void golden(T *x) { *x = *x * SCALE + BIAS + N; }\n")
	return Request{
		File: "golden.cu", Dir: dir, Include: []string{"inc"}, Defines: []string{"N=4"}, Options: []string{"--use_fast_math"},
		Names: []string{"golden<float>"}, Headers: map[string]string{"bias.h": "#define BIAS 1\n"}, Arch: "sm_90", Backend: NVRTC,
	}
}

func openGolden(t testing.TB) (*Compiler, *entry.Entry) { return openBundle(t, "testdata/v1.bundle") }

func openBundle(t testing.TB, path string) (*Compiler, *entry.Entry) {
	c, err := New(Config{CacheDir: t.TempDir(), CacheOnly: true, MemorySize: -1})
	require.NoError(t, err)
	bundle, err := os.Open(path)
	require.NoError(t, err)
	defer bundle.Close()
	_, err = c.Import(t.Context(), bundle)
	require.NoError(t, err)
	for r := range store.Records(t.Context(), c.pipeline.store.Node) {
		e, _, err := r.Read(t.Context())
		require.NoError(t, err)
		return c, e
	}
	require.FailNow(t, "the golden bundle is empty")
	return nil, nil
}

// This holds the request's digest, the slots, the recipes and the entry to their versions.
func TestTheGoldenEntriesStillServeTheirRequest(t *testing.T) {
	for _, version := range []string{"v1", "v2"} {
		t.Run(version, func(t *testing.T) { servesGoldenRequest(t, version) })
	}
}

func servesGoldenRequest(t *testing.T, version string) {
	c, e := openBundle(t, "testdata/"+version+".bundle")
	assert.Equal(t, version == "v1", e.Predicted)
	a, err := c.Compile(t.Context(), goldenRequest(t))
	require.NoError(t, err)
	assert.Equal(t, "13.0.88", a.Version)
	assert.Equal(t, map[string]string{"golden<float>": "_Z6goldenIfEvPT_"}, a.Symbols)
	assert.Equal(t, []int{8}, a.Kernels[0].ParamSizes)
	assert.Equal(t, e.Data, e.Encode())

	p, err := e.DecodeProvenance()
	require.NoError(t, err)
	assert.Equal(t, []string{"N=4"}, p.Job.Defines)
	assert.Equal(t, "inc/scale.h", p.Files[2].Path)
	assert.Equal(t, e.Provenance, p.Encode())
}

func TestAnEntryOfANewerVersionIsAMissAndIsLeftAlone(t *testing.T) {
	c, e := openGolden(t)
	newer := append([]byte{entry.Version + 1}, "whatever comes next"...)
	require.NoError(t, c.pipeline.store.NodeDir().Put(t.Context(), store.SlotKey(e.Request, 0), newer))
	_, err := c.Compile(t.Context(), goldenRequest(t))
	require.ErrorIs(t, err, ErrNotCached)
	assert.Equal(t, map[Reason]int64{ReasonNewerFormat: 1}, c.Stats().Misses)

	store.Publish(t.Context(), e, c.pipeline.store.Node...)
	_, err = c.Compile(t.Context(), goldenRequest(t))
	require.NoError(t, err)
	v, err := c.Verify(t.Context(), VerifyOptions{})
	require.NoError(t, err)
	assert.Equal(t, &Verification{Checked: 2, Skipped: 1}, v)
	kept, err := c.pipeline.store.NodeDir().Get(t.Context(), store.SlotKey(e.Request, 0))
	require.NoError(t, err)
	assert.Equal(t, newer, kept)
}

// variant returns e with some change.
func variant(t *testing.T, e *entry.Entry, change func(*entry.Entry)) *entry.Entry {
	t.Helper()
	v := *e
	change(&v)
	decoded, err := entry.Decode(v.Encode())
	require.NoError(t, err)
	return decoded
}

func TestVerifyFindsAWrongImageAndNeverRunsAStoredProgram(t *testing.T) {
	t.Parallel()
	c, err := New(Config{CacheDir: t.TempDir(), NVCC: testenv.NVCC(t), NVRTC: testenv.NVRTC(t), Env: []string{"PATH=" + os.Getenv("PATH")}})
	require.NoError(t, err)
	defer c.Close()
	c.UseSlots(cache.SlotsConfig{Count: 8, Path: t.TempDir()})
	gone, wrong := goldenRequest(t), Request{Source: "__global__ void wrong() {}", Arch: "sm_90", Backend: NVRTC}
	ran := filepath.Join(t.TempDir(), "ran")
	host := testenv.WriteScript(t, filepath.Join(t.TempDir(), "g++"), "touch "+ran+`; exec g++ "$@"`)
	lean := []string{"__CUDA_RUNTIME_H__", "K=__attribute__((global))"} // without the runtime's headers
	for _, r := range c.CompileAll(t.Context(), Batch{Requests: []Request{
		gone, wrong,
		{Source: "namespace { __attribute__((device)) int n; } K void right() { n++; }", Defines: lean, Arch: "sm_90"},
		{Source: "K void hosted() {}", Defines: lean, Arch: "sm_90", Options: []string{"-ccbin", host}},
		{File: testenv.WriteFile(t, t.TempDir()+"/fickle.cu", "namespace { K void k() {} }"), Defines: lean, Arch: "sm_90"},
	}}) {
		require.NoError(t, r.Err)
	}
	require.NoError(t, os.Remove(ran))
	require.NoError(t, os.RemoveAll(gone.Dir))
	plans, err := c.pipeline.Normalise(wrong.core(), "")
	require.NoError(t, err)
	slot := store.SlotKey(plans[0].ID, 0)
	data, err := c.pipeline.store.NodeDir().Get(t.Context(), slot)
	require.NoError(t, err)
	e, err := entry.Decode(data)
	require.NoError(t, err)
	require.NoError(t, c.pipeline.store.NodeDir().Put(t.Context(), slot, variant(t, e, func(v *entry.Entry) { v.Image = []byte("other") }).Data))

	v, err := c.Verify(t.Context(), VerifyOptions{Recompile: true})
	require.NoError(t, err)
	assert.Equal(t, &Verification{Checked: 5, Recompiled: 2, Skipped: 3, Faults: []Fault{
		{Tier: Local, Key: e.Key, Name: "kernel.cu", Problem: "the compiler now gives another image"},
	}}, v)
	assert.NoFileExists(t, ran)
	a, err := c.Compile(t.Context(), wrong)
	require.NoError(t, err)
	assert.Equal(t, Compiled, a.Origin)
}

func FuzzEntry(f *testing.F) {
	c, e := openGolden(f)
	f.Add(e.Data)
	f.Add(e.Data[:len(e.Data)/2])
	req := goldenRequest(f)
	plans, err := c.pipeline.Normalise(req.core(), "")
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, data []byte) {
		e, err := entry.Decode(data)
		if err != nil {
			return
		}
		again, err := entry.Decode(e.Encode())
		require.NoError(t, err)
		again.Data = e.Data
		assert.Equal(t, e, again)
		explain.Changes(context.Background(), c.pipeline.builder.AnyToolchain(plans[0]), e)
	})
}
