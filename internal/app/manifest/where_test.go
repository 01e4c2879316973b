package manifest

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

func TestWhereKeepsTheVariantsForWhichEveryExpressionHolds(t *testing.T) {
	const text = `
where: REAL == "float" || BM < 64
defines: {REAL: float}
kernels:
  - file: gemm.cu
    defines: {BM: [32, 64, 128], BN: [32, 64, 128], FAST: }
    where: [BM * BN <= 8192, BM % BN == 0, min(BM, BN) > 32 or FAST and BM == 32]
`
	assert.Equal(t, []string{"REAL=float BM=32 BN=32 FAST", "REAL=float BM=64 BN=64 FAST", "REAL=float BM=128 BN=64 FAST"},
		variantsOf(mustRead(t, text, Overrides{})))
	assert.Equal(t, []string{"sm_80 BM=32 BN=32 FAST REAL=double", "sm_90 BM=32 BN=32 FAST REAL=double"},
		variantsOf(mustRead(t, text, Overrides{Defines: []string{"REAL=double"}, Archs: []string{"sm_80", "sm_90"}})))
}

// tenToThe returns n defines, D0 and so on, of ten values each.
func tenToThe(n int) string {
	var defines []string
	for i := range n {
		defines = append(defines, fmt.Sprintf("D%d: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]", i))
	}
	return "{" + strings.Join(defines, ", ") + "}"
}

func TestTheLimitOnRequestsAppliesAfterWhere(t *testing.T) {
	text := "kernels: k.cu\ndefines: " + tenToThe(9) + "\nwhere: [D0 + D1 + D2 + D3 == 0, D4 + D5 + D6 + D7 == 0]"
	assert.Len(t, mustRead(t, text, Overrides{}), 10)
}

func TestAMistakeInWhereNamesFileAndLine(t *testing.T) {
	for where, want := range map[string]string{
		"[A > 0,\n  BM > 1]": "m.yaml:4: BM > 1: unknown name BM; the names here are A, B",
		"A % B":              "m.yaml:3: A % B: division by zero with A=1, B=0",
		"A > 5":              "m.yaml:3: `where` holds for no variant",
		"[{A: 1}]":           "m.yaml:3: where takes a single value here",
		"[A > 0, (B]":        "m.yaml:3: (B: a ) is missing",
	} {
		_, err := Load(testenv.WriteFile(t, filepath.Join(t.TempDir(), "m.yaml"), "kernels: k.cu\ndefines: {A: [1, 2], B: [0, 1]}\nwhere: "+where), Overrides{})
		assert.ErrorContains(t, err, want)
	}
	_, err := read("kernels: k.cu\nwhere: D0 > 0\ndefines: "+tenToThe(9), "/", Overrides{})
	assert.ErrorContains(t, err, "past the limit of 100000 requests")
}
