package search

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/base/errs"
	"github.com/kernelc/kernelc/internal/base/stall"
	"github.com/kernelc/kernelc/internal/base/wire"
)

// ErrUnreachable means that the ranks could not reach each other. The job should then abort.
var ErrUnreachable = errors.New("the ranks cannot reach each other")

// A Team is the ranks that search together. Its methods but Rank are collective,
// and their errors match ErrUnreachable.
type Team interface {
	Rank() int
	Allgather(ctx context.Context, data []byte) ([][]byte, error)
	Compile(ctx context.Context, requests []compiler.Request) ([]compiler.Result, error)
}

// Alone returns a team of this process only.
func Alone(c *compiler.Compiler) Team { return alone{c} }

type alone struct{ c *compiler.Compiler }

func (alone) Rank() int { return 0 }

func (alone) Allgather(_ context.Context, data []byte) ([][]byte, error) { return [][]byte{data}, nil }

func (a alone) Compile(ctx context.Context, requests []compiler.Request) ([]compiler.Result, error) {
	return a.c.CompileAll(ctx, compiler.Batch{Requests: requests}), nil
}

// Together returns the team of a communicator's ranks. Its nodes divide the compiles,
// whichever rank asks for them.
func Together[C compiler.Communicator[C]](c *compiler.Compiler, comm C) Team {
	return together[C]{c, comm}
}

type together[C compiler.Communicator[C]] struct {
	c    *compiler.Compiler
	comm C
}

func (t together[C]) Rank() int { return t.comm.Rank() }

func (t together[C]) Allgather(ctx context.Context, data []byte) ([][]byte, error) {
	// The end of a context is news for the others, so the call must outlast it.
	const grace = time.Minute
	talk, stop := stall.Outlast(ctx, grace)
	defer stop()
	all, err := t.comm.Allgather(talk, data)
	if err != nil {
		return nil, errs.OfKind(ErrUnreachable, err)
	}
	return all, nil
}

func (t together[C]) Compile(ctx context.Context, requests []compiler.Request) ([]compiler.Result, error) {
	report, err := compiler.Collective(ctx, t.c, t.comm, compiler.Batch{Requests: requests})
	if err != nil {
		return nil, errs.OfKind(ErrUnreachable, err)
	}
	for i, result := range report.Results {
		// Which rank happened to compile a variant is no part of what is wrong with it.
		if failure, ok := errors.AsType[*compiler.RankError](result.Err); ok {
			report.Results[i].Err = failure.Err
		}
	}
	return report.Results, nil
}

// exchange returns every rank's message. If any rank has a failure, it also returns
// that, so that all ranks stop at the same call.
func (r *run) exchange(ctx context.Context, mine message, failure error) ([]message, error) {
	if ctx.Err() != nil {
		failure = context.Cause(ctx)
	}
	if failure != nil {
		mine.Hello.Host, mine.Failure = r.host, failure.Error()
	}
	parts, err := r.team.Allgather(ctx, wire.Encode(256, mine.code))
	if err != nil {
		return nil, err
	}
	all := make([]message, len(parts))
	for rank, part := range parts {
		m := &all[rank]
		if wire.NewReader(part).Int() != messageVersion || wire.Decode(part, m.code) != nil {
			return nil, errs.OfKind(ErrUnreachable, fmt.Errorf("rank %d is not tuning, or runs another version of kernelc", rank))
		}
		if m.Failure != "" && failure == nil {
			failure = &compiler.RankError{Rank: rank, Host: m.Hello.Host, Err: errors.New(m.Failure)}
		}
	}
	return all, failure
}
