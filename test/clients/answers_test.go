package clients

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

const (
	simple   = `extern "C" __global__ void k(int* x) { *x = 42; }`
	template = `template <class T> __global__ void k(T* x) { int unused; *x = 1; }`
	usesV    = `extern "C" __global__ void k(int* x) { *x = V; }`
	arch     = "-arch=sm_80"
)

// opening returns the command line of a client that loads a library and takes some steps.
func opening(t *testing.T, library string, steps ...string) []string {
	return append([]string{client(t, "client"), "open", library}, steps...)
}

// calls returns the command line of a client of the usual library.
func calls(t *testing.T, steps ...string) []string { return opening(t, testenv.NVRTC(t), steps...) }

func TestEveryReleaseAnswersAsItWouldAlone(t *testing.T) {
	t.Parallel()
	programs := [][]string{
		{"source", ""},
		{"source", simple, "name", "", "--gpu-architecture", "compute_80", "--use_fast_math"},
		{"source", template, "name", "dir/warns.cu", "expression", "k<int>", "expression", "&k<char>", "expression", "k<int>", arch},
		{"source", "#include <a/b.h>\n" + usesV, "header", "a/b.h", `#include "../c.h"`, "header", "../c.h", "#define V W", "-DW=max(1,2)", arch},
		{"source", simple, "name", "lines.cu", "-lineinfo", "-rdc=true", arch},
		{"source", simple, "name", "lto.cu", "-dlto", arch},
		{"source", simple, "name", "ends.cu", "-include", "crlf.h", arch},
	}
	var steps []string
	for _, program := range programs {
		steps = append(append(steps, program...), "compile")
	}
	releases := []string{"cuda12.0", "cuda12", "cuda13", "nvrtc13.4"}
	if testenv.Long() {
		releases = append(releases, "cuda12.2", "cuda12.4", "cuda12.6", "cuda12.8", "cuda13.1", "cuda13.2")
	}
	for _, release := range releases {
		t.Run(release, func(t *testing.T) {
			u := sanitized(t)
			u.write("crlf.h", "// one\r// two\r\n#warning from line 2 or 3\r\n")
			argv := opening(t, nvrtcOf(t, release), steps...)
			want := u.same(argv...)
			assert.Equal(t, len(programs), strings.Count(want, "compile: 0\n"), want)
			assert.Equal(t, want, u.run(argv...))
			assert.Equal(t, fmt.Sprintf("compiled %d, hits %[1]d", len(programs)), u.counts())
		})
	}
}

func TestWrongCallsFailAsTheyWouldAlone(t *testing.T) {
	u := sanitized(t)
	want := u.same(calls(t,
		"source", template, "expression", "k<int>", arch, "misuse", "compile",
		"source", "not C++", arch, "compile",
		"source", "#include <math.h>\n"+simple, arch, "compile", // kernelc's own back end has such headers
		"source", template, "expression", "absent<int>", arch, "compile",
		"source", "#include <v.h>\n"+usesV, "header", "v.h", "#define V 1", "header", "v.h", "#define V 2", arch, "compile",
		"source", simple, "-arch=sm_1", "compile",
		"source", simple, "--no-such-option", "compile",
	)...)
	assert.Equal(t, 1, strings.Count(want, "compile: 0\n"), want)
	assert.Equal(t, "compiled 1, hits 0, error 4, option 1, usage 1", u.counts())
}

func TestWhatIsNotUnderstoodGoesToTheRealLibrary(t *testing.T) {
	u := sanitized(t)
	want := u.same(calls(t,
		"source", simple, "-pch", "--pch-messages=false", arch, "compile",
		"source", simple, arch, "callback", "compile",
		"source", "#if __has_include(\"/dev/null\")\n#warning seen\n#endif", arch, "compile",
	)...)
	assert.Contains(t, want, "callback: 0\ncompile: 16\n")
	u.with("NVRTC_APPEND_FLAGS=-DV=7").same(calls(t, "source", usesV, arch, "compile")...)
	assert.Equal(t, "compiled 0, hits 0, error 1, option 1, usage 1, variable 1", u.counts())
}

