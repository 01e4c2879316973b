package dropin

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/nvidia/cmdline"
)

// What the two clients run.
const (
	pycudaLine = "--cubin -arch sm_90 -I/site-packages/pycuda/cuda kernel.cu"
	cupyLine   = "-gencode=arch=compute_90,code=sm_90 --cubin --std=c++17 -I/cupy/include -DCUPY_X=1 -ftz=true /tmp/t/0a1b.cu"
)

func TestTheClientsCommandLinesAreUnderstood(t *testing.T) {
	t.Parallel()
	for line, output := range map[string]string{pycudaLine: "./kernel.cubin", cupyLine: "./0a1b.cubin"} {
		c, err := parse(strings.Fields(line))
		require.NoError(t, err)
		assert.Equal(t, output, c.output)
		assert.Equal(t, "sm_90", c.request.Arch)
		assert.Equal(t, compiler.Cubin, c.request.Emit)
	}
}

func TestDoubtfulCommandLinesAreDeclined(t *testing.T) {
	t.Parallel()
	for _, extra := range []string{
		"other.cu", "-c", "-MD", "-dc", "--keep", "-dryrun", "-v", "-dlink", "--cubin=1", "-arch=native", "-code=sm_90", "-arch=sm_90 -code=sm_90",
		"-arch=sm_80 -gencode=arch=compute_90,code=sm_90", "-gencode=x", "-x c++", "-o -", "-o a -odir b", "-Xcompiler -B/x",
		"-Xcompiler -DA=[x]", "-DA=`x`", `-DA=1\n`, `-DA="1,2`, "-DA,,B", "-I$HOME", "-optf /dev/stdin", "-optf absent", "-o",
	} {
		_, err := parse(strings.Fields("-cubin k.cu " + extra))
		assert.Error(t, err, extra)
	}
}

func FuzzParse(f *testing.F) {
	for _, line := range []string{pycudaLine, cupyLine, "-E k.cu -DA=1,B -UA -Xcompiler -P", "-fatbin -arch=compute_80 -code=sm_80 k.cu -o x", "-V"} {
		f.Add(strings.ReplaceAll(line, " ", "\x00"))
	}
	f.Fuzz(func(t *testing.T, line string) {
		if strings.Contains(line, "opt") {
			t.Skip("it might name a file of options to read")
		}
		c, err := parse(strings.Split(line, "\x00"))
		if err != nil || c.version {
			return
		}
		// The compiler must find nothing left to interpret.
		parsed, err := cmdline.Parse(c.request.Options)
		require.NoError(t, err)
		options := parsed.Split()
		assert.Empty(t, options.Rest.Opaque())
		assert.Empty(t, options.Archs)
		assert.False(t, strings.ContainsAny(strings.ReplaceAll(strings.Join(c.request.Options, ""), `\,`, "")+c.request.File, "$`\\\n"))
	})
}
