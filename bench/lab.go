package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/kernelc/kernelc/compiler"
)

const (
	arch       = "sm_90"
	outputFile = "out.cubin"
)

// A lab holds what the benchmarks share: the tools, a scratch directory and the results.
type lab struct {
	quick, cpu    bool
	library       string
	root, scratch string
	kernelc, nvcc string
	// env has nvcc on the PATH, and none of the user's settings for any cache.
	env  []string
	dirs int

	rows     []row
	sections []string
}

// open completes a lab that has only its flags.
func (l *lab) open(ctx context.Context) {
	l.root = must(os.Getwd())
	if _, err := os.Stat(l.testdata("saxpy.cu")); err != nil {
		check(errors.New("run the benchmarks from the root of the repository"))
	}
	if l.nvcc == "" {
		l.nvcc = l.tool("cuda13", "nvcc")
	} else {
		l.nvcc = must(filepath.Abs(l.nvcc))
	}
	l.scratch = must(os.MkdirTemp("", "kernelc-bench-"))
	l.env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return slices.ContainsFunc([]string{"KERNELC_", "CCACHE_", "SCCACHE_", "NVCC_", "CUDA_HOME=", "CUDA_PATH=", "PATH="},
			func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
	})
	l.env = append(l.env, "PATH="+filepath.Dir(l.nvcc)+":"+os.Getenv("PATH"), "XDG_CONFIG_HOME="+l.scratch)

	if l.kernelc != "" {
		l.kernelc = must(filepath.Abs(l.kernelc))
		return
	}
	l.kernelc = filepath.Join(l.scratch, "kernelc")
	if output, err := exec.CommandContext(ctx, "go", "build", "-o", l.kernelc, "./cmd/kernelc").CombinedOutput(); err != nil {
		check(errors.Join(fmt.Errorf("build kernelc: %w\n%s", err, output), os.RemoveAll(l.scratch)))
	}
}

// tool finds a program in an environment under .tools, or else on the PATH.
func (l *lab) tool(prefix, name string) string {
	if dir, err := filepath.EvalSymlinks(filepath.Join(l.root, ".tools", prefix, "bin")); err == nil {
		return filepath.Join(dir, name)
	}
	path, err := exec.LookPath(name)
	if err != nil {
		check(fmt.Errorf("%s is missing; run scripts/tools.sh bench", name))
	}
	return path
}

func (l *lab) testdata(name string) string { return filepath.Join(l.root, "testdata", name) }

// path returns a new name in the scratch directory.
func (l *lab) path(name string) string {
	l.dirs++
	return filepath.Join(l.scratch, fmt.Sprintf("%d-%s", l.dirs, name))
}

func writeFile(path, text string) { check(os.WriteFile(path, []byte(text), 0o644)) }

func (l *lab) rounds(full int) int {
	if l.quick {
		return max(1, full/10)
	}
	return full
}

func (l *lab) longRounds() int { return l.rounds(*longRounds) }

func (l *lab) add(rows ...row) { l.rows = append(l.rows, rows...) }

func (l *lab) command(ctx context.Context, env []string, argv ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = l.scratch, slices.Concat(l.env, env)
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

// timed runs a command to its end, and returns its standard output. No command
// finds the output of an earlier one, which kernelc would not write again.
func timed(cmd *exec.Cmd) ([]byte, time.Duration, error) {
	os.Remove(filepath.Join(cmd.Dir, outputFile))
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	start := time.Now()
	if err := cmd.Run(); err != nil {
		return stdout.Bytes(), 0, fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return stdout.Bytes(), time.Since(start), nil
}

// process is the trial of a command that need only succeed.
func (l *lab) process(ctx context.Context, env []string, argv ...string) trial {
	return func() time.Duration {
		_, elapsed, err := timed(l.command(ctx, env, argv...))
		check(err)
		return elapsed
	}
}

// nvccArgs are those of a plain compile of file.
func nvccArgs(file string, more ...string) []string {
	return append([]string{"-cubin", "-arch=" + arch, file, "-o", outputFile}, more...)
}

func (l *lab) plainNVCC(ctx context.Context, file string, more ...string) trial {
	return l.process(ctx, nil, append([]string{l.nvcc}, nvccArgs(file, more...)...)...)
}

// compile runs `kernelc compile`, and fails unless the artifact has the given origin.
func (l *lab) compile(ctx context.Context, cacheDir string, want compiler.Origin, args ...string) (*os.ProcessState, time.Duration) {
	cmd := l.command(ctx, []string{"KERNELC_CACHE_DIR=" + cacheDir},
		append([]string{l.kernelc, "compile", "--arch", arch, "-o", outputFile}, args...)...)
	output, elapsed, err := timed(cmd)
	check(err)
	if !bytes.Contains(output, []byte(want)) {
		check(fmt.Errorf("%s: want origin %s, got %s", cmd, want, output))
	}
	return cmd.ProcessState, elapsed
}

// warmIn times a `kernelc warm --json` command, which must compile the given number of kernels.
func (l *lab) warmIn(ctx context.Context, cacheDir string, kernels int, argv ...string) time.Duration {
	cmd := l.command(ctx, []string{"KERNELC_CACHE_DIR=" + cacheDir}, argv...)
	output, elapsed, err := timed(cmd)
	check(err)
	var got struct{ Compiled int }
	if err := json.Unmarshal(output, &got); err != nil || got.Compiled != kernels {
		check(fmt.Errorf("%s: want %d compiles, got %s", cmd, kernels, output))
	}
	return elapsed
}

// section runs a command in the repository and keeps what it prints.
func (l *lab) section(ctx context.Context, title string, argv ...string) {
	cmd := l.command(ctx, nil, argv...)
	cmd.Dir, cmd.Env = l.root, nil
	output, _, err := timed(cmd)
	command := strings.ReplaceAll(strings.Join(append([]string{filepath.Base(argv[0])}, argv[1:]...), " "), l.kernelc, "bin/kernelc")
	l.sections = append(l.sections, fmt.Sprintf("\n## %s\n\n`%s`\n\n```\n%s\n```\n", title, command, bytes.TrimSpace(output)))
	check(err)
}

// describe names the hardware and the tools.
func (l *lab) describe(ctx context.Context) string {
	after := func(text []byte, label string) string {
		_, rest, _ := strings.Cut(string(text), label)
		line, _, _ := strings.Cut(rest, "\n")
		return strings.Trim(line, " \t:")
	}
	// What cannot be read is left blank.
	cpu, _ := os.ReadFile("/proc/cpuinfo")
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	version, _, _ := timed(l.command(ctx, nil, l.nvcc, "--version"))
	text := fmt.Sprintf("%d cores of %s (%s), Linux %s, nvcc %s, %s. Times are medians.",
		runtime.NumCPU(), after(cpu, "model name"), runtime.GOARCH, bytes.TrimSpace(kernel), after(version, ", V"), runtime.Version())
	if l.quick {
		text += " With -quick they rest on too few samples to quote."
	}
	return text
}
