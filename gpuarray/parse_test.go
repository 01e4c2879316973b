package gpuarray

import (
	"fmt"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

func TestDeclarationsMayBeSpelledInManyWays(t *testing.T) {
	for text, want := range map[string]string{
		"const float*x":                   "kc::Element<const float>",
		"float const * __restrict__ x":    "kc::Element<const float>",
		" unsigned\tlong  long\n*  x ":    "kc::Element<unsigned long long>",
		"complex<double> *x":              "kc::Element<complex<double>>",
		"uint8_t x":                       "const unsigned char",
		"const __half* x, float constant": "kc::Element<const half>",
	} {
		params, err := parseParams(text+", int* y", "", "y[i] = x[i]")
		require.NoError(t, err, text)
		assert.Equal(t, want, params[0].cType("kc::Element<%s>"), text)
	}
}

func TestOnlyArraysUsedAtTheIndexAreStreamed(t *testing.T) {
	for code, want := range map[string]bool{
		"x[i] = x [ i ] + 1":             true,
		"x[i] = threadIdx.x + p->x + xx": true,
		"x[i] = 1 // x[0]\n/* x */":      true,
		"y = m & x[i] && x[i]":           true,
		"y = (m) & (x[i])":               true,
		"x[i] = x[i+1]":                  false,
		"x[i] = *x":                      false,
		"atomicAdd(&x[i], 1)":            false,
		"f((int*)&(x[i]))":               false,
		"y = 1":                          false,
		"y = x[":                         false,
	} {
		assert.Equal(t, want, onlyAtIndex(tokenize(code), "x"), code)
	}
}

func TestAnArrayThatAMacroIndexesIsNotStreamed(t *testing.T) {
	params, err := parseParams("const float* x, float* y", "#define NEXT \\\n x[i+1]\n#define SQUARE(y) y*y", "y[i] = SQUARE(x[i]) + NEXT")
	require.NoError(t, err)
	assert.False(t, params[0].streamed)
	assert.True(t, params[1].streamed)
}

func TestBadSpecsAreInvalid(t *testing.T) {
	for text, spec := range map[string]ElementwiseSpec{
		"is not like":      {Params: "float* x,", Body: "x[i]"},
		"type char is":     {Params: "char* x", Body: "x[i]"},
		"type float* is":   {Params: "float** x", Body: "x[i]"},
		"name is taken":    {Params: "int n, float* x", Body: "x[i]"},
		"gives the length": {Params: "float* x", Body: "x[0] = 1"},
		"declares an i":    {Params: "float* x", Body: "for (long long i = 0; i < n; i++) x[i] = 0"},
		"letters":          {Name: "a b", Params: "float* x", Body: "x[i]"},
	} {
		_, err := NewElementwise(spec)
		require.ErrorIs(t, err, compiler.ErrInvalid)
		require.ErrorContains(t, err, text)
	}
	_, err := NewReduction[int32](ReductionSpec{Params: "int* x", Map: "x[i]", Reduce: "a + b"})
	require.ErrorContains(t, err, "Neutral")
}

func TestWorkersStayNearTheirDevice(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	affinity := func() (set unix.CPUSet) {
		require.NoError(t, unix.SchedGetaffinity(0, &set))
		return set
	}
	all, first := affinity(), 0
	for !all.IsSet(first) {
		first++
	}
	var one unix.CPUSet
	one.Set(first)
	for list, want := range map[string]unix.CPUSet{fmt.Sprintf("%d,5000-5003\n", first): one, "0-1023": all, "1023": all, "\n": all} {
		devices := t.TempDir()
		testenv.WriteFile(t, filepath.Join(devices, "0000:3b:00.0", "local_cpulist"), list)
		leave := stayNear(devices, "0000:3b:00.0")
		assert.Equal(t, want, affinity(), list)
		leave()
		assert.Equal(t, all, affinity())
	}
}

func FuzzSpec(f *testing.F) {
	f.Add("float a, const float* x, float* y", "y[i] += a * x[i]")
	f.Add("complex<float>*x", "f(&(x[i])) /*")
	f.Fuzz(func(t *testing.T, params, body string) {
		if k, err := NewElementwise(ElementwiseSpec{Params: params, Body: body}); err != nil {
			require.ErrorIs(t, err, compiler.ErrInvalid)
		} else {
			require.Contains(t, k.Request("sm_90").Source, body)
		}
	})
}
