package gpujob

import (
	"context"
	"errors"
	"strings"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/base/machine"
	"github.com/kernelc/kernelc/mpi"
)

// agree returns an error on every rank if any has a failure, or if the ranks
// cannot reach each other. It is collective.
func (j *Job) agree(ctx context.Context, failure error) error {
	if j.control == nil {
		return failure
	}
	first, err := firstFailure(ctx, j.control, failure)
	switch {
	case err != nil:
		return errors.Join(failure, err)
	case first != nil:
		return first
	}
	return nil
}

// firstFailure returns the failure of the lowest rank that has one, or nil. Only
// its text reaches the other ranks. It is collective.
func firstFailure(ctx context.Context, comm *mpi.Comm, failure error) (*compiler.RankError, error) {
	failed, err := count(ctx, comm, failure != nil)
	if err != nil || failed == 0 {
		return nil, err
	}
	candidate, report := comm.Size(), ""
	if failure != nil {
		candidate, report = comm.Rank(), machine.Name()+"\n"+failure.Error()
	}
	lowest, err := mpi.Allreduce(ctx, comm, mpi.Min, int64(candidate))
	if err != nil {
		return nil, err
	}
	data, err := comm.Bcast(ctx, []byte(report), int(lowest[0]))
	if err != nil {
		return nil, err
	}
	host, text, _ := strings.Cut(string(data), "\n")
	first := &compiler.RankError{Rank: int(lowest[0]), Host: host, Others: failed - 1, Err: errors.New(text)}
	if failure != nil && failure.Error() == text {
		first.Err = failure // which errors.Is can look into
	}
	return first, nil
}

// count returns on how many ranks a condition holds. It is collective.
func count(ctx context.Context, comm *mpi.Comm, holds bool) (int, error) {
	var mine int64
	if holds {
		mine = 1
	}
	sum, err := mpi.Allreduce(ctx, comm, mpi.Sum, mine)
	if err != nil {
		return 0, err
	}
	return int(sum[0]), nil
}
