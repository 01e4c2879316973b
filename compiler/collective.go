package compiler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kernelc/kernelc/internal/base/errs"
	"github.com/kernelc/kernelc/internal/base/stall"
	"github.com/kernelc/kernelc/internal/collective"
	"github.com/kernelc/kernelc/internal/core/build"
	"github.com/kernelc/kernelc/internal/core/ranks"
)

// minGrace lets healthy ranks hear of a cancellation, stop their compilers
// and answer, however short Config.LockWait is.
const minGrace = 10 * time.Second

// A Communicator is a group of ranks, such as an *mpi.Comm. C is the type
// itself. All methods but Rank and Size are collective, and take data of any length.
type Communicator[C any] interface {
	Rank() int
	Size() int
	Bcast(ctx context.Context, data []byte, root int) ([]byte, error)
	Gather(ctx context.Context, data []byte, root int) ([][]byte, error)
	Scatter(ctx context.Context, parts [][]byte, root int) ([]byte, error)
	Allgather(ctx context.Context, data []byte) ([][]byte, error)
	// Node returns the ranks that share this one's node, in order.
	Node(ctx context.Context) (C, error)
	// Leaders returns the first ranks of all nodes, in order. Only they use it.
	Leaders(ctx context.Context) (C, error)
}

// A Report is the outcome of a collective call. All but Results is the same on
// every rank.
type Report struct {
	// Results are those of this rank's requests, in order. An error that arose on
	// any rank is a *RankError.
	Results []Result

	Ranks, Nodes int
	// Compiled counts the compiles of the whole job, and Failed its distinct
	// kernels that some rank did not get.
	Compiled, Failed int
	// Failures has each distinct failure of the job once, up to 256 of them.
	Failures []*RankError
}

// Err joins the report's failures.
func (r *Report) Err() error {
	return errors.Join(convert(r.Failures, func(f *RankError) error { return f })...)
}

// Collective serves the batches of all ranks of a communicator together. Every
// rank must call it, with any requests or none. A kernel that some node has is
// sent to the others, each missing one is compiled once, and the work is spread
// over the nodes by their cores and their load. Afterwards every node's cache is warm, and Compile answers the
// same requests from memory, also on a rank that has no toolchain.
//
// A rank gets only code that was built from its own source, options and headers,
// and by its own toolchain if it has one. Whatever one rank meets alone, even the
// end of its context, is carried to all, and shows in the Report. A rank that
// has no Compiler passes nil, and the reason as Batch.Err.
//
// The error says that the ranks could not reach each other. The job should then abort.
func Collective[C Communicator[C]](ctx context.Context, c *Compiler, comm C, batch Batch) (*Report, error) {
	m := collective.Member{Rank: comm.Rank(), Grace: DefaultLockWait}
	results := make([]Result, len(batch.Requests))
	call := c.newCall(batch, results)
	if c != nil {
		m.Grace = max(c.cfg.LockWait, minGrace)
		ctx = stall.With(ctx, stall.Policy{Warn: c.cfg.LockWait, Limit: c.cfg.Timeout, Log: c.pipeline.log})
	}

	talk, stop := stall.Outlast(ctx, m.Grace)
	defer stop()
	node, err := comm.Node(talk)
	if err != nil {
		return nil, fmt.Errorf("find the ranks of this node: %w", err)
	}
	leaders, err := comm.Leaders(talk)
	if err != nil {
		return nil, fmt.Errorf("find the job's nodes: %w", err)
	}
	m.Node = node
	if node.Rank() == 0 {
		m.Roots = leaders
	}

	job, err := ranks.Run(ctx, m, call)
	if err != nil {
		return nil, err
	}
	return &Report{
		Results: results, Ranks: comm.Size(), Nodes: job.Nodes, Compiled: job.Compiled, Failed: job.Failed,
		Failures: convert(job.Failures, func(f *ranks.Failure) *RankError { return (*RankError)(f) }),
	}, nil
}

// newCall returns this rank's part in a collective call, which fills in results. c may be nil.
func (c *Compiler) newCall(batch Batch, results []Result) ranks.Call {
	call := ranks.Call{Requests: batch.core(), PerNode: batch.Scope == ScopeNode, Fill: batch.Fill, Err: batch.Err}
	call.Finish = func(i int, o ranks.Outcome) {
		results[i].Took = o.Took
		if o.Failure != nil {
			results[i].Err = (*RankError)(o.Failure)
		} else {
			results[i].Artifact = newArtifact(o.Plan, o.Found)
		}
		if batch.Progress != nil {
			batch.Progress(i, results[i])
		}
	}
	switch {
	case c == nil:
		call.Err = cmp.Or(call.Err, errs.Invalid(errors.New("the rank has no Compiler")))
		return call
	case c.closed.Load():
		call.Err = cmp.Or(call.Err, ErrClosed)
	case batch.Scope != "" && batch.Scope != ScopeJob && batch.Scope != ScopeNode:
		call.Err = cmp.Or(call.Err, errs.Invalid(fmt.Errorf("there is no scope %q; choose job or node", batch.Scope)))
	}
	p := c.pipeline
	call.Pipeline, call.Grants, call.Store, call.Builder, call.Warnings = p, p.memo, p.store, p.builder, p.warnings
	// A leader that is pinned to one core may use those of all its node's ranks, since they sleep.
	call.Limiter = func(cpus []int) *build.Limiter {
		if len(cpus) == 0 {
			return c.limiter
		}
		return build.NewLimiter(cmp.Or(c.cfg.Jobs, len(cpus)), cpus)
	}
	return call
}
