package nvrtc

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// Each source has a bar where its prefix ends.
var prefixCases = []string{
	"|int a;\n#include <a>\n",
	"// text\n#define A \\\n 1\n#include <a>\n|#define B 2\nint a;\n",
	"/* int a;\n */ # include \"a\" // b \\\n int c;\r\n|\nint a;\n",
	"#if A\n#include <a>\n#endif\n|#if B\n#include <b>\nint a;\n#endif\n",
	"#define S \"/*\"\n#include <a>\n|int a; /* */\n",
	"#include <a>\n|#include <b> /* unending\n",
	"|#line 1 \"a\"\n#include <a>\n",
	"|#include <a>",
	"#include \"a.h\"\n#include <cub/a>\n#include <cuda/b>\n|#include \"mine.h\"\n#include <c>\n",
	"#if A\n#include <cute/a>\n#include \"mine.h\"\n#endif\n|#include \"mine.h\"\n",
}

func TestThePrefixEndsAfterTheLastLeadingInclude(t *testing.T) {
	for _, c := range prefixCases {
		want, rest, _ := strings.Cut(c, "|")
		assert.Equal(t, want, includePrefix(want+rest), "%q", c)
	}
}

func FuzzIncludePrefix(f *testing.F) {
	for _, c := range prefixCases {
		f.Add(strings.Replace(c, "|", "", 1))
	}
	f.Fuzz(func(t *testing.T, source string) {
		prefix := includePrefix(source)
		assert.Equal(t, prefix, includePrefix(prefix))
		assert.True(t, prefix == "" || strings.HasSuffix(prefix, "\n"))
	})
}

func FuzzReadReport(f *testing.F) {
	f.Add("a.cu(1): warning\nptxas info    : Function properties for k\nptxas         .     8 bytes stack frame, 4 bytes spill stores, 4 bytes spill loads\n")
	f.Fuzz(func(t *testing.T, log string) {
		rest, _ := readReport(log, false)
		again, spills := readReport(rest, false)
		assert.Equal(t, rest, again)
		assert.Empty(t, spills)
	})
}
