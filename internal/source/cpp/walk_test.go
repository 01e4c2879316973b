package cpp_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/source/cpp"
)

type files map[string]string

// walk starts at "main" and returns each call of open as `from: <name>`, with
// "next " and "probe " before the name where they apply.
func (fs files) walk(defines ...string) (calls []string, doubts []cpp.Doubt[string]) {
	roots := []cpp.File[string]{{ID: "-D", Unit: cpp.Defines(defines)}, {ID: "main", Unit: cpp.Parse([]byte(fs["main"]))}}
	doubts = walkAll(roots, func(from string, ref cpp.Ref) []cpp.File[string] {
		calls = append(calls, from+": "+format(ref))
		if text, ok := fs[ref.Name]; ok && !ref.Probe {
			return []cpp.File[string]{{ID: ref.Name, Unit: cpp.Parse([]byte(text))}}
		}
		return nil
	})
	return calls, doubts
}

func format(ref cpp.Ref) string {
	s := "<" + ref.Name + ">"
	if ref.Quoted {
		s = `"` + ref.Name + `"`
	}
	if ref.Next {
		s = "next " + s
	}
	if ref.Probe {
		s = "probe " + s
	}
	return s
}

// A sample is one file and exactly the references in it, separated by "|".
type sample struct{ name, text, want string }

func (s sample) check(t *testing.T) {
	calls, doubts := files{"main": s.text}.walk()
	var want []string
	for ref := range strings.SplitSeq(s.want, "|") {
		if ref != "" {
			want = append(want, "main: "+ref)
		}
	}
	assert.ElementsMatch(t, want, calls)
	assert.Empty(t, doubts)
}

const stringifier = "#define S(x) #x\n#define X(x) S(x)\n"

var spelledSamples = []sample{
	{"every directive", "#include <a>\n#include \"b\"\n#include_next <c>\n#import <d>\n#embed \"e\" limit(1)", `<a>|"b"|next <c>|<d>|"e"`},
	{"every branch", "#if 0\n#include <a>\n#else\n#include <b>\n#endif", "<a>|<b>"},
	{"repeated", "#include <a>\n#include <a>\n", "<a>"},
	{"no blank", `#include"a"`, `"a"`},
	{"comments within", "/**/ # /**/ include /*\n*/ <a> // b", "<a>"},
	{"comment before", "/*\n*/ #include <a>", "<a>"},
	{"code and a long comment before, as NVRTC allows", "x; /*\n*/ #include <a>\n#include <b>", "<a>|<b>"},
	{"code before", "x; /**/ #include <a>", ""},
	{"commented out", "// #include <a>\n/*\n#include <b>\n*/ /*/\n#include <c>\n*/", ""},
	{"unclosed comment", "#include <a>\n/*\n#include <b>", "<a>"},
	{"comment continued", "// \\\n#include <a>\n#include <b>", "<b>"},
	{"comment continued only for GCC", "// \\ \n#include <a>", "<a>"},
	{"splices", "#\\\ninc\\\r\nlude <a\\\n.h>", "<a.h>"},
	{"splice with blanks", "#inc\\ \t\nlude <a>", "<a>"},
	{"spliced comment marks", "/\\\n*\n#include <a>\n*\\\n/\n#include <b>", "<b>"},
	{"CRLF", "#include <a>\r\n#include <b>\r\n", "<a>|<b>"},
	{"lone CR", "// x\r#include <a>\r#include <b>", "<a>|<b>"},
	{"lone CR that NVRTC ignores", "// x\r/*\n#include <a>\n*/", "<a>"},
	{"BOM", "\xef\xbb\xbf#include <a>", "<a>"},
	{"odd blanks", "\f\v\x00#\tinclude <a>", "<a>"},
	{"invalid UTF-8", "\xff\xc3\n#include <\xe9>\n// \xe2\n#include <b>", "<\xe9>|<b>"},
	{"digraph", "%:include <a>", "<a>"},
	{"trigraphs", "??=include <a>\n// ??/\n#include <b>", "<a>|<b>"},
	{"comment marks in literals", "f(\"/*\", '\"', \"\\\"/*\");\n#include <a>\n// */", "<a>"},
	{"comment marks in names", "#include <a//b>\n#include <c/*d>\n#include \"e\\\"\n#include <f>", `<a//b>|<c/*d>|"e\"|<f>`},
	{"raw string", "u8R\"x(\n#include <a>\n)\" /* )x\";\n#include <b>", "<b>"},
	{"raw string with a spliced closer", "R\"()\\\n\" /* )\";\n#include <a>\n// */", "<a>"},
	{"identifier that ends in R", "FOR\"(\";\n#include <a>\n// )\"", "<a>"},
	{"raw string that C++03 would skip out of", "#if 0\nR\"(\n#endif\n#include <a>\n#if 0\n)\"\n#endif", "<a>"},
	{"digit separator", "x = 1'000; s = \"'/*\";\n#include <a>\n// */", "<a>"},
	{"no digit separator before C++14", "F(1'a/*')\n#include <a>\n// */", "<a>"},
	{"apostrophe in skipped text", "#if 0\nit's\n#endif\n#include <a>\n#if 0\nit's\n#endif", "<a>"},
	{"apostrophe in a message", "#error don't /*\n#include <a>\n// */", "<a>"},
	{"probes", "#if __has_include(<a>) || __has_include_next ( \"b\" )\n#elif __has_embed(<c//d>)", `probe <a>|probe next "b"|probe <c//d>`},
	{"probe in a parameter of #embed", "#embed <a> limit(__has_include(<b>))", "<a>|probe <b>"},
	{"probe in code, as NVRTC allows", "static_assert(__has_include(<a>));", "probe <a>"},
	{"test for the operator", "#ifdef __has_include\n#if defined(__has_include) && defined __has_include\n#endif __has_include", ""},
	{"no macros in a header name", "#define a b\n#include <a>\n#if __has_include(<a/__linux__>)", "<a>|probe <a/__linux__>"},
}

