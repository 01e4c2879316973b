package entry

import (
	"go/ast"
	"go/parser"
	"go/token"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// declaredReasons returns the constants of reason.go by name.
func declaredReasons(t *testing.T) map[string]Reason {
	t.Helper()
	file, err := parser.ParseFile(token.NewFileSet(), "reason.go", nil, 0)
	require.NoError(t, err)
	reasons := map[string]Reason{}
	for node := range ast.Preorder(file) {
		if spec, ok := node.(*ast.ValueSpec); ok && spec.Type != nil {
			text, err := strconv.Unquote(spec.Values[0].(*ast.BasicLit).Value)
			require.NoError(t, err)
			reasons[spec.Names[0].Name] = Reason(text)
		}
	}
	return reasons
}

// A reason that rising lacks would lose even to New, and so never be reported.
func TestEveryReasonThatALookupGivesIsRanked(t *testing.T) {
	others := []Reason{Source, Options, Moved, Clock, Untracked, Edited} // of explanations, and for not storing
	declared := declaredReasons(t)
	require.Len(t, declared, len(rising)+len(others), "add a new reason for a miss to rising")
	for name, reason := range declared {
		assert.NotEqual(t, slices.Contains(others, reason), slices.Contains(rising[:], reason), name)
	}
}

func TestTheMoreTellingReasonWinsInEitherOrder(t *testing.T) {
	for _, c := range [][2]Reason{{"", New}, {New, NewerFormat}, {NewerFormat, Toolchain}, {Toolchain, Header}, {Header, Damaged}} {
		assert.Equal(t, c[1], MostTelling(c[0], c[1]))
		assert.Equal(t, c[1], MostTelling(c[1], c[0]))
	}
}
