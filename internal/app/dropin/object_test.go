package dropin

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

const unit = `#ifdef __CUDA_ARCH__
#include "device side.h"
#else
#include <host.h>
#endif
#include <system.h>
#define TEXT(...) #__VA_ARGS__
#define EXPANDED(...) TEXT(__VA_ARGS__)
__global__ void k(int *x) { int unused; *x = SIDE; }
const char *host() { return EXPANDED(SIDE A B); }
`

func unitProject(t *testing.T) string {
	t.Helper()
	return project(t, "k.cu", unit, "device side.h", "#define SIDE 1\n", "inc/host.h", "#define SIDE 2\n", "sys/system.h", "", "out/.keep", "",
		"flags", "-I\"inc\" -isystem \"sys\"\n")
}

// direct takes the wrapper away, so that kernelc runs nvcc's stages itself.
func (n *node) direct() *node {
	n.env = append(n.env, "CUDA_HOME="+testenv.Toolkit(n.t))
	return n
}

// contents returns the sections of an object that go into a program.
func contents(t *testing.T, object string) map[string]string {
	t.Helper()
	file, err := elf.NewFile(strings.NewReader(object))
	require.NoError(t, err)
	sections := map[string]string{}
	for _, s := range file.Sections {
		if data, err := s.Data(); err == nil && s.Flags&elf.SHF_ALLOC != 0 {
			sections[s.Name] = string(data)
		}
	}
	require.NotEmpty(t, sections[".nv_fatbin"]+sections["__nv_relfatbin"])
	return sections
}

// sameObject is same for objects, which name a temporary file. It also expects a
// second call to need no compiler, and returns the object.
func (n *node) sameObject(dir string, args []string) string {
	n.t.Helper()
	want := n.run(testenv.NVCC(n.t), dir, args)
	require.Zero(n.t, want.status, want.stderr)
	var object string
	for _, cacheOnly := range []string{"KERNELC_CACHE_ONLY=0", "KERNELC_CACHE_ONLY=1"} {
		got := n.run(n.dropIn, dir, args, cacheOnly)
		require.Equal(n.t, want.stderr, got.stderr, args)
		require.Len(n.t, got.files, len(want.files), args)
		for name, text := range want.files {
			if filepath.Ext(name) == ".o" {
				object = got.files[name]
				assert.True(n.t, assert.ObjectsAreEqual(contents(n.t, text), contents(n.t, object)), "the object of %q", args)
			} else {
				assert.Equal(n.t, text, got.files[name], args)
			}
		}
	}
	assert.NotContains(n.t, n.calls(), strings.Join(args, " "), "it was left to nvcc")
	return object
}

func TestObjectsAndDependencyFilesMatchNVCCAndHit(t *testing.T) {
	t.Parallel()
	lines := []string{
		`-c k.cu -MD -MP -Iinc -isystem sys -DA="1,2" -DB=3\,4 --compiler-options '-fPIC'`,
		`-dc k.cu -MMD -MT target -MF out/rule -o out/k.o -optf flags -arch=sm_80 -gencode arch=compute_90,code="sm_90,compute_90" -Xcompiler="-O2","-fPIC"`,
	}
	if testenv.Long() {
		lines = append(lines, "-c k.cu -MD -o out/a.b.o -optf flags -arch=sm_90a", "-c k.cu -odir out -optf flags -arch=compute_80 -O3",
			`-c k.cu -MD -optf flags -t2 -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90 -DA=\"a\" -I"out"`)
	}
	for i, line := range lines {
		t.Run(line, func(t *testing.T) {
			t.Parallel()
			if i%2 == 0 || testenv.Long() {
				newNode(t).direct().sameObject(unitProject(t), strings.Fields(line))
			}
			if i%2 == 1 || testenv.Long() {
				newNode(t).sameObject(unitProject(t), strings.Fields(line))
			}
		})
	}
}