var computedSamples = []sample{
	{"every definition", "#define H <a>\n#undef H\n#include H\n#define H \"b\"", `<a>|"b"`},
	{"pushed and popped", "#define H <a>\n#pragma push_macro(\"H\")\n#define H <b>\n_Pragma(\"pop_macro(\\\"H\\\")\")\n#include H", "<a>|<b>"},
	{"defined nowhere", "#include CONFIG\n#include __CONFIG__\n#include F(a)\n#include", ""},
	{"part defined or not", "#define R a/b\n#define H <R/c.h>\n#include_next H", "next <a/b/c.h>|next <R/c.h>"},
	{"one definition at a time", "#define R a\n#define H <R/R>\n#include H", "<a/a>|<R/R>"},
	{"linux is a macro", "#define H <linux/a>\n#include H", "<1/a>|<linux/a>"},
	{"function", "#define STD(x) <cuda/std/x>\n#include STD(tuple)", "<cuda/std/tuple>"},
	{"stringified", stringifier + "#define N a\n#include X(N.h)", `"a.h"|"N.h"`},
	{"stringified unexpanded", stringifier + "#define N a\n#include S(N)", `"N"`},
	{"stringified with blanks", stringifier + "#include S( my  /**/ file )", `"my file"|"myfile"`},
	{"pasted", "#define C(a,b) a ## b\n#define H1 <a>\n#include C(H,1)\n#include C(,H1)", "<a>"},
	{"pasted as only NVRTC allows", "#define F(a) <d/##a>\n#include F(x)", "<d/x>"},
	{"digraph operators", "%:define S(x) %:x\n%:define C(a,b) S(a%:%:b)\n%:include C(a,b)", `"ab"`},
	{"variadic", "#define V(...) #__VA_ARGS__\n#define W(a,r...) <r>\n#include V(a,b)\n#include W(a,b,c)", `"a,b"|<b,c>`},
	{"optional", "#define V(a,...) <a/__VA_OPT__(-)__VA_ARGS__>\n#include V(a)\n#include V(a,b)", "<a/>|<a/-b>"},
	{"GNU comma", "#define V(a,...) <a,##__VA_ARGS__>\n#include V(a)\n#include V(a,b)", "<a>|<a,b>"},
	{"recursive", "#define a a/b\n#define b a\n#define H <a>\n#include H", "<a>|<a/b>|<a/a>"},
	{"call completed after the macro", "#define F(x) <x>\n#define G F\n#include G(a)", "<a>"},
	{"empty before the name", "#define E\n#include E \"a\"", `"a"`},
	{"probe by function", "#define HAS(x) __has_include(x)\n#define HAS(x) 0\n#if A && (HAS(<a>) || !HAS(\"b\"))", `probe <a>|probe "b"`},
	{"probe by alias", "#define HAS __has_include_next\n#define H2 HAS\n#if H2(<a>)", "probe next <a>"},
	{"probe of a macro", "#define H <a>\n#if __has_include(H)", "probe <a>"},
	{"probe as an argument", "#define APPLY(f,x) f(x)\n#if APPLY(__has_include,<a>)", "probe <a>"},
	{"probe whose value is pasted", "#define C(a,b) a##b\n#define X(a,b) C(a,b)\n#if X(__has_include(<a>),0)", "probe <a>"},
	{"probe by a pasted name", "#define HAVE(x) HAVE_##x\n#define HAVE_a __has_include(<a>)\n#if HAVE(a)", "probe <a>"},
	{"pasted operator", "#define C(a,b) a##b\n#if C(__has_,include)(<a>)", "probe <a>"},
	{"pasted from what only looks built in", "#define C(a,b) a##b\n#define J(a,b) C(a,b)\n#define __NV_H <a>\n#include J(__NV_,H)", "<a>"},
	{"probe left open by a macro", "#define OPEN __has_include(\n#define CLOSE )\n#if OPEN<a>CLOSE", "probe <a>"},
	{"probe never used", "#define HAS __has_include(<a>)\n#if defined(HAS)\n#ifdef HAS", ""},
}

