package mpi

import (
	"errors"
	"fmt"
)

var (
	// ErrNotFound means that no usable MPI library could be loaded.
	ErrNotFound = errors.New("no MPI library")
	// ErrClosed means that the communicator was closed or MPI was finalized.
	ErrClosed = errors.New("the MPI communicator is closed")
	// ErrBroken means that a collective was cancelled or failed midway, which
	// left the ranks out of step.
	ErrBroken = errors.New("an earlier MPI collective was left unfinished")
	// ErrTruncated means that a message was longer than the buffer given for it.
	ErrTruncated = errors.New("the message is longer than its buffer")
)

// A MismatchError reports a library that cannot join the launcher's job.
type MismatchError struct {
	Info   Info   // names the library and the launcher
	Reason string // how the mismatch showed
}

func (e *MismatchError) Error() string {
	remedy := "set KERNELC_MPI_LIB to the launcher's own libmpi, or start the job with this library's launcher"
	if e.Info.slurm {
		remedy = "give srun the --mpi type that this library was built for (see srun --mpi=list), or set KERNELC_MPI_LIB to another libmpi"
	}
	return fmt.Sprintf("the MPI library %s (%s) does not match the launcher, %s: %s; %s",
		e.Info.Path, e.Info.Version, e.Info.Launcher, e.Reason, remedy)
}

// An Error is a failure that the MPI library reported.
type Error struct {
	Call    string // such as "MPI_Isend"
	Message string // the library's own text
}

func (e *Error) Error() string { return e.Call + ": " + e.Message }
