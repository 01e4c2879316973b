package cuda

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestArchitecturesAreReadAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]string{
		"sm_90": "sm_90", "90": "sm_90", "9.0": "sm_90", "compute_90": "sm_90", "SM_90": "sm_90", "sm90a": "sm_90a", "10.0f": "sm_100f",
		"": "", "9": "", "sm_": "", "+90": "", "090": "", "9.00": "", "sm_90b": "", "sm_90;ls": "", "native": "",
	} {
		got, err := ParseArch(text)
		assert.Equal(t, want, got, text)
		assert.Equal(t, want == "", err != nil, text)
	}
}

const sampleLog = `In file included from k.cu:1:
my dir/h.h:2:10: fatal error: x.h: No such file or directory
    2 | #include "x.h" // a.cu:1: error: quoted
k.cu(3): warning #177-D: variable "v" was declared but never referenced
k(1).cu(4): catastrophic error: cannot open source file "y.h"
ptxas k.ptx, line 20; error   : Not a name of any known instruction: 'no'
ptxas info    : Used 8 registers
nvcc fatal   : Unknown option '--x'
<command-line>: warning: "A" redefined
1 error detected in the compilation of "k.cu".
`

func TestLogsOfEveryToolAreParsed(t *testing.T) {
	assert.Equal(t, []Diagnostic{
		{"my dir/h.h", 2, SeverityError, "x.h: No such file or directory"},
		{"k.cu", 3, SeverityWarning, `variable "v" was declared but never referenced`},
		{"k(1).cu", 4, SeverityError, `cannot open source file "y.h"`},
		{"k.ptx", 20, SeverityError, "Not a name of any known instruction: 'no'"},
		{"", 0, SeverityError, "Unknown option '--x'"},
		{"", 0, SeverityWarning, `"A" redefined`},
	}, ParseLog(sampleLog))
}

func TestAnErrorAtTheEndOfTheSourceIsAnError(t *testing.T) {
	assert.Equal(t, []Diagnostic{{"", 0, SeverityError, `expected a "}"`}}, ParseLog(`At end of source: error: expected a "}"`))
}

const sampleOptions = `-I a -Ib -I=c --include-path=d,e\,f -isystem s --system-include=t -include x.h --pre-include=y.h -optf o
	-arch sm_90 --gpu-architecture=compute_80 -DA=1,B -D F=max(1,2) --define-macro=T=pair<a,b> -DGONE(x)=1 -UGONE -UC -DC=2
	-Xcompiler -Ihost -O3 -march=native`

func TestOptionsAreSplitInEverySpelling(t *testing.T) {
	got, err := SplitOptions(strings.Fields(sampleOptions))
	require.NoError(t, err)
	assert.Equal(t, Options{
		Include: []string{"a", "b", "c", "d", "e,f"}, SystemInclude: []string{"s", "t"}, Forced: []string{"x.h", "y.h"},
		Defines: []string{"A=1", "B", "F=max(1,2)", "T=pair<a,b>", "C=2"}, OptionFiles: []string{"o"},
		Archs: []string{"sm_90", "compute_80"}, Rest: []string{"-UGONE", "-UC", "-Xcompiler", "-Ihost", "-O3", "-march=native"},
	}, got)
	_, err = SplitOptions([]string{"-I"})
	assert.ErrorContains(t, err, "-I needs a value")
}

func TestOnlyKnownHarmlessOptionsAreTransparent(t *testing.T) {
	for _, line := range []string{
		"", "--use_fast_math -O3 -std=c++17 --std c++20 -m64 -lineinfo -maxrregcount 32 -UX", "-Xptxas -v,-dlcm=ca -Xptxas=--opt-level,2",
		"-Xcompiler -fPIC,-Wall,-Wpedantic", "--compiler-options -P", "-Xcudafe --diag_suppress=177", "-default-device",
	} {
		assert.Empty(t, Opaque(strings.Fields(line)), line)
		assert.False(t, SelectsProgram(strings.Fields(line)), line)
	}
	for _, line := range []string{
		"-Xcompiler -I/x", "-Xcompiler -O2,-B/x", "-Xcompiler -Wp,-I/x", `-Xcompiler "-Wp,-I/x"`, "-Xcompiler @f", "-Xcompiler -fplugin=x",
		"-Xptxas -optf=f", "--keep", "-time t", "-o x", "other.cu", "--new-option", "-link", "-march=native", "-std", "-ccbin ./g++",
	} {
		assert.NotEmpty(t, Opaque(strings.Fields(line)), line)
		assert.True(t, SelectsProgram(strings.Fields(line)), line)
	}
	assert.Empty(t, Opaque([]string{"-ccbin", "g++"}))
	assert.True(t, SelectsProgram([]string{"-ccbin", "g++"}))
}

func TestDebugSeesOnlyTheDeviceOptions(t *testing.T) {
	assert.True(t, Debug([]string{"-G"}))
	assert.True(t, Debug([]string{"-O3", "--generate-line-info"}))
	assert.False(t, Debug([]string{"-g", "-Xcompiler", "-G"}))
}

func FuzzOptions(f *testing.F) {
	f.Add(sampleOptions)
	f.Fuzz(func(t *testing.T, line string) {
		words := strings.Fields(line)
		Opaque(words)
		first, err := SplitOptions(words)
		if err != nil {
			return
		}
		again, err := SplitOptions(first.Rest)
		require.NoError(t, err)
		assert.Equal(t, Options{Rest: first.Rest}, again)
	})
}

func FuzzParseLog(f *testing.F) {
	f.Add(sampleLog)
	f.Fuzz(func(t *testing.T, log string) {
		for _, d := range ParseLog(log) {
			assert.Contains(t, log, d.Message)
		}
	})
}

func FuzzParseArch(f *testing.F) {
	f.Add("compute_90a")
	f.Fuzz(func(t *testing.T, text string) {
		if arch, err := ParseArch(text); err == nil {
			assert.Regexp(t, `^sm_\d{2,3}[af]?$`, arch)
		}
	})
}