func TestANameInARandomDirectoryIsNoMissUnlessTheOutputHoldsIt(t *testing.T) {
	t.Parallel()
	const once, twice = "compiled 1, hits 1", "compiled 2, hits 0"
	for name, c := range map[string]struct {
		steps  []string
		counts string
	}{
		"a warning": {[]string{"source", template, "expression", "k<int>"}, once},
		"lineinfo":  {[]string{"source", simple, "-lineinfo"}, twice},
		"__FILE__":  {[]string{"source", "__device__ char where[] = __FILE__;"}, twice},
		"its size":  {[]string{"source", usesV, "-DV=sizeof(__FILE__)"}, twice},
		"assert":    {[]string{"source", "__global__ void k(int x) { assert(x); }"}, twice},
	} {
		t.Run(name, func(t *testing.T) {
			u := sanitized(t)
			u.same(calls(t, append(c.steps, arch, "name", "/gone/a1/k.cu", "compile", "name", "/gone/longer/k.cu", "compile")...)...)
			assert.Equal(t, c.counts, u.counts())
		})
	}
}

func TestHeadersOnDiskAreCheckedAtEachCall(t *testing.T) {
	u := sanitized(t)
	const source = "#include \"v.h\"\n#if __has_include(<more.h>)\n#undef V\n#define V 99\n#endif\n" + usesV
	argv := calls(t, "source", source, "name", u.dir+"/beside/k.cu", "-I", "first", "-I"+u.dir+"/second", arch, "compile")
	var seen []string
	for i, file := range []string{"second/v.h", "second/v.h", "first/v.h", "beside/v.h", "second/more.h"} {
		u.write(file, fmt.Sprintf("#define V %d\n", i+1))
		output := u.same(argv...)
		assert.NotContains(t, seen, output, "%s changed nothing", file)
		seen = append(seen, output)
	}
	require.NoError(t, os.Remove(u.dir+"/second/more.h"))
	assert.Equal(t, seen[3], u.run(argv...))
	assert.Equal(t, "compiled 5, hits 1", u.counts())
}

func TestRelativePathsFollowTheProgramsDirectory(t *testing.T) {
	u := sanitized(t)
	for i, dir := range []string{"a", "b", "copy of a"} {
		u.write(dir+"/v.h", fmt.Sprintf("#define V %d\n", i%2))
	}
	u.same(calls(t, "source", "#include \"v.h\"\n"+usesV, arch, "cd", "a", "compile", "cd", "../b", "compile", "cd", "../copy of a", "compile")...)
	assert.Equal(t, "compiled 2, hits 1", u.counts())
}

func TestEachWayToReachTheLibraryIsServed(t *testing.T) {
	library := testenv.NVRTC(t)
	link := []string{"-DLINKED", library, "-Wl,-rpath," + filepath.Dir(library)}
	u := sanitized(t)
	plugin := client(t, "plugin.so", append(link, "-shared", "-fPIC")...)
	ways := [][]string{
		{client(t, "client"), "open", library},
		{client(t, "client"), "global", library},
		{client(t, "by-runpath", "-Wl,--disable-new-dtags,-rpath,"+filepath.Dir(library)), "open", filepath.Base(library)},
		{client(t, "linked", link...)},
		{client(t, "bound-now", append(link, "-fno-plt", "-Wl,-z,now")...)},
		{client(t, "linked", link...), "next"},
		{client(t, "client"), "plugin", plugin},
		{client(t, "client"), "plugin", plugin, "next"},
	}
	for _, way := range ways {
		assert.Contains(t, u.same(append(way, "loader", "source", simple, arch, "compile")...), "cubin: 0 ", way)
	}
	assert.Equal(t, fmt.Sprintf("compiled 1, hits %d", len(ways)-1), u.counts())
	assert.Contains(t, u.same(client(t, "client"), "loader"), "found: 0, error: 1")
}

func TestTwoReleasesInOneProcessEachCompileTheirOwn(t *testing.T) {
	u := sanitized(t)
	old := nvrtcOf(t, "cuda12.0")
	plugin := client(t, "plugin12.so", "-DLINKED", old, "-Wl,-rpath,"+filepath.Dir(old), "-shared", "-fPIC")
	program := []string{"source", simple, arch, "compile"}
	output := u.same(slices.Concat(calls(t), program, []string{"open", old}, program, []string{"open", nvrtcOf(t, "nvrtc13.4")}, program, []string{"plugin", plugin}, program)...)
	assert.Equal(t, 2, strings.Count(output, "release 12.0"))
	assert.Equal(t, 1, strings.Count(output, "release 13.4"))
	assert.Equal(t, "compiled 3, hits 1", u.counts())
}
