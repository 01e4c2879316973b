package cpp

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAGistChangesWithTheCodeAlone(t *testing.T) {
	const text = "#define A (B + 1)\nint x = A; const char *s = \"//a\";\n"
	gist := func(text string, defines ...string) uint64 {
		var g Gist
		g.AddDefines(append(defines, "B=1"))
		g.Add([]byte(text))
		return g.Sum()
	}
	for name, other := range map[string]uint64{
		"a line of comment":    gist("// C\n\n" + text),
		"a comment in a line":  gist(strings.Replace(text, "x =", "x /* C\n */=", 1)),
		"a comment in a macro": gist(strings.Replace(text, "1)", "\\\n 1) // one", 1)),
		"other line ends":      gist(strings.ReplaceAll(text, "\n", "\r\n")),
		"an unused macro":      gist(text + "  #  define C(x) __DATE__\n"),
		"its use by another":   gist(text, "C=D", "D=C + A"),
		"an unused define":     gist(text+"// C", "C=2"),
	} {
		assert.Equal(t, gist(text), other, name)
	}
	for name, other := range map[string]uint64{
		"an operator":      gist(strings.Replace(text, "+", "-", 1)),
		"a macro's macro":  gist(text, "B=2"),
		"a string":         gist(strings.Replace(text, "//a", "//b", 1)),
		"a define in use":  gist(text, "x=y"),
		"the lines' order": gist("int x = A; const char *s = \"//a\";\n#define A (B + 1)\n"),
	} {
		assert.NotEqual(t, gist(text), other, name)
	}
	assert.Equal(t, gist(""), gist(strings.Repeat("x", maxGist+1)), "a text that does not fit")
}
