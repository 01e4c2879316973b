package manifest

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
	"github.com/kernelc/kernelc/internal/tuning/record"
	"github.com/kernelc/kernelc/launch"
)

const tunable = `kernels:
  - file: k.cu
    defines: {T: [2, 4, 8]}
    where: T <= N
    tune:
      kernel: k<float>
      problems: [{N: 4}, {N: 2}]
      grid: [cdiv(N, T), 2]
      block: T
      shared: 4 * T
      arguments:
        - {name: x, file: x.npy}
        - {name: y, type: float, size: N}
        - {name: t, type: int8, value: T}
      check: y
      reference: {kernel: plain, block: 1}
`

// writeArray writes a .npy file of two float32.
func writeArray(t *testing.T, path, elements string) {
	const header = "{'descr': '<f4', 'fortran_order': False, 'shape': (2,), }\n"
	testenv.WriteFile(t, path, fmt.Sprintf("\x93NUMPY\x01\x00%c\x00%s%s", len(header), header, elements))
}

// prepare does all that `kernelc tune` does before it compiles, for the first problem.
func prepare(t *testing.T, text, elements string) (*Tuning, wire.Digest, error) {
	dir := t.TempDir()
	writeArray(t, filepath.Join(dir, "x.npy"), elements)
	tunables, _, err := LoadTunable(testenv.WriteFile(t, filepath.Join(dir, "m.yaml"), text), Overrides{})
	if err != nil {
		return nil, wire.Digest{}, err
	}
	tuning, err := tunables[0].For(tunables[0].Problems()[0], "sm_90")
	if err != nil {
		return nil, wire.Digest{}, err
	}
	digest, setupErr := tuning.Setup(func(path string) (wire.Digest, error) {
		data, err := os.ReadFile(path)
		return sha256.Sum256(data), err
	})
	_, err = tuning.Recipe()
	return tuning, digest, cmp.Or(setupErr, err, tuning.Check())
}

func TestATuneSectionGivesEachVariantItsLaunch(t *testing.T) {
	tuning, _, err := prepare(t, "arch: [sm_80, sm_90a]\n"+tunable, "12345678")
	require.NoError(t, err)
	assert.Equal(t, "sm_90a", tuning.Space.Base.Arch)
	v := record.Variant{Kernel: "k<float>", Defines: []string{"T=2"}}
	shape, err := tuning.Shape(v, false)
	require.NoError(t, err)
	assert.Equal(t, launch.Config{Grid: launch.Dim{X: 2, Y: 2}, Block: launch.Dim{X: 2}, SharedBytes: 8}, shape.Config)
	assert.Equal(t, [][]byte{nil, nil, {2}}, shape.Values)
	shape, err = tuning.Shape(v, true)
	require.NoError(t, err)
	assert.Equal(t, launch.Config{Grid: launch.Dim{X: 2, Y: 2}, Block: launch.Dim{X: 1}, SharedBytes: 8}, shape.Config)
}

func TestWarmGetsTheRequestsThatASearchWillMake(t *testing.T) {
	requests := mustRead(t, tunable, Overrides{})
	require.Len(t, requests, 2)
	assert.Equal(t, []string{"T=4"}, requests[1].Defines)
	assert.Equal(t, []string{"k<float>"}, requests[1].Names)

	names := strings.NewReplacer("      kernel: k<float>\n", "", "    where: T <= N", "    names: [k<1>, k<2>]\n    where: kernel == \"k<2>\" or T == 2")
	assert.Len(t, mustRead(t, names.Replace(tunable), Overrides{}), 4)
}

func TestTheSetupCountsFilesByTheirContent(t *testing.T) {
	digest := func(text, elements string) wire.Digest {
		_, digest, err := prepare(t, text, elements)
		require.NoError(t, err)
		return digest
	}
	first := digest(tunable, "12345678")
	assert.Equal(t, first, digest("# in another directory\n"+tunable, "12345678"))
	assert.NotEqual(t, first, digest(tunable, "12345679"))
	assert.Equal(t, first, digest(strings.Replace(tunable, "{N: 4}", "{N: 8}", 1), "12345678"))
	sized := strings.NewReplacer("8]}", "8], K: 1}", "size: N", "size: N * K").Replace(tunable)
	assert.NotEqual(t, digest(sized, "12345678"), digest(strings.Replace(sized, "K: 1", "K: 2", 1), "12345678"))
	for _, more := range []string{"l2: warm", "tolerance: 0", "timeout: 1s", "cluster: 2", "tag: again"} {
		assert.NotEqual(t, first, digest(tunable+"      "+more, "12345678"), more)
	}
}

func TestAMistakeInATuneSectionNamesFileAndLine(t *testing.T) {
	for _, c := range []struct{ old, new, want string }{
		{"      kernel: k<float>\n", "", "m.yaml:6: tune needs the key kernel"},
		{"      block: T\n", "", "m.yaml:6: tune needs the key block"},
		{"shared:", "shard:", `m.yaml:10: unknown key "shard"`},
		{"T <= N", "T <= M", "m.yaml:4: T <= M: unknown name M"},
		{"T <= N", "T > 99", "m.yaml:4: `where` holds for no variant"},
		{"{N: 2}", "{M: 2}", "m.yaml:7: every problem needs the same sizes"},
		{"{N: 2}", "{N: -2}", "m.yaml:7: N: "},
		{"block: T\n", "block: T - 2\n", "m.yaml:9: T - 2: "},
		{"block: T\n", "block: [1, 1, 1, 1]\n", "m.yaml:9: block has 4 extents"},
		{"x.npy", "z.npy", "m.yaml:12: open "},
		{"x.npy", "m.yaml", "m.yaml: it is not a .npy file"},
		{"x.npy}", "x.npy, size: 3}", "x.npy: it holds 2 elements of float32, but the argument has 3"},
		{"type: float", "type: real", `m.yaml:13: there is no type "real"`},
		{"size: N", "size: N * T", "m.yaml:13: N * T: all variants get the same buffers"},
		{"size: N", "size: N, below: 3", "m.yaml:13: below is for random integers"},
		{"name: t", "name: y", "m.yaml:14: two arguments are called y"},
		{"value: T", "value: 32 * T", "m.yaml:14: 32 * T: int8 cannot hold 128"},
		{"check: y", "check: t", "m.yaml:15: check: no argument that is a buffer is called t"},
		{"check: y", "check: {y: x.npy}", "m.yaml:16: check names files"},
		{"reference: {kernel: plain, block: 1}", "l2: cold", "m.yaml:15: there is nothing to check the outputs against"},
		{"kernel: plain", "defines: {TT: 1}", `m.yaml:16: the reference sets TT, but the kernel's defines are ["T"]`},
		{"check: y", "check: y\n      tolerance: -1", "m.yaml:16: tolerance is"},
		{"check: y", "check: y\n      timeout: 5", "m.yaml:16: timeout is"},
	} {
		_, _, err := prepare(t, strings.Replace(tunable, c.old, c.new, 1), "12345678")
		assert.ErrorContains(t, err, c.want)
	}
	_, _, err := prepare(t, tunable, "1234")
	assert.ErrorContains(t, err, "its shape (2,) does not fit its 4 bytes")
}
