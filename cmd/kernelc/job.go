package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/kernelc/kernelc/compiler"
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
	broken    error
}

func (s *session) join(ctx context.Context, library string) error {
	ctx = context.WithoutCancel(ctx)
	host, _ := os.Hostname()
	started, err := mpi.Init(ctx, mpi.Config{Library: library})
	if library != "" && errors.Is(err, mpi.ErrNotFound) {
		// The setting may be wrong on this rank alone, and the others must hear of it.
		if found, retryErr := mpi.Init(ctx, mpi.Config{}); retryErr == nil {
			s.fail(&compiler.ToolchainError{Problem: err.Error()})
			started, err = found, nil
		}
	}
	if err != nil {
		s.printError(&compiler.ToolchainError{Problem: fmt.Sprintf("on %s: %v", host, err)})
		mpi.Abandon(int(statusMachine))
		return statusMachine
	}
	s.job = &job{mpi: started, world: started.World(), host: host}
	var node *mpi.Comm
	if node, s.job.broken = s.job.world.Node(ctx); node != nil {
		s.job.localRank = node.Rank()
	}
	return nil
}

func (j *job) rank() int { return j.world.Rank() }

func (j *job) bcast(ctx context.Context, data []byte) []byte {
	if j.broken == nil {
		data, j.broken = j.world.Bcast(context.WithoutCancel(ctx), data, 0)
	}
	return data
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
	if j.broken = errors.Join(j.broken, err); j.broken != nil {
		return nil
	}
	var parts [][]byte
	parts, j.broken = j.world.Gather(context.WithoutCancel(ctx), data, 0)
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
		report, j.broken = compiler.Collective(ctx, c, j.world, batch)
	}
	if j.broken != nil {
		return outcome{}
	}
	out := outcome{results: report.Results, ranks: report.Ranks, nodes: report.Nodes, compiled: report.Compiled, failed: report.Failed}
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
		j.broken = j.mpi.Finalize(context.WithoutCancel(ctx))
	}
	if j.broken != nil {
		s.printError(&compiler.RankError{Rank: j.rank(), Host: j.host, Err: j.broken})
		_ = j.mpi.Abort(int(statusMachine)) // If it returns, exiting ends the job.
		return statusMachine
	}
	return exitStatus(verdict[0])
}
