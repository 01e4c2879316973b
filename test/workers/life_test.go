package workers

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

func TestAWorkerStartsForAMissAndNeverForAHit(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	first := start(t, compiler.Config{CacheDir: dir, Jobs: 1})
	first.all(valued(small, 1), valued(small, 2))
	pids := workersIn(first.log.String())
	require.Len(t, pids, 1)
	require.NoError(t, first.Close())
	assert.Empty(t, status(pids[0]))

	second := start(t, compiler.Config{CacheDir: dir})
	second.all(valued(small, 1), valued(small, 2))
	assert.Empty(t, workersIn(second.log.String()))
}

// The tests with an endless source run one at a time, since each holds one of the node's slots.

func TestOnlyTheKernelOfALostWorkerFails(t *testing.T) {
	for signal, cause := range map[syscall.Signal]string{syscall.SIGKILL: "it ended with signal: killed", syscall.SIGABRT: "it crashed: SIGABRT"} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Setenv("GODEBUG", "inittrace=1") // what a worker wrote long before is not the cause
			p := start(t, compiler.Config{Jobs: 2, Timeout: time.Minute})
			failed := make(chan error)
			go func() {
				_, err := p.Compile(t.Context(), kernel(endlessSource()))
				failed <- err
			}()
			pid := busyWorker(t, p.log)
			p.all(valued(small, 1)) // not held up by the endless one
			require.NoError(t, syscall.Kill(pid, signal))
			err := <-failed
			require.ErrorContains(t, err, "k.cu")
			require.ErrorContains(t, err, cause)
			p.all(valued(small, 2))
		})
	}
}

func TestAWorkerIsKilledWhenItsCompileIsCancelledOrLate(t *testing.T) {
	p := start(t, compiler.Config{Jobs: 1})
	ctx, cancel := context.WithCancel(t.Context())
	failed := make(chan error)
	go func() {
		_, err := p.Compile(ctx, kernel(endlessSource()))
		failed <- err
	}()
	pid := busyWorker(t, p.log)
	cancel()
	require.ErrorIs(t, <-failed, context.Canceled)
	requireGone(t, pid)
	p.all(valued(small, 1))

	p = start(t, compiler.Config{Timeout: 3 * time.Second})
	_, err := p.Compile(t.Context(), kernel(endlessSource()))
	require.ErrorIs(t, err, compiler.ErrTimeout)
	require.ErrorContains(t, err, "k.cu for sm_90 was still compiling")
	for _, pid := range workersIn(p.log.String()) {
		requireGone(t, pid)
	}
}

func TestAWorkerThatDiedWhileIdleIsReplaced(t *testing.T) {
	t.Parallel()
	p := start(t, compiler.Config{})
	p.all(valued(small, 1))
	pid := workersIn(p.log.String())[0]
	require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	requireGone(t, pid)
	p.all(valued(small, 2))
}

func TestAnIdleWorkerEnds(t *testing.T) {
	t.Parallel()
	p := start(t, compiler.Config{})
	p.all(valued(small, 1))
	requireGone(t, workersIn(p.log.String())[0])
}

func child(t *testing.T, as, source string) (*exec.Cmd, *testenv.Journal) {
	log := new(testenv.Journal)
	cmd := exec.CommandContext(t.Context(), os.Args[0], source, t.TempDir(), testenv.NVRTC(t))
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), role+"="+as), log, log
	return cmd, log
}

func TestNoWorkerOutlivesAParentThatIsKilled(t *testing.T) {
	cmd, log := child(t, "parent", endlessSource())
	require.NoError(t, cmd.Start())
	pid := busyWorker(t, log)
	require.NoError(t, cmd.Process.Kill())
	require.Error(t, cmd.Wait())
	requireGone(t, pid)
}

func TestAProgramThatMakesNoOfferUsesAnInstalledKernelc(t *testing.T) {
	t.Parallel()
	installed, old := t.TempDir(), t.TempDir()
	output, err := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-o", installed, filepath.Join(testenv.Root(), "cmd/kernelc")).CombinedOutput()
	require.NoError(t, err, "%s", output)
	testenv.WriteScript(t, old+"/kernelc", "echo 'Usage: kernelc COMMAND' >&2; exit 2")

	for path, want := range map[string]int{old + ":" + installed: 1, old: 0, "": 0} {
		cmd, log := child(t, "without offer", "#define VALUE 1\n"+small)
		cmd.Env = append(cmd.Env, "PATH="+path)
		require.NoError(t, cmd.Run(), log)
		assert.Len(t, workersIn(log.String()), want, log)
		assert.Equal(t, want, strings.Count(log.String(), "program="+installed), log)
	}
}

// holdings returns a process's open files, its threads, and its own memory in MiB.
func holdings(t *testing.T, pid int) (files, threads, memory int) {
	list, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	require.NoError(t, err)
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	require.NoError(t, err)
	for label, value := range map[string]*int{"\nThreads:": &threads, "\nRssAnon:": &memory} {
		_, rest, _ := strings.Cut(string(text), label)
		_, err := fmt.Sscan(rest, value)
		require.NoError(t, err)
	}
	return len(list), threads, memory >> 10
}

func TestManyCompilesLeakNothing(t *testing.T) {
	rounds := 20
	if testenv.Long() {
		rounds = 1000
	}
	dir := t.TempDir()
	writeHeavy(t, dir, 0)
	p := start(t, compiler.Config{Jobs: 1, MemorySize: 1 << 20})
	compile := func(from, to int) {
		for i := from; i < to; i++ {
			p.all(valued(small, i), heavy(dir, i))
		}
	}
	warmUp := 10 + rounds/10
	compile(0, warmUp)
	pids := append(workersIn(p.log.String()), os.Getpid())
	require.Len(t, pids, 2)
	var before [2][3]int
	for i, pid := range pids {
		before[i][0], before[i][1], before[i][2] = holdings(t, pid)
	}
	compile(warmUp, warmUp+rounds)
	require.Len(t, workersIn(p.log.String()), 1)
	for i, pid := range pids {
		files, threads, memory := holdings(t, pid)
		t.Logf("files, threads and MiB of %s: %v, then %v", []string{"the worker", "its parent"}[i], before[i], []int{files, threads, memory})
		assert.LessOrEqual(t, files, before[i][0]+2)
		assert.LessOrEqual(t, threads, before[i][1]+8)
		assert.LessOrEqual(t, memory, before[i][2]+40)
	}
}
