package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/config"
	"github.com/kernelc/kernelc/internal/base/machine"
	"github.com/kernelc/kernelc/internal/base/stall"
	"github.com/kernelc/kernelc/mpi"
)

// job is this process's place among the ranks. Its methods are collective.
//
// They ignore cancellation, which travels as a failure like any other, and do
// nothing once communication has broken down.
type job struct {
	mpi       *mpi.Job
	world     *mpi.Comm
	host      string
	localRank int
	policy    stall.Policy
	broken    error
}

func (s *session) join(ctx context.Context, settings config.Settings) error {
	j := &job{host: machine.Name(), policy: stall.Policy{
		Warn: cmp.Or(settings.LockWait, compiler.DefaultLockWait), Limit: settings.Timeout, Log: settings.Logger(),
	}}
	ctx, library := j.patient(ctx), settings.MPILib
	started, err := mpi.Init(ctx, mpi.Config{Library: library})
	if library != "" && errors.Is(err, mpi.ErrNotFound) {
		// The setting may be wrong on this rank alone, and the others must hear of it.
		if found, retryErr := mpi.Init(ctx, mpi.Config{}); retryErr == nil {
			s.fail(&compiler.ToolchainError{Problem: err.Error()})
			started, err = found, nil
		}
	}
	if err != nil {
		s.printError(&compiler.ToolchainError{Problem: fmt.Sprintf("on %s: %v", j.host, err)})
		mpi.Abandon(int(statusMachine))
		return statusMachine
	}
	s.job, j.mpi, j.world = j, started, started.World()
	var node *mpi.Comm
	node, j.broken = j.world.Node(ctx)
	if node != nil {
		j.localRank = node.Rank()
	}
	return nil
}

// patient returns the context for a collective step: only a silent rank ends it.
func (j *job) patient(ctx context.Context) context.Context {
	return stall.With(context.WithoutCancel(ctx), j.policy)
}

func (j *job) rank() int { return j.world.Rank() }

func (j *job) bcast(ctx context.Context, data []byte) []byte {
	if j.broken == nil {
		data, j.broken = j.world.Bcast(j.patient(ctx), data, 0)
	}
	return data
}

func (j *job) barrier(ctx context.Context) {
	if j.broken == nil {
		j.broken = j.world.Barrier(j.patient(ctx))
	}
}

// agreeOn ends a job whose ranks run different commands. Their collective calls
// would not match, and each would wait for the other.
func (j *job) agreeOn(ctx context.Context, command string) {
	if first := j.bcast(ctx, []byte(command)); j.broken == nil && string(first) != command {
		j.broken = fmt.Errorf("this rank runs kernelc %s, but rank 0 does not; give all ranks the same command", command)
	}
}

// gather returns every rank's value on rank 0, and nothing on the others.
func gather[T any](ctx context.Context, j *job, value T) []T {
	data, err := json.Marshal(value)
	j.broken = errors.Join(j.broken, err)
	if j.broken != nil {
		return nil
	}
	var parts [][]byte
	parts, j.broken = j.world.Gather(j.patient(ctx), data, 0)
	values := make([]T, len(parts))
	for rank, part := range parts {
		if err := json.Unmarshal(part, &values[rank]); err != nil {
			j.broken = fmt.Errorf("rank %d does not run the same kernelc command: %w", rank, err)
		}
	}
	return values
}

func (j *job) serve(ctx context.Context, c *compiler.Compiler, batch compiler.Batch) outcome {
	var report *compiler.Report
	if j.broken == nil {
		report, j.broken = compiler.Collective(stall.With(ctx, j.policy), c, j.world, batch)
	}
	if j.broken != nil {
		return outcome{}
	}
	out := outcome{Report: *report}
	for _, failure := range report.Failures {
		out.failures = append(out.failures, failure)
	}
	return out
}

// parting is a rank's last word.
type parting struct {
	Status  exitStatus `json:"status,omitempty"`
	Host    string     `json:"host,omitempty"`
	Message string     `json:"message,omitempty"`
}

// leave has rank 0 print the ranks' last failures, each once, and returns the
// job's exit status. Everything is printed before any rank exits, since a
// launcher kills the job as soon as one fails.
func (s *session) leave(ctx context.Context, err error) exitStatus {
	j := s.job
	mine := parting{Status: max(s.status, statusOf(err))}
	if err != nil {
		mine.Host, mine.Message = j.host, err.Error()
	}
	if mine.Status != statusDone && ctx.Err() != nil {
		mine.Status = statusOf(context.Cause(ctx))
	}

	var worst exitStatus
	var failures []*compiler.RankError
	first := map[string]*compiler.RankError{}
	for rank, p := range gather(ctx, j, mine) {
		worst = max(worst, p.Status)
		if failure := first[p.Message]; failure != nil {
			failure.Others++
		} else if p.Message != "" {
			first[p.Message] = &compiler.RankError{Rank: rank, Host: p.Host, Err: errors.New(p.Message)}
			failures = append(failures, first[p.Message])
		}
	}
	for _, failure := range failures {
		s.printError(failure)
	}

	verdict := j.bcast(ctx, []byte{byte(worst)})
	if j.broken == nil && len(verdict) != 1 {
		j.broken = errors.New("rank 0 does not run the same kernelc command")
	}
	if j.broken == nil {
		j.broken = j.mpi.Finalize(j.patient(ctx))
	}
	if j.broken != nil {
		s.abort()
		return statusMachine
	}
	return exitStatus(verdict[0])
}

// abortGrace is how long a launcher may take to end a job.
const abortGrace = 10 * time.Second

// abort says why communication broke down, and has the launcher end the job.
// If it returns, exiting does that.
func (s *session) abort() {
	j := s.job
	var err error = &compiler.RankError{Rank: j.rank(), Host: j.host, Err: j.broken}
	if silent, ok := errors.AsType[*stall.RankError](j.broken); ok {
		err = silent
		if silent.Relayed { // The rank that found it is about to print the same, and to end this one.
			time.Sleep(abortGrace)
		}
	}
	s.printError(err)
	time.Sleep(time.Second) // Launchers drop output that they have not yet passed on.
	aborted := make(chan error, 1)
	go func() { aborted <- j.mpi.Abort(int(statusMachine)) }()
	select {
	case <-aborted:
	case <-time.After(abortGrace): // A call that the job gave up on may still be in MPI.
	}
}
