package preprocessed

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kernelc/kernelc/cuda"
)

func parse(text string) *Text { return Parse([]byte(text)) }

func TestEachIncludeIsTracedToItsFileAndTakenOut(t *testing.T) {
	text := parse(`# 0 "k.cu"
int a;
#include "a.h"
# 2 "k.cu"
# 1 "inc/a.h" 1
# 7 "named by #line"
#include_next <a.h>
# 1 "/usr/a.h" 1 3
# 8 "named by #line" 2
# 3 "k.cu" 2
#include <guarded.h>
auto s = R"x(
#include <text.h>
)x";
`)
	assert.Equal(t, []cuda.Include{
		{Name: "a.h", Quoted: true}, {From: "inc/a.h", Name: "a.h", Next: true}, {Name: "guarded.h"},
	}, text.Includes)
	assert.Equal(t, 1, bytes.Count(text.Plain(), []byte("#include")), "only the one in the string stays")
}

func TestTokensIgnoreOnlyWhereALineStood(t *testing.T) {
	base := parse("# 1 \"a\"\nint a;\nauto s = R\"(\n x)\";\n")
	for text, same := range map[string]bool{
		"# 9 \"b\"\n\n  int a;\n\nauto s = R\"(\n x)\";\n": true,
		"# 1 \"a\"\nint b;\nauto s = R\"(\n x)\";\n":       false,
		"# 1 \"a\"\nint a;\nauto s = R\"(\nx)\";\n":        false,
		"# 1 \"a\"\nint a;\nauto s = R\"(\n\n x)\";\n":     false,
		"# 1 \"a\" 3\nint a;\nauto s = R\"(\n x)\";\n":     false,
	} {
		assert.Equal(t, same, parse(text).Tokens == base.Tokens, text)
	}
	assert.False(t, base.AsksPosition)
	assert.True(t, parse("int n = __builtin_LINE();").AsksPosition)
}

func TestStringsLackOnlyTheFileOfAnAssert(t *testing.T) {
	text := parse(`__assert_fail ("x", "k.cu", 3, __extension__ __PRETTY_FUNCTION__); f("12:00:00", "\"Jan  1 2000\"");`)
	assert.False(t, text.Strings["k.cu"])
	assert.True(t, text.Strings["12:00:00"])
	assert.True(t, text.Strings["Jan  1 2000"])
}

func FuzzParseKeepsEveryLine(f *testing.F) {
	f.Add("# 1 \"a\" 1\n#include <a>\nR\"(\n)\" '\\'' 1'0\n")
	f.Fuzz(func(t *testing.T, text string) {
		text += "\n"
		assert.Equal(t, bytes.Count([]byte(text), []byte("\n")), bytes.Count(parse(text).Plain(), []byte("\n")))
	})
}

func TestTheLayoutOfAFileDependsOnItsOwnLinesAlone(t *testing.T) {
	base := parse("# 1 \"a\"\nint a;\n# 1 \"b\"\nint b;\n")
	for _, a := range []string{"# 2 \"a\"\nint a;\n", "# 1 \"a\"\n\nint a;\n", "# 1 \"a\"\n int a;\n", "# 1 \"a\"\n#include <x>\nint a;\n"} {
		moved := parse(a + "# 1 \"b\"\nint b;\n")
		assert.NotEqual(t, base.Layout["a"], moved.Layout["a"], a)
		assert.Equal(t, base.Layout["b"], moved.Layout["b"], a)
	}
}

func TestSourceLocationAsksForThePositionOnlyIfItIsUsed(t *testing.T) {
	const library = "# 1 \"/usr/include/c++/14/source_location\" 3\nstatic source_location current(int = __builtin_LINE());\n# 1 \"k.cu\"\n"
	assert.False(t, parse(library+"int n;\n").AsksPosition)
	assert.True(t, parse(library+"using here = std::source_location;\n").AsksPosition)
	assert.True(t, parse(library+"throw cuda::cuda_error(status);\n").AsksPosition)
	assert.False(t, parse(library+"check_cuda_error(status);\n").AsksPosition)
	assert.False(t, parse("struct source_location {};\n").AsksPosition)
}

func TestATextThatComesInPartsIsParsedAsAWhole(t *testing.T) {
	const text = "# 1 \"k.cu\"\n#include <a>\n# 1 \"a\" 1\nauto s = R\"(\n#include <b>\n)\";\n# 2 \"k.cu\" 2\nint n = __builtin_LINE();"
	for cut := range len(text) {
		for _, written := range [][]string{{text[:cut]}, {text[:cut], text[cut:]}, {text[:cut], "rewritten\n"}} {
			p := NewParser()
			for _, part := range written {
				_, _ = p.Write([]byte(part))
			}
			assert.Equal(t, parse(text), p.Finish([]byte(text)), written)
		}
	}
}