func TestAnObjectFollowsBothPassesHeadersAndTheHostsFlags(t *testing.T) {
	t.Parallel()
	n, dir, args := newNode(t).direct(), unitProject(t), strings.Fields("-c k.cu -optf flags -w")
	seen := map[string]bool{}
	differs := func(why string, more ...string) {
		object := n.run(n.dropIn, dir, append(args, more...)).files[dir+"/k.o"]
		assert.False(t, seen[object] || object == "", why)
		seen[object] = true
	}
	differs("at first")
	testenv.WriteFile(t, dir+"/inc/host.h", "#define SIDE 3\n")
	differs("the host's header")
	testenv.WriteFile(t, dir+"/device side.h", "#define SIDE 4\n")
	differs("the device's header")
	differs("a host flag", "-Xcompiler", "-O2")
	testenv.WriteFile(t, dir+"/inc/fatbinary_section.h", "#include_next <fatbinary_section.h>\nint added = 1;\n")
	differs("a header of the last stage")
	require.NoError(t, os.MkdirAll(dir+"/inc/crt", 0o755))
	testenv.WriteFile(t, dir+"/inc/crt/func_macro.h", "#include_next <crt/func_macro.h>\n#ifndef MORE\n#define MORE\nint more = 1;\n#endif\n")
	differs("one that it reaches late")
}

// Only the host compiler's code generator sees what -mtune=native means.
func TestAnObjectForTheNativeProcessorIsNotServedToAnother(t *testing.T) {
	t.Parallel()
	n, dir := newNode(t).direct(), unitProject(t)
	processor := testenv.WriteFile(t, t.TempDir()+"/processor", "-ffunction-sections")
	gcc := testenv.WriteScript(t, t.TempDir()+"/gcc", `case "$*" in *=native*) set -- "$@" $(cat `+processor+`) ;; esac; exec gcc "$@"`)
	args := strings.Fields("-c k.cu -optf flags -w -Xcompiler -mtune=native -ccbin " + gcc)
	assert.Contains(t, n.run(n.dropIn, dir, args).files[dir+"/k.o"], ".text._Z4hostv")
	testenv.WriteFile(t, processor, "-fno-function-sections")
	object := n.run(n.dropIn, dir, args).files[dir+"/k.o"]
	assert.NotContains(t, contents(t, object), ".text._Z4hostv")
}

func TestAFileThatTheAssemblerReadsIsNeverStale(t *testing.T) {
	t.Parallel()
	n := newNode(t).direct()
	for _, directive := range []string{`.INCBIN `, `.include\t`} {
		dir := project(t, "k.cu", `asm("`+directive+`\"data\"");`)
		for _, text := range []string{"the first data", "the second data"} {
			testenv.WriteFile(t, dir+"/data", `.ascii "`+text+"\"\n")
			assert.Contains(t, n.run(n.dropIn, dir, []string{"-c", "k.cu"}).files[dir+"/k.o"], text)
		}
	}
}

func TestAColouredWarningOfTheHostHasItsPresentLine(t *testing.T) {
	t.Parallel()
	const source = "bool less(int a, unsigned b) { return a < b; }\n"
	n, dir, args := newNode(t).direct(), t.TempDir(), strings.Fields("-c k.cu -Xcompiler -Wall,-fdiagnostics-color=always")
	for place, text := range map[string]string{"k.cu:1:": source, "k.cu:2:": "// a comment\n" + source} {
		testenv.WriteFile(t, dir+"/k.cu", text)
		assert.Contains(t, n.run(n.dropIn, dir, args).stderr, place)
	}
}

func TestRelocatableObjectsOfOneTextCanBeLinkedTogether(t *testing.T) {
	t.Parallel()
	const source = "static __global__ void k() {}\n"
	n, dir := newNode(t).direct(), project(t, "a/k.cu", source, "b/k.cu", source)
	link := []string{"-r", "-o", dir + "/all.o"}
	for _, unit := range []struct{ sub, define string }{{"/a", "-DA"}, {"/b", "-DA"}, {"/b", "-DB"}} {
		object := n.run(n.dropIn, dir+unit.sub, []string{"-dc", "-w", "k.cu", unit.define}).files[dir+unit.sub+"/k.o"]
		link = append(link, testenv.WriteFile(t, dir+unit.sub+unit.define+".o", object))
	}
	output, err := exec.CommandContext(t.Context(), "ld", link...).CombinedOutput()
	assert.NoError(t, err, "%s", output)
}
