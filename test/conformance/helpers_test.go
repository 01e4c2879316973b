package conformance

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/nvidia/toolkit"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

// bin holds the programs that the tests build.
var bin string

func TestMain(m *testing.M) {
	var err error
	if bin, err = os.MkdirTemp("", "kernelc-conformance"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(bin)
	m.Run()
}

var buildPrograms = sync.OnceValue(func() error {
	readme, err := os.ReadFile(testenv.Root() + "/README.md")
	if err != nil {
		return err
	}
	_, program, _ := strings.Cut(string(readme), "```go\nfunc main() {")
	program, _, _ = strings.Cut(program, "```")
	program = `package main; import ("context"; "fmt"; "log"; "github.com/kernelc/kernelc/compiler"); func main() {` + program
	if err := os.WriteFile(bin+"/readme.go", []byte(program), 0o644); err != nil {
		return err
	}
	for _, argv := range [][]string{
		{"go", "build", "-buildvcs=false", "-o", bin + "/kernelc", "./cmd/kernelc"},
		{"go", "build", "-o", bin + "/readme", bin + "/readme.go"},
		{"gcc", "-o", bin + "/plain_nvrtc", "test/conformance/testdata/plain_nvrtc.c", "-ldl"},
	} {
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Dir = testenv.Root()
		if text, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%v: %w\n%s", cmd, err, text)
		}
	}
	return nil
})

func program(t *testing.T, name string) string {
	require.NoError(t, buildPrograms())
	return filepath.Join(bin, name)
}

// An installation is CUDA as some user has it, with a cache of its own.
type installation struct {
	release string
	root    string   // of the real files
	env     []string // by which it is found
	cache   string
}

// installed returns a toolkit of .tools, found through CUDA_HOME.
func installed(t *testing.T, release string) installation {
	name := map[string]string{"12.9": "cuda12", "13.0": "cuda13", "13.4": "nvrtc13.4"}[release]
	if name == "" {
		name = "cuda" + release
	}
	root := testenv.Prefix(t, name)
	return installation{release, root, []string{"CUDA_HOME=" + root, "PATH=/usr/bin:/bin"}, t.TempDir()}
}

func (in installation) before(release string) bool {
	return toolkit.CompareVersions(in.release, release) < 0
}

// open returns a Compiler that fails the test if it warns. A second one is like a new process.
func (in installation) open(t *testing.T) *compiler.Compiler {
	var warnings bytes.Buffer
	logger := slog.New(slog.NewTextHandler(&warnings, &slog.HandlerOptions{Level: slog.LevelWarn}))
	c, err := compiler.New(compiler.Config{CacheDir: in.cache, Env: in.env, Logger: logger})
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, c.Close())
		assert.NotContains(t, warnings.String(), "not stored")
	})
	return c
}

// twice requires that some work is compiled by this release, and then hits.
func (in installation) twice(t *testing.T, work func(*compiler.Compiler) (*compiler.Artifact, error)) *compiler.Artifact {
	t.Helper()
	first, err := work(in.open(t))
	require.NoError(t, err)
	second, err := work(in.open(t))
	require.NoError(t, err)
	require.Equal(t, []compiler.Origin{compiler.Compiled, compiler.Local}, []compiler.Origin{first.Origin, second.Origin})
	require.True(t, strings.HasPrefix(first.Version, in.release+"."), first.Version)
	require.Equal(t, first.Image, second.Image)
	return first
}

func (in installation) compile(t *testing.T, req compiler.Request) *compiler.Artifact {
	t.Helper()
	return in.twice(t, func(c *compiler.Compiler) (*compiler.Artifact, error) { return c.Compile(t.Context(), req) })
}

func (in installation) refusal(t *testing.T, req compiler.Request) string {
	t.Helper()
	_, err := in.open(t).Compile(t.Context(), req)
	var refused *compiler.CompileError
	require.ErrorAs(t, err, &refused)
	return refused.Error()
}

func (in installation) environ() []string {
	return append([]string{"KERNELC_CONFIG=/dev/null", "KERNELC_CACHE_DIR=" + in.cache, "XDG_CACHE_HOME=" + in.cache + "/xdg"}, in.env...)
}

// run requires that a program succeeds, and returns all that it printed.
func (in installation) run(t *testing.T, argv ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Env = in.environ()
	text, err := cmd.CombinedOutput()
	require.NoError(t, err, "%v\n%s", cmd, text)
	return string(text)
}

// output runs a compiler whose arguments end in -o, and returns what it wrote.
func (in installation) output(t *testing.T, argv ...string) []byte {
	t.Helper()
	path := t.TempDir() + "/output"
	in.run(t, append(argv, path)...)
	return read(t, path)
}

// plain returns the cubin that a back end's compiler makes of a file when it is called directly.
func (in installation) plain(t *testing.T, backend compiler.Backend, file string, options ...string) []byte {
	t.Helper()
	tc, err := in.open(t).Toolchain(t.Context(), backend)
	require.NoError(t, err)
	options = append(options, "-arch=sm_90")
	if backend == compiler.NVCC {
		return in.output(t, append(append([]string{tc.Path, "-cubin", file}, options...), "-o")...)
	}
	path, dir := t.TempDir()+"/output", filepath.Dir(tc.Path)
	in.env = append([]string{"LD_LIBRARY_PATH=" + dir}, in.env...)
	in.run(t, append([]string{program(t, "plain_nvrtc"), tc.Path, file, path, "-I" + dir + "/../include", "-I" + dir + "/../include/cccl"}, options...)...)
	return read(t, path)
}

func read(t *testing.T, path string) []byte {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

// machineCode returns the code of one kernel of a cubin.
func machineCode(t *testing.T, cubin []byte, symbol string) []byte {
	t.Helper()
	cubin = bytes.Clone(cubin)
	binary.LittleEndian.PutUint32(cubin[20:], uint32(elf.EV_CURRENT)) // CUDA 12 has its own version there
	file, err := elf.NewFile(bytes.NewReader(cubin))
	require.NoError(t, err)
	section := file.Section(".text." + symbol)
	require.NotNil(t, section, symbol)
	code, err := section.Data()
	require.NoError(t, err)
	require.NotEmpty(t, code)
	return code
}
