package expr_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/base/expr"
)

func eval(text string) (expr.Value, error) {
	e, err := expr.Parse(expr.Source{Text: text}, []string{"A", "B", "ZERO", "REAL", "HALF", "ON"})
	if err != nil {
		return expr.Value{}, err
	}
	return e.Eval([]expr.Value{expr.Read("0x20"), expr.Read("010u"), expr.Read("0"), expr.Read("float"), expr.Read("0.5f"), expr.Read("true")})
}

func TestExpressionsMeanWhatTheyDoInC(t *testing.T) {
	for text, want := range map[string]string{
		"A + B * 2": "48", "(A + B) * 2": "80", "A - B - 1": "23", "A / 5": "6", "-A / 5": "-6", "-A % 5": "-2",
		"1 << 2 + 1": "8", "A >> 2": "8", "A & B == 8": "0", "A | B ^ 1": "41", "~0": "-1", "0xe+1": "15",
		"A * B <= 256": "1", "A < 32": "0", "A >= 32": "1", "A > B == 1": "1", "A != 32": "0",
		"A && B": "1", "ZERO || B": "1", "!A": "0", "ZERO && A / ZERO": "0", "ON || A / ZERO": "1",
		"not A == 1 and ON": "1", "ZERO or not ON": "0", "ON == true": "1",
		"ZERO ? 1 : A > B ? 2 : 3": "2", "min(A, B, 3) + max(1, 2)": "5", "cdiv(A, 5)": "7", "cdiv(A, B)": "4", "cdiv(-A, 5)": "-6",
		"A * HALF": "16", "1.0 / 4": "0.25", "1e-3 < HALF": "1",
		`REAL == "float"`: "1", `REAL != 'float'`: "0", "REAL == 3": "0", `A == "0x20"`: "1",
	} {
		got, err := eval(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got.String(), text)
	}
}

func TestAMistakeInAnExpressionNamesItsCause(t *testing.T) {
	for text, want := range map[string]string{
		"A * C": "unknown name C; the names here are A, B,", "REAL == float": "a text goes in quotes", "ceil(A)": "unknown function ceil",
		"A = 1": "write == to compare", "A +": "a value is missing", "": "a value is missing", "(A": "a ) is missing", "A B": "unexpected B",
		"A ** 2": "unexpected *", "12x": "unexpected 12x", `REAL == "f`: "a quote is not closed", "cdiv(A)": "a , is missing", "cdiv(A, B, 2)": "a ) is missing",
		"1 < A < 9": "join the two with &&", "A % ZERO": "division by zero with A=0x20, ZERO=0", "REAL + 1": `"float" is not a number`,
		"REAL && 1": "is not a number", "HALF % 2": "% takes integers", "A << 60": "does not fit", "1 << -1": "a shift by -1",
		"4294967296 * 4294967296": "does not fit", "9223372036854775807 + 1": "does not fit", "-9223372036854775807 - 2": "does not fit",
		strings.Repeat("(", 1e5): "too long",
	} {
		_, err := eval(text)
		assert.ErrorContains(t, err, want)
	}
}

func FuzzAnyTextGivesAValueOrAnError(f *testing.F) {
	f.Add(`min(A, -B) << 2 > 1.5e+3 ? REAL == "x" : not ON`)
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := eval(text); err != nil {
			assert.ErrorAs(t, err, new(*expr.Error))
		}
	})
}