func TestSpelledReferencesAreFound(t *testing.T) {
	for _, s := range spelledSamples {
		t.Run(s.name, s.check)
	}
}

func TestComputedReferencesAreFound(t *testing.T) {
	for _, s := range computedSamples {
		t.Run(s.name, s.check)
	}
}

func TestLaterFilesGiveEarlierDirectivesNewMeanings(t *testing.T) {
	calls, doubts := files{
		"main": "#include H\n#if P\n#endif",
		"a":    "#define H <b>",
		"b":    "#include <main>\n#define H <c>",
		"c":    `#define P __has_include("d")`,
	}.walk("H=<a>")
	assert.Equal(t, []string{"main: <a>", "main: <b>", "b: <main>", "main: <c>", `main: probe "d"`}, calls)
	assert.Empty(t, doubts)
}

func TestDefinesActAsTheOptionDoes(t *testing.T) {
	calls, _ := files{"main": "#include F(ONE)"}.walk("OPEN=/*", `SLASH=\`, "ONE", "F(x)=<a=x>")
	assert.ElementsMatch(t, []string{"main: <a=1>", "main: <a=ONE>"}, calls)
	assert.True(t, cpp.Defines([]string{"STAMP=__TIME__"}).UsesClock())
}

func TestWhatCannotBeToldIsADoubt(t *testing.T) {
	var many, huge strings.Builder
	for i := range 40 {
		fmt.Fprintf(&many, "#define A%d x\n", i)
		fmt.Fprintf(&huge, "#define D%d D%d D%d\n", i, i+1, i+1)
	}
	const paste = "#define C(a,b) a##b\n#define J(a,b) C(a,b)\n"
	for name, c := range map[string]struct {
		before, line string
	}{
		"own name":              {"\\\n/*\n*/\n", "#include __FILE__"},
		"built-in in a name":    {stringifier, "#include X(sm/__CUDA_ARCH__)"},
		"built-in pasted":       {paste, "#include J(H,__CUDA_ARCH__)"},
		"built-in in a probe":   {"#define H <v/__CUDACC_VER_MAJOR__>\n", "#if __has_include(H)"},
		"built-in picks probe":  {paste + "#define H900 __has_include(<a>)\n", "#elif J(H,__CUDA_ARCH__)"},
		"probe in a name":       {stringifier, "#include X(__has_include(<a>))"},
		"too many worlds":       {many.String() + stringifier, "#include X(A0/A1/A2/A3/A4/A5/A6/A7/A8/A9/A10/A11/A12/A13)"},
		"too many blanks":       {stringifier, "#include S(a b c d e f g h i j)"},
		"too long":              {huge.String(), "#include D0"},
		"too deep":              {"#define I(x) x\n", "#include " + strings.Repeat("I(", 300) + strings.Repeat(")", 300)},
		"probing macro in code": {"#define HAS __has_include(<a>)\nbool b =\n", "HAS"},
	} {
		t.Run(name, func(t *testing.T) {
			_, doubts := files{"main": c.before + c.line}.walk()
			want := cpp.Doubt[string]{In: "main", Text: c.line}
			assert.Equal(t, []cpp.Doubt[string]{want}, doubts)
		})
	}
}

func TestAClockPastedTogetherAcrossFilesIsNoticed(t *testing.T) {
	header := cpp.Parse([]byte("#define BUILTIN(x) __##x##__"))
	in, found := cpp.PastesClock(map[string]*cpp.Unit{"main": cpp.Parse([]byte("BUILTIN(TIME)")), "h": header})
	assert.True(t, found)
	assert.Equal(t, "main", in)
	_, found = cpp.PastesClock(map[string]*cpp.Unit{"main": cpp.Parse([]byte("enum { TIME };")), "h": header})
	assert.False(t, found)
}

func TestAMacroWithTheClockCountsOnlyIfCodeCanReachIt(t *testing.T) {
	header := cpp.Parse([]byte("#define BUILT __DATE__\n#define OUTER BUILT\n#define CAT(a, b) a##b"))
	for code, want := range map[string]bool{"f(BUILT);": true, "f(OUTER);": true, "f(CAT(BU, ILT));": true, "f(1); // BUILT": false} {
		assert.Equal(t, want, header.ExpandsClock([]*cpp.Unit{header, cpp.Parse([]byte(code))}), code)
	}
}

func TestUnrelatedMacrosInAConditionAreNoDoubt(t *testing.T) {
	text, condition := "#define HAS(x) __has_include(x)\n", "#if HAS(<a>)"
	for i := range 40 {
		text += fmt.Sprintf("#define A%d 1\n", i)
		condition += fmt.Sprintf(" && A%d > __cplusplus", i)
	}
	sample{text: text + condition, want: "probe <a>"}.check(t)
}

func TestClockAndPathAreNoticedOnlyWhereTheyAct(t *testing.T) {
	for _, text := range []string{"__DATE__", "#define T __TIME__", "f(__TIME\\\nSTAMP__)", "CAT(__DA, TE__)", "#define M(x) __##x##__\nM(TIME)", `"a"__DATE__"b"`} {
		u := cpp.Parse([]byte(text))
		assert.True(t, u.UsesClock(), text)
		assert.False(t, u.ExpandsPath([]*cpp.Unit{u}), text)
	}
	for _, text := range []string{"__FILE__", "__BASE_FILE__", "__FILE_NAME__", "__builtin_FILE()", "std::source_location::current()", "CAT(__FI, LE__)"} {
		u := cpp.Parse([]byte(text))
		assert.True(t, u.ExpandsPath([]*cpp.Unit{u}), text)
		assert.False(t, u.UsesClock(), text)
	}
	for _, text := range []string{"// __DATE__ __FILE__", `"__TIME__"`, "R\"(\n__DATE__)\"", "MY__DATE__ __FILE__S", "#error no __DATE__", "_ D A T E TIME FILE", "#include <source_location>"} {
		u := cpp.Parse([]byte(text))
		assert.False(t, u.UsesClock() || u.ExpandsPath([]*cpp.Unit{u}), text)
	}
}

func TestUnitsAreSharedBetweenWalks(t *testing.T) {
	unit := cpp.Parse([]byte(stringifier + "#include X(N)"))
	var wg sync.WaitGroup
	for i := range 8 {
		wg.Go(func() {
			var names []string
			roots := []cpp.File[int]{{ID: 0, Unit: unit}, {ID: 1, Unit: cpp.Defines([]string{fmt.Sprint("N=", i)})}}
			walkAll(roots, func(_ int, ref cpp.Ref) []cpp.File[int] {
				names = append(names, ref.Name)
				return nil
			})
			assert.Equal(t, []string{fmt.Sprint(i), "N"}, names)
		})
	}
	wg.Wait()
}

func FuzzWalk(f *testing.F) {
	for _, s := range append(spelledSamples, computedSamples...) {
		f.Add(s.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		fs := files{"main": "#include <first>\n" + text}
		calls, doubts := fs.walk()
		require.Equal(t, "main: <first>", calls[0])
		seen := map[string]bool{}
		for _, call := range calls {
			require.False(t, seen[call], "opened twice: %s", call)
			seen[call] = true
		}
		again, doubtsAgain := fs.walk()
		require.Equal(t, calls, again)
		require.Equal(t, doubts, doubtsAgain)
	})
}

func ExampleWalker() {
	source := cpp.Parse([]byte("#if FAST\n#include \"fast.h\"\n#else\n#include FALLBACK\n#endif\n"))
	roots := []cpp.File[string]{{ID: "k.cu", Unit: source}, {ID: "-D", Unit: cpp.Defines([]string{"FALLBACK=<slow.h>"})}}
	doubts := walkAll(roots, func(from string, ref cpp.Ref) []cpp.File[string] {
		fmt.Println(from, "may read", ref.Name)
		return nil // a real caller searches its include path and parses what it finds
	})
	fmt.Println(len(doubts), "doubts")
	// Output:
	// k.cu may read fast.h
	// k.cu may read slow.h
	// 0 doubts
}

func walkAll[ID comparable](roots []cpp.File[ID], open func(ID, cpp.Ref) []cpp.File[ID]) []cpp.Doubt[ID] {
	return cpp.Walker[ID]{Open: open}.Walk(context.Background(), roots)
}
