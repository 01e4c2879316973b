package mpitest

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/mpi"
)

const (
	rankVariable   = "KERNELC_TEST_RANK"
	parentVariable = "KERNELC_TEST_PARENT"
)

// parent is what a test tells the copies of itself that it starts as ranks.
type parent struct {
	Launcher  Launcher
	SharedDir string
	Call      int    // which of the test's calls of Spawn this is
	Finished  string // where each rank leaves a file once it has passed
}

var ownParent = sync.OnceValues(func() (p parent, ok bool) {
	return p, json.Unmarshal([]byte(os.Getenv(parentVariable)), &p) == nil
})

// InRank reports whether this process is a rank started by [Launcher.Test] or
// [Launcher.Spawn]. Set-up that must happen only once is guarded by it.
func InRank() bool {
	_, ok := ownParent()
	return ok
}

// Rank returns the number that the launcher gave this rank. It needs no MPI.
func Rank() int {
	rank, _ := strconv.Atoi(os.Getenv(rankVariable))
	return rank
}

type testState struct {
	sharedDir string
	calls     int
}

var states sync.Map // of testing.TB to *testState

func stateOf(t testing.TB) *testState {
	state, loaded := states.LoadOrStore(t, new(testState))
	if !loaded {
		t.Cleanup(func() { states.Delete(t) })
	}
	return state.(*testState)
}

// SharedDir returns a temporary directory that is the same in a test and in all
// the ranks that it starts, on every node. t.TempDir is private to each process.
func SharedDir(t testing.TB) string {
	t.Helper()
	if p, ok := ownParent(); ok {
		return p.SharedDir
	}
	state := stateOf(t)
	if state.sharedDir == "" {
		state.sharedDir = t.TempDir()
	}
	return state.sharedDir
}

// Test runs body on every rank of a job, between mpi.Init and Finalize, and
// fails if any rank does.
//
// Each rank is a new copy of the test binary that runs this one test from its
// top. It passes over the test's earlier jobs and ends after body, so code
// before the call runs in every process (see [InRank] and [SharedDir]), and
// code after the test's last job only in the parent.
func (l Launcher) Test(t *testing.T, job Job, body func(t *testing.T, world *mpi.Comm)) Result {
	t.Helper()
	return l.Spawn(t, job, func(t *testing.T) {
		j, err := mpi.Init(t.Context(), mpi.Config{Library: os.Getenv("KERNELC_MPI_LIB")})
		require.NoError(t, err)
		t.Cleanup(func() { // after the body's own, which may still need MPI
			if !t.Failed() {
				require.NoError(t, j.Finalize(context.Background()))
			}
		})
		body(t, j.World())
	})
}

// Spawn is [Launcher.Test] for a body that starts MPI itself, or not at all.
func (l Launcher) Spawn(t *testing.T, job Job, body func(t *testing.T)) Result {
	t.Helper()
	result, passed := l.spawn(t, job, body)
	if !InRank() {
		require.True(t, result.ExitCode == 0 && passed == job.Ranks, "%d of %d ranks passed: %v", passed, job.Ranks, result)
	}
	return result
}

// Try is [Launcher.Spawn] for a job that is meant to end badly: the caller judges the result.
func (l Launcher) Try(t *testing.T, job Job, body func(t *testing.T)) Result {
	t.Helper()
	result, _ := l.spawn(t, job, body)
	return result
}

func (l Launcher) spawn(t *testing.T, job Job, body func(t *testing.T)) (result Result, passed int) {
	t.Helper()
	state := stateOf(t)
	state.calls++
	if p, ok := ownParent(); ok {
		if p.Call == state.calls {
			p.beRank(t, body)
		}
		return Result{}, 0
	}

	p := parent{Launcher: l, SharedDir: SharedDir(t), Call: state.calls, Finished: t.TempDir()}
	encoded, err := json.Marshal(p)
	require.NoError(t, err)
	// The race detector would otherwise sleep for a second in every rank.
	job.Env = slices.Concat([]string{parentVariable + "=" + string(encoded), "GORACE=atexit_sleep_ms=0 " + os.Getenv("GORACE")}, job.Env)
	self, err := os.Executable()
	require.NoError(t, err)
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	result = l.Run(t, job, self, "-test.v", "-test.run="+pattern)
	finished, err := os.ReadDir(p.Finished)
	require.NoError(t, err)
	return result, len(finished)
}

// beRank runs body and ends the test.
func (p parent) beRank(t *testing.T, body func(t *testing.T)) {
	t.Helper()
	returned := false
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("this was rank %d", Rank())
		} else if returned {
			require.NoError(t, os.WriteFile(filepath.Join(p.Finished, strconv.Itoa(Rank())), nil, 0o644))
		}
	})
	body(t)
	returned = true
	t.SkipNow()
}
