package mpitest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kballard/go-shellquote"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

// A Job says how to run something on several ranks.
type Job struct {
	Ranks int
	// Nodes, if set, deals the ranks in equal blocks to that many pretend nodes,
	// named node0, node1 and so on. Each has its own /tmp, which lasts as long as
	// the test (see [NodeTemp]). They all see the test's temporary directories and
	// whatever else under /tmp the job's arguments and environment mention. Under
	// Open MPI and MVAPICH they have a network of their own and cannot reach the
	// test's servers.
	Nodes int
	// Env is added to this process's environment, and RankEnv to that.
	Env     []string
	RankEnv func(rank int) []string
	Dir     string
	// Flags are further options for the launcher.
	Flags []string
	// Around is a command that is given the launcher's command line to run.
	Around []string
	// Timeout is when the job is killed and the test fails: by default 2 minutes.
	Timeout time.Duration
}

// A Result is what a job printed, all ranks together, and how it ended.
type Result struct {
	Stdout, Stderr string
	ExitCode       int
}

func (r Result) String() string {
	return fmt.Sprintf("exit status %d\nstdout:\n%s\nstderr:\n%s", r.ExitCode, r.Stdout, r.Stderr)
}

// lostRace is what Open MPI prints on a busy machine, when a child has set its own group and gone on before its parent could.
var lostRace = regexp.MustCompile(`(?m)^\[.*\] plm:[rs]sh: Warning: setpgid\(\d+,\d+\) failed in parent .*\n`)

// Run runs a command on every rank. It fails the test only if the job cannot
// start or does not end in time.
func (l Launcher) Run(t testing.TB, job Job, argv ...string) Result {
	t.Helper()
	require.Positive(t, job.Ranks, "a job needs ranks")
	scratch := t.TempDir()
	script := rankScript(job)
	command := slices.Concat([]string{l.Path}, l.flags(job), job.Flags,
		[]string{"-n", strconv.Itoa(job.Ranks), testenv.WriteScript(t, filepath.Join(scratch, "rank"), script)}, argv)
	marker := "KERNELC_TEST_JOB=" + scratch
	env := slices.Concat(l.environ(job), []string{marker}, job.Env)
	if job.Nodes > 0 {
		command = l.onNodes(t, job, command, slices.Concat(env, []string{script, job.Dir}))
	} else {
		command = slices.Concat(job.Around, command)
	}

	timeout := cmp.Or(job.Timeout, 2*time.Minute)
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = job.Dir, &stdout, &stderr
	cmd.Env = append(os.Environ(), env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // lets the launcher tidy up
	cmd.WaitDelay = 3 * time.Second
	err := cmd.Run()
	killMarked(marker)

	result := Result{Stdout: stdout.String(), Stderr: lostRace.ReplaceAllString(stderr.String(), ""), ExitCode: cmd.ProcessState.ExitCode()}
	require.NoError(t, ctx.Err(), "the job did not end within %v: %v", timeout, result)
	if _, exited := errors.AsType[*exec.ExitError](err); !exited && !errors.Is(err, exec.ErrWaitDelay) {
		require.NoError(t, err)
	}
	return result
}

// rankScript sets a rank's own variables and becomes its command.
func rankScript(job Job) string {
	var script strings.Builder
	script.WriteString("export " + rankVariable + "=${OMPI_COMM_WORLD_RANK:-$PMI_RANK}\n")
	for rank := 0; job.RankEnv != nil && rank < job.Ranks; rank++ {
		if env := job.RankEnv(rank); len(env) > 0 {
			fmt.Fprintf(&script, "[ $%s = %d ] && export %s\n", rankVariable, rank, shellquote.Join(env...))
		}
	}
	return script.String() + `exec "$@"`
}

func (l Launcher) flags(job Job) []string {
	if !l.IsOpenMPI() {
		return nil
	}
	if slices.Contains(job.Flags, "--bind-to") {
		return []string{"--oversubscribe"}
	}
	// Jobs that run side by side would all be bound to the first cores.
	return []string{"--oversubscribe", "--bind-to", "none"}
}

// environ spares the libraries their search for network hardware, and has ranks share cores.
func (l Launcher) environ(job Job) []string {
	env := append(l.Env(), "KERNELC_MPI_LIB="+l.Library)
	if !l.IsOpenMPI() {
		if job.Nodes > 0 {
			return append(env, "UCX_TLS=self,tcp", "UCX_NET_DEVICES=lo", "FI_TCP_IFACE=lo")
		}
		return append(env, "UCX_TLS=self,sm")
	}
	transports := "self,vader"
	if job.Nodes > 0 {
		transports += ",tcp"
	}
	return append(env, "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
		"OMPI_MCA_pml=ob1", "OMPI_MCA_btl="+transports, "OMPI_MCA_osc=^ucx", "OMPI_MCA_mpi_yield_when_idle=1")
}

// killMarked kills what is left of a job. Launchers give ranks process groups
// and sessions of their own, so only the environment tells which they are.
func killMarked(marker string) {
	paths, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, path := range paths {
		env, _ := os.ReadFile(path)
		pid, err := strconv.Atoi(filepath.Base(filepath.Dir(path)))
		if err == nil && bytes.Contains(env, []byte(marker+"\x00")) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
}
