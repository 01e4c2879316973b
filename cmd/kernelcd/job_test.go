package main

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/config"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

// jobCommand is kernelcd --job on loopback.
func jobCommand(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], append([]string{"--job", "--listen", "127.0.0.1:0"}, args...)...)
	cmd.Env = append(os.Environ(), beServer+"=1", "GORACE=atexit_sleep_ms=0 halt_on_error=1")
	return cmd
}

// A job is a kernelcd --job whose command waits to be ended.
type job struct {
	config.Settings               // as a rank reads them
	cache.Store                   // a rank's tier
	end             func() string // returns the standard error
}

func startJob(t *testing.T, flags ...string) job {
	t.Helper()
	var stderr strings.Builder
	cmd := jobCommand(t, append(flags, "sh", "-c", "env | grep ^KERNELC_JOB; echo; cat")...)
	cmd.Stderr = &stderr
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	for lines := bufio.NewScanner(stdout); lines.Scan() && lines.Text() != ""; {
		name, value, _ := strings.Cut(lines.Text(), "=")
		t.Setenv(name, value)
	}
	t.Setenv("KERNELC_CACHE_DIR", t.TempDir())
	settings, err := config.Read()
	require.NoError(t, err)
	cfg, err := settings.Compiler()
	require.NoError(t, err)
	return job{settings, cfg.Tiers[0].Store, func() string {
		require.NoError(t, stdin.Close())
		require.NoError(t, cmd.Wait(), &stderr)
		return stderr.String()
	}}
}

func TestAJobsServerIsItsOwnAndEndsWithIt(t *testing.T) {
	first, second, key := startJob(t), startJob(t), keyOf("k")
	assert.NotEqual(t, first.JobToken, second.JobToken)
	assert.NotEqual(t, first.JobPin, second.JobPin)
	require.NoError(t, first.Put(t.Context(), key, []byte("cubin")))
	got, err := first.Get(t.Context(), key)
	require.NoError(t, err)
	assert.Equal(t, "cubin", string(got))
	_, err = second.Get(t.Context(), key)
	assert.ErrorIs(t, err, cache.ErrNotFound)

	second.JobToken = first.JobToken
	cfg, err := second.Compiler()
	require.NoError(t, err)
	_, err = cfg.Tiers[0].Store.Get(t.Context(), key)
	assert.ErrorContains(t, err, "refused the token")

	assert.Empty(t, first.end())
	assert.Empty(t, second.end())
	_, err = first.Get(t.Context(), key)
	assert.ErrorContains(t, err, "check that kernelcd --job still runs")
}

func TestADirectoryOutlivesItsJobAndASecondJobRunsWithoutIt(t *testing.T) {
	dir, key := t.TempDir(), keyOf("k")
	first := startJob(t, "--dir", dir)
	require.NoError(t, first.Put(t.Context(), key, []byte("cubin")))
	rival := startJob(t, "--dir", dir)
	require.NoError(t, rival.Put(t.Context(), key, []byte("other")))
	assert.Contains(t, rival.end(), "is held by process")
	assert.Empty(t, first.end())
	assert.NoFileExists(t, filepath.Join(dir, "tokens"))

	next := startJob(t, "--dir", dir)
	got, err := next.Get(t.Context(), key)
	require.NoError(t, err)
	assert.Equal(t, "cubin", string(got))
	assert.Empty(t, next.end())
}

func TestAJobWhosePortIsTakenStillRuns(t *testing.T) {
	first := startJob(t)
	defer first.end()
	out, err := jobCommand(t, "--listen", strings.TrimPrefix(first.JobURLs[0], "https://"), "echo", "ran").CombinedOutput()
	require.NoError(t, err)
	assert.Regexp(t, `^kernelc: warning: the job runs without a server.*address already in use.*\nran\n$`, string(out))
}

func TestAJobExitsWithItsCommandsStatus(t *testing.T) {
	bare := testenv.WriteFile(t, filepath.Join(t.TempDir(), "bare"), "exit $1\n")
	require.NoError(t, os.Chmod(bare, 0o700))
	for want, args := range map[int][]string{
		0:   {"--", "true", "--version"},
		7:   {"sh", "-c", "exit 7"},
		9:   {bare, "9"},
		126: {t.TempDir()},
		127: {"no-such-program"},
		137: {"sh", "-c", "kill -KILL $$"},
	} {
		cmd := jobCommand(t, args...)
		out, _ := cmd.CombinedOutput()
		assert.Equal(t, want, cmd.ProcessState.ExitCode(), "%q: %s", args, out)
	}
}

func TestAJobsCommandGetsSignalsAndDescriptors(t *testing.T) {
	read, write, err := os.Pipe()
	require.NoError(t, err)
	defer read.Close()
	cmd := jobCommand(t, "sh", "-c", `for s in HUP USR1 USR2; do trap "echo $s >&3" $s; done; trap 'exit 5' TERM
		echo ready >&3; while kill -0 $PPID; do sleep 0.02; done`)
	cmd.ExtraFiles = []*os.File{write}
	// nohup leaves SIGHUP ignored, so that the shell cannot trap it.
	cmd.Args = append([]string{"nohup"}, cmd.Args...)
	cmd.Path, err = exec.LookPath("nohup")
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	require.NoError(t, write.Close())

	lines := bufio.NewReader(read)
	for _, step := range []struct {
		await string
		send  syscall.Signal
	}{{"ready", syscall.SIGUSR1}, {"USR1", syscall.SIGUSR2}, {"USR2", syscall.SIGHUP}} {
		line, _ := lines.ReadString('\n')
		require.Equal(t, step.await+"\n", line)
		require.NoError(t, cmd.Process.Signal(step.send))
	}
	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	rest, _ := io.ReadAll(lines)
	assert.Empty(t, string(rest))
	assert.EqualError(t, cmd.Wait(), "exit status 5")
}
