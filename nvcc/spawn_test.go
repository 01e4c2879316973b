package nvcc

import (
	"context"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/spawn"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

const childVariable = "KERNELC_TEST_CHILD"

// child returns a command that runs the calling test alone in a new process,
// with value in childVariable, behind any prefix.
func child(t *testing.T, value string, prefix ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	args := slices.Concat(prefix, []string{self, "-test.run=^" + t.Name() + "$"})
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Env = append(os.Environ(), childVariable+"="+value)
	return cmd
}

// inChild reruns a test that changes the whole process, and reports whether this is that rerun.
func inChild(t *testing.T, prefix ...string) bool {
	t.Helper()
	if os.Getenv(childVariable) != "" {
		return true
	}
	t.Parallel()
	text, err := child(t, "1", prefix...).CombinedOutput()
	require.NoError(t, err, "%s", text)
	return false
}

func TestOutcomesAreRightWhenSIGCHLDIsIgnored(t *testing.T) {
	if !inChild(t) {
		return
	}
	signal.Ignore(syscall.SIGCHLD)
	require.ErrorIs(t, exec.CommandContext(t.Context(), "true").Run(), syscall.ECHILD)
	toolchain := realToolchain(t)
	assert.NotEmpty(t, toolchain.Version)
	compile(t, toolchain, textJob(t, cuda.Cubin, saxpy))
	assert.Contains(t, failure[*cuda.CompileError](t, toolchain, textJob(t, cuda.Cubin, "#error stop")).Log, "stop")
	assert.ErrorContains(t, failure[*cuda.ToolchainError](t, onCompile(t, "exit 5"), textJob(t, cuda.Cubin, saxpy)), "exit status 5")

	var all sync.WaitGroup
	for i := range 100 {
		c := command{args: []string{"sh", "-c", "echo $0; exit $0", strconv.Itoa(i)}, env: environ(), scratch: t.TempDir()}
		all.Go(func() {
			r, err := c.run(t.Context())
			assert.NoError(t, err)
			assert.Equal(t, result{strconv.Itoa(i) + "\n", i}, r)
		})
	}
	all.Wait()
	assert.True(t, signal.Ignored(syscall.SIGCHLD))
}

func TestChildrenInheritNothing(t *testing.T) {
	if !inChild(t, "sh", "-c", `trap '' HUP INT TSTP; exec "$@"`, "sh") {
		return
	}
	signal.Ignore(syscall.SIGPIPE, syscall.SIGCHLD)
	runtime.LockOSThread()
	require.NoError(t, unix.PthreadSigmask(unix.SIG_BLOCK, &unix.Sigset_t{Val: [16]uint64{1 << (unix.SIGUSR1 - 1)}}, nil))
	for _, fd := range []int{3, 200} {
		_, err := unix.FcntlInt(1, unix.F_DUPFD, fd)
		require.NoError(t, err)
	}
	before := spawn.IgnoredSignals()
	run := func(args ...string) string {
		r, err := command{args: args, env: Environ(environ("OMPI_COMM_WORLD_RANK=3")), scratch: t.TempDir()}.run(t.Context())
		require.NoError(t, err)
		return r.output
	}
	assert.Equal(t, "0\n1\n2\n3\n", run("ls", "/proc/self/fd"), "3 is the directory being listed")
	assert.Regexp(t, testenv.DefaultSignals, run("cat", "/proc/self/status"))
	assert.NotContains(t, run("env"), "OMPI_")
	assert.Equal(t, before, spawn.IgnoredSignals())
}

func TestChildrenRunOnTheJobsCPUs(t *testing.T) {
	t.Parallel()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, after unix.CPUSet
	require.NoError(t, unix.SchedGetaffinity(0, &before))
	cpu := 0
	for !before.IsSet(cpu) {
		cpu++
	}
	job := textJob(t, cuda.Cubin, saxpy)
	job.CPUs = []int{cpu}
	e := failure[*cuda.ToolchainError](t, onCompile(t, "grep Cpus_allowed_list /proc/self/status; exit 1"), job)
	assert.Equal(t, "Cpus_allowed_list:\t"+strconv.Itoa(cpu)+"\n", e.Output)
	require.NoError(t, unix.SchedGetaffinity(0, &after))
	assert.Equal(t, before, after)
}

// stalling returns a toolchain whose compile starts a stubborn grandchild, notes
// its process ID in dir and waits.
func stalling(t *testing.T, dir string, prefix ...string) *Toolchain {
	t.Helper()
	return onCompile(t, `trap '' TERM; `+strings.Join(prefix, " ")+` sh -c 'echo $$ >$0/new; mv $0/new $0/pid; exec sleep 600' `+dir+` & wait`)
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, time.Minute, 5*time.Millisecond)
}

// killAndWatch waits for a stalling compile, calls kill, and expects nothing to be left.
func killAndWatch(t *testing.T, dir string, kill func()) {
	t.Helper()
	eventually(t, func() bool { return unix.Access(dir+"/pid", unix.F_OK) == nil })
	pid := strings.TrimSpace(readFile(t, dir+"/pid"))
	kill()
	eventually(t, func() bool {
		status, err := os.ReadFile("/proc/" + pid + "/status")
		left, _ := filepath.Glob(dir + "/kernelc-nvcc-*")
		return (err != nil || strings.Contains(string(status), "zombie")) && len(left) == 0
	})
}

func TestTheWholeTreeDiesWithTheContext(t *testing.T) {
	t.Parallel()
	for _, prefix := range []string{"", "timeout 600"} { // which makes a process group of its own
		dir := t.TempDir()
		toolchain, job := stalling(t, dir, prefix), textJob(t, cuda.Cubin, saxpy)
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error, 1)
		go func() {
			_, err := toolchain.Compile(ctx, environ("TMPDIR="+dir), job)
			done <- err
		}()
		killAndWatch(t, dir, cancel)
		assert.ErrorIs(t, <-done, context.Canceled)
	}
}

func TestTheWholeTreeDiesWithItsParent(t *testing.T) {
	t.Parallel()
	if dir := os.Getenv(childVariable); dir != "" {
		compile(t, stalling(t, dir), textJob(t, cuda.Cubin, saxpy), "TMPDIR="+dir)
		return
	}
	dir := t.TempDir()
	cmd := child(t, dir)
	cmd.Env = append(cmd.Env, "TMPDIR="+dir)
	require.NoError(t, cmd.Start())
	killAndWatch(t, dir, func() { require.NoError(t, cmd.Process.Kill()) })
	assert.Error(t, cmd.Wait())
}

func TestScratchMayForbidExecution(t *testing.T) {
	unshare := []string{"unshare", "-rm"}
	if os.Getenv(childVariable) == "" && exec.CommandContext(t.Context(), "unshare", "-rm", "true").Run() != nil {
		t.Skip("this system allows no user namespaces")
	}
	if !inChild(t, unshare...) {
		return
	}
	dir := t.TempDir()
	require.NoError(t, unix.Mount("tmpfs", dir, "tmpfs", unix.MS_NOEXEC, ""))
	defer func() { assert.NoError(t, unix.Unmount(dir, 0)) }()
	compile(t, identify(t, realToolchain(t).Path, "TMPDIR="+dir), textJob(t, cuda.Cubin, saxpy), "TMPDIR="+dir)
}
