package mpi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Finalize waits for all ranks to call it and ends MPI. If the host program
// started MPI, it only releases [Job.World] and leaves MPI running.
//
// If it fails, because the context ended or with [ErrBroken], other ranks may
// still be waiting for this one. Exit, and the launcher will end them.
func (j *Job) Finalize(ctx context.Context) error {
	if j.broken.Load() {
		return ErrBroken
	}
	if err := j.do(func() error { return nil }); err != nil {
		return err
	}
	if j.home == nil {
		return errors.Join(j.watcher.leave(ctx), j.release(ctx))
	}
	// The ranks wait asleep, where MPI_Finalize would spin. One that was stopped
	// while it waited may have done its part of the first barrier, but not of the second.
	for range 2 {
		if err := j.watcher.comm.Barrier(ctx); err != nil {
			j.broken.Store(!errors.Is(err, ErrClosed))
			return err
		}
	}
	ctx, stop := watchBlindly(ctx, "MPI_Finalize", j.world.rank, j.world.size)
	defer stop()
	err := j.watcher.drain(ctx)
	if err == nil {
		err = j.greet(ctx)
	}
	if err != nil {
		j.broken.Store(true)
		return err
	}
	return errors.Join(j.watcher.comm.Close(), j.release(ctx))
}

// release closes the job, and ends MPI if the job started it.
func (j *Job) release(ctx context.Context) error {
	err := j.world.Close()
	process.Lock()
	defer process.Unlock()
	if j.closed || process.finalized.Load() {
		return ErrClosed
	}
	j.closed = true
	withdraw(func(r *Request) bool { return r.job == j }, ErrClosed)
	if j.home != nil {
		err = errors.Join(err, j.stop(ctx))
	}
	return err
}

// greet has every rank send to every other, if the library [Job.hangsUpEarly].
// Nothing else uses MPI_COMM_WORLD, so these messages cannot be confused with any.
func (j *Job) greet(ctx context.Context) error {
	const mostToGreet = 512 // beyond this the network is unlikely to be TCP
	if !j.hangsUpEarly() || j.world.size > mostToGreet {
		return nil
	}
	all, err := j.newComm(j.lib.world)
	if err != nil {
		return err
	}
	var greetings []*Request
	for rank := range all.size {
		greetings = append(greetings, all.expect(nil, rank), all.Isend(nil, rank, 0))
	}
	return waitAll(ctx, greetings)
}

// hangsUpEarly reports a library that has this fault over TCP: in MPI_Finalize a
// rank stops answering as soon as what it has sent is acknowledged, and a peer
// that asks it for an acknowledgement later waits for ever. That cannot happen
// if each rank needs an answer from every other, and none answers before it has
// asked: so all greet each other, and then all stop polling.
func (j *Job) hangsUpEarly() bool {
	title := j.lib.title()
	return j.spread && strings.Contains(j.lib.version, "ch4:ucx") && title >= "MPICH 3" && title < "MPICH 4.2"
}

// fallSilent waits, without polling MPI, until no rank polls it any more. It asks
// the launcher for a barrier, on the connection that MPICH has to it.
func (j *Job) fallSilent(ctx context.Context) error {
	fd, err := strconv.Atoi(os.Getenv("PMI_FD"))
	if err != nil || strings.Contains(j.lib.version, "--with-pmi") { // it may not be speaking PMI-1
		time.Sleep(250 * time.Millisecond)
		return nil
	}
	if _, err := unix.Write(fd, []byte("cmd=barrier_in\n")); err != nil {
		return fmt.Errorf("write to the MPI launcher: %w", err)
	}
	for reply := make([]byte, 1); reply[0] != '\n' && ctx.Err() == nil; {
		if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 100); ready <= 0 {
			continue
		}
		if n, err := unix.Read(fd, reply); n <= 0 && !errors.Is(err, unix.EINTR) {
			return fmt.Errorf("read from the MPI launcher: %w", cmp.Or(err, io.EOF))
		}
	}
	return context.Cause(ctx)
}

// stop ends MPI. The caller holds the process lock.
func (j *Job) stop(ctx context.Context) error {
	process.finalized.Store(true)
	defer close(j.home)
	if j.hangsUpEarly() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, time.Minute, errors.New("it hangs, as this release can over TCP; use a newer MPICH"))
		defer cancel()
		if err := j.fallSilent(ctx); err != nil {
			return fmt.Errorf("finalize %s: %w", j.info.Version, err)
		}
	}
	defer saveSignals().restore()
	done := make(chan error, 1)
	scope := currentDevice()
	j.home <- func() { done <- scope.run(func() error { return j.lib.call(j.lib.finalize) }) }
	select {
	case <-ctx.Done():
		return fmt.Errorf("finalize %s: %w", j.info.Version, context.Cause(ctx))
	case err := <-done:
		// Recent MPICH, and so what is derived from it, says goodbye to its launcher
		// in an exit handler, and is killed if it does not. Go runs no such
		// handlers, but unloading does.
		if err == nil && !j.lib.isOpenMPI() {
			err = unload()
		}
		return err
	}
}

// Abort asks the launcher to end every rank, with the given exit status. It is
// how one rank gives up when the others may be waiting for it. It returns only
// if that could not be done.
func (j *Job) Abort(status int) error {
	return j.do(func() error { return j.lib.call(j.lib.abort, j.lib.world, uintptr(status)) })
}

// Abandon is [Job.Abort] for a rank that has no Job, because [Init] failed or
// was not reached. Report the reason first, and exit afterwards. Merely to exit
// would leave the other ranks in Init for ever under MPICH's launcher, and can
// hang that of Open MPI 5.
func Abandon(status int) {
	by := detectLauncher(os.Getenv)
	if !by.strict || process.finalized.Load() {
		return
	}
	// MPICH's launcher drops output that it has not yet passed on, and Open MPI's
	// cannot end a job while a rank is connecting to it.
	time.Sleep(time.Second)
	if fd, err := strconv.Atoi(os.Getenv("PMI_FD")); err == nil && by.family == MPICH {
		_, _ = unix.Write(fd, fmt.Appendf(nil, "cmd=abort exitcode=%d\n", status))
	}
}
