package doctor

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/config"
	"github.com/kernelc/kernelc/internal/app/standin"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

// TestMain lets the test binary play a doctor, in an environment of its own, and that doctor's probes.
func TestMain(m *testing.M) {
	var err error
	switch role := os.Args[len(os.Args)-1]; role {
	case "probe":
		err = Serve(context.Background(), os.Stdin, os.Stdout)
	case "--version": // through a mirror of nvcc
		err = syscall.Exec(os.Args[2], os.Args[2:], os.Environ())
	case "libnvrtc":
		var cfg compiler.Config
		if cfg, err = config.Load(); err == nil {
			err = standin.Serve(context.Background(), 0, cfg)
		}
	case "node", "job":
		opts := Options{MPI: role == "job", ProbeArgs: []string{"probe"}}
		opts.Timeout, _ = time.ParseDuration(cmp.Or(os.Getenv("TIMEOUT"), "2m"))
		if opts.Settings, err = config.Read(); err != nil {
			opts.SettingsError, err = err.Error(), nil
		}
		if report := Examine(context.Background(), opts); report != nil {
			err = json.NewEncoder(os.Stdout).Encode(report)
		}
	default:
		m.Run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// bare returns an environment that leads to no tool, GPU or cache but the system's own.
func bare(t *testing.T) []string {
	t.Helper()
	return []string{"HOME=" + t.TempDir(), "PATH=/nonexistent", "CUDA_VISIBLE_DEVICES=", "GORACE=atexit_sleep_ms=0"}
}

// withoutToolkit makes an examination quick where compilers are not the subject.
func withoutToolkit() []string {
	return []string{"KERNELC_NVCC=/nonexistent", "KERNELC_NVRTC=/nonexistent"}
}

// hostPATH leads to gcc.
func hostPATH() string { return "PATH=" + os.Getenv("PATH") }

// examine runs a doctor with env added to bare, behind the given command if any.
func examine(t *testing.T, env []string, wrapper ...string) *Report {
	t.Helper()
	argv := slices.Concat(wrapper, []string{self(t), "node"})
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Env = append(bare(t), env...)
	out, err := cmd.Output()
	require.NoError(t, err)
	return parse(t, string(out))
}

func self(t *testing.T) string {
	t.Helper()
	path, err := os.Executable()
	require.NoError(t, err)
	return path
}

// parse also checks what holds for every report.
func parse(t *testing.T, text string) *Report {
	t.Helper()
	r := new(Report)
	require.NoError(t, json.Unmarshal([]byte(text), r), text)
	var shown strings.Builder
	require.NoError(t, r.WriteText(&shown))
	t.Log("\n" + shown.String())
	for _, c := range r.Checks {
		assert.NotEmpty(t, c.Summary, c.Name)
		assert.True(t, c.Remedy != "" || c.Status == OK || c.Status == Note, "%s has no remedy", c.Name)
	}
	return r
}

// expect checks the status of the named check, and that its text has every one of the phrases.
func expect(t *testing.T, checks []Check, name string, status Status, phrases ...string) {
	t.Helper()
	i := slices.IndexFunc(checks, func(c Check) bool { return c.Name == name })
	require.NotEqual(t, -1, i, "no check named %s", name)
	var text strings.Builder
	checks[i].write(&text)
	assert.Equal(t, status, checks[i].Status, text.String())
	for _, phrase := range phrases {
		assert.Contains(t, text.String(), phrase)
	}
}

func program(t *testing.T, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		testenv.Missing(t, name)
	}
	return path
}

// library builds C source as a shared library of the given name, in a new directory.
func library(t *testing.T, name, source string, flags ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	cmd := exec.CommandContext(t.Context(), program(t, "gcc"), append([]string{"-shared", "-fPIC", "-o", path, "-xc", "-", "-xnone"}, flags...)...)
	cmd.Stdin = strings.NewReader(source)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return path
}
