package cubin_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/nvidia/cubin"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

func TestOnlyKernelsThatDoTheSameShareADigest(t *testing.T) {
	dir := t.TempDir()
	source := testenv.WriteFile(t, filepath.Join(dir, "k.cu"), `
__attribute__((constant)) int table[2] = {1, TABLE};
extern "C" __attribute__((global)) void NAME(int* x) { x[1] = table[*x] + CODE; }
extern "C" __attribute__((global)) void other(int* x) { *x = 0; }`)
	compile := func(name, table, code string) []byte {
		out := filepath.Join(dir, "k.cubin")
		run(t, testenv.NVCC(t), "-cubin", "-arch=sm_90", "-D__CUDA_RUNTIME_H__", "-DNAME="+name, "-DTABLE="+table, "-DCODE="+code, "-o", out, source)
		image, err := os.ReadFile(out)
		require.NoError(t, err)
		return image
	}
	image := compile("k", "2", "3")
	first := cubin.CodeDigest(image, "k")
	assert.Equal(t, first, cubin.CodeDigest(compile("longer", "2", "1+2"), "longer"))
	assert.NotEqual(t, first, cubin.CodeDigest(image, "other"))
	assert.NotEqual(t, first, cubin.CodeDigest(compile("k", "4", "3"), "k"))
	assert.NotEqual(t, first, cubin.CodeDigest(compile("k", "2", "4"), "k"))
	assert.NotEqual(t, cubin.CodeDigest([]byte("a"), "k"), cubin.CodeDigest([]byte("b"), "k"))
}
