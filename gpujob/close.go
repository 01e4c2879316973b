package gpujob

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/base/machine"
	"github.com/kernelc/kernelc/internal/base/stall"
	"github.com/kernelc/kernelc/launch"
)

const (
	// failureStatus is the exit status of a job that is aborted.
	failureStatus = 1
	// meetingGrace is how long a rank that has failed waits for the others to
	// close. Any that takes longer may be waiting for this one.
	meetingGrace = 2 * time.Second
	// leavingGrace bounds the end of a job that has failed, once all its ranks know.
	leavingGrace = 30 * time.Second
)

var errClosed = fmt.Errorf("job: %w", launch.ErrClosed)

// Close waits for the work in Stream and for the other ranks, and then frees
// everything, the program's arrays and kernels too. Every rank must call it.
//
// failure is the error that ends this rank's work, or nil, and is returned. A
// kernel that faulted counts as one. If all other ranks close within two seconds,
// those without a failure of their own get it as a [*compiler.RankError]. If they
// do not, Close logs it and has the launcher end all ranks with status 1, this one too.
func (j *Job) Close(ctx context.Context, failure error) error {
	if j.closed.Swap(true) {
		return errors.Join(failure, errClosed)
	}
	if failure == nil && j.Stream != nil {
		failure = j.Stream.Synchronize(ctx)
	}
	if j.mpi != nil {
		first, err := j.leaveMPI(stall.With(ctx, j.policy), failure)
		if failure == nil && first != nil {
			failure = first
		}
		if err != nil {
			return j.abort(cmp.Or(failure, err))
		}
	}
	// A CUDA-aware MPI uses the device until it ends, so the driver is closed last.
	var errs []error
	if j.Compiler != nil {
		errs = append(errs, j.Engine.Close(), j.Compiler.Close())
	}
	if j.Driver != nil {
		errs = append(errs, j.Driver.Close())
	}
	return cmp.Or(failure, errors.Join(errs...)) // after a failure, the others are its echoes
}

// leaveMPI ends MPI together with the other ranks, and returns the first failure
// among them. After an error they may still be waiting for this one.
func (j *Job) leaveMPI(ctx context.Context, failure error) (*compiler.RankError, error) {
	first, err := j.meet(ctx, failure)
	if err != nil {
		return nil, err
	}
	if first != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), leavingGrace)
		defer cancel()
	}
	if j.Comm != nil {
		err = j.Comm.Close(ctx)
	}
	if err == nil {
		err = j.mpi.Finalize(ctx)
	}
	return first, err
}

// meet returns once all ranks are closing, with the first failure among them.
func (j *Job) meet(ctx context.Context, failure error) (*compiler.RankError, error) {
	if failure != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), meetingGrace) // the failure may be that ctx has ended
		defer cancel()
	}
	return firstFailure(ctx, j.closing, failure)
}

// abort has the launcher end every rank, and so normally does not return. That
// is why it logs the failure, which the program will have no chance to print.
func (j *Job) abort(failure error) error {
	j.policy.Log.Error("ending the job", "error", &compiler.RankError{Rank: j.Rank(), Host: machine.Name(), Err: failure})
	return errors.Join(failure, j.mpi.Abort(failureStatus))
}
