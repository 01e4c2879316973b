package mpi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/kernelc/kernelc/internal/base/backoff"
	"github.com/kernelc/kernelc/internal/base/dl"
	"github.com/kernelc/kernelc/internal/base/stall"
)

// process mirrors the state that MPI itself keeps for the whole process. Its
// lock is held around calls into the library, which makes any thread level do.
var process struct {
	sync.Mutex
	finalized atomic.Bool // Abandon reads it while MPI_Init holds the lock
	loaded    []*dl.Library
	pending   map[*Request]struct{}       // keeps alive what MPI may still touch
	reducers  []*reducer                  // likewise
	unmatched []*Request                  // receives that wait for a message, oldest first
	device    atomic.Pointer[deviceScope] // of the latest transfer of device memory
}

// Config says which library to use. The zero value finds the launcher's own.
type Config struct {
	// Library is the path of libmpi. One that is wrong is an error.
	Library string

	chunk       int  // replaces defaultChunk in tests
	threadLevel *int // caps the thread level in tests

	_ [0]func() // leaves room for fields that cannot be compared
}

// defaultChunk is the most bytes that one of MPI's int counts is used for.
const defaultChunk = 1 << 30

// A Job is this process's part in an MPI job.
type Job struct {
	lib   *library
	info  Info
	world *Comm
	chunk int

	members []member // by rank
	watcher *watcher
	ownCore bool

	// home runs functions on the thread that started MPI, which must also end
	// it. It is nil if the host program started MPI.
	home     chan func()
	funneled bool // only that thread may call MPI
	parallel bool // several threads may be in MPI at once

	spread bool // the ranks may be on several nodes

	closed bool // guarded by process
	broken atomic.Bool
}

// Init starts MPI, or joins it if the host program already has. Every rank of
// the job must call it. The context cannot interrupt MPI_Init itself.
//
// The error is [ErrNotFound] without a usable library, and a [*MismatchError]
// if the library cannot take part in the launcher's job. Report it, and then
// call [Abandon], since other ranks may be waiting for this one.
func Init(ctx context.Context, cfg Config) (*Job, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	start := func() (*Job, error) {
		j, err := open(cfg, true)
		if err != nil {
			return nil, err
		}
		return j.adopt(ctx, j.lib.world)
	}
	if _, watched := policyOf(ctx); !watched {
		return start()
	}
	rank, size := placeInLaunch(os.Getenv)
	patience, stop := watchBlindly(context.WithoutCancel(ctx), "MPI_Init", rank, size)
	defer stop()
	return stall.Await(patience, start)
}

// Join joins the MPI that the host program has started, on the ranks of one of
// its communicators, all of which must call it. comm is the value of the C
// MPI_Comm. The job's [Job.World] is a duplicate, so the host's messages and
// error handler are left alone.
//
// Unless the host asked for MPI_THREAD_MULTIPLE, it must stay out of MPI while
// a call of this package is running.
func Join(ctx context.Context, cfg Config, comm uintptr) (*Job, error) {
	j, err := open(cfg, false)
	if err != nil {
		return nil, err
	}
	return j.adopt(ctx, comm)
}

func open(cfg Config, mayStart bool) (*Job, error) {
	process.Lock()
	defer process.Unlock()
	errEnded := fmt.Errorf("%w: MPI cannot start again after it was finalized", ErrClosed)
	if process.finalized.Load() {
		return nil, errEnded
	}
	by := currentLauncher()
	lib, err := findLibrary(cfg.Library, by)
	if err != nil {
		return nil, err
	}
	j := &Job{lib: lib, info: lib.describe(by), chunk: cmp.Or(cfg.chunk, defaultChunk)}
	switch {
	case lib.finalized.query() != 0:
		return nil, errEnded
	case lib.initialized.query() != 0:
		j.parallel = lib.queryThread.query() >= lib.threadMultiple
		j.info.CUDA = lib.cudaSupport(true)
	case !mayStart:
		return nil, fmt.Errorf("the host program has not started %s; call MPI_Init first, or use mpi.Init", j.info.Path)
	default:
		if err := j.start(cfg, by); err != nil {
			return nil, err
		}
	}
	return j, nil
}

func (j *Job) start(cfg Config, by launcher) (err error) {
	l := j.lib
	if reason := by.objection(l); reason != "" {
		return &MismatchError{Info: j.info, Reason: reason}
	}
	// Alone, Open MPI 4 would start a daemon, and fail where there is no ssh.
	const isolated = "OMPI_MCA_ess_singleton_isolated"
	if _, set := os.LookupEnv(isolated); !set && l.abi == OpenMPI && by.name == "" {
		_ = os.Setenv(isolated, "1")
		defer func() { _ = os.Unsetenv(isolated) }()
	}

	j.home = make(chan func())
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		for f := range j.home {
			f()
		}
	}()
	wanted := l.threadMultiple
	if cfg.threadLevel != nil {
		wanted = *cfg.threadLevel
	}
	var provided, size int32
	j.atHome(func() {
		defer saveSignals().restore()
		if err = l.call(l.initThread, 0, 0, uintptr(wanted), uintptr(unsafe.Pointer(&provided))); err == nil {
			err = errors.Join(
				l.call(l.setErrhandler, l.world, l.errorsReturn),
				l.call(l.setErrhandler, l.self, l.errorsReturn),
				l.call(l.commSize, l.world, uintptr(unsafe.Pointer(&size))))
			j.info.CUDA = l.cudaSupport(true)
		}
	})
	if err != nil {
		close(j.home)
		return err
	}
	if by.ranks > 0 && int(size) != by.ranks {
		reason := fmt.Sprintf("it started %d ranks, but the library sees %d", by.ranks, size)
		return errors.Join(&MismatchError{Info: j.info, Reason: reason}, j.stop(context.Background()))
	}
	j.spread = size > 1 && os.Getenv("MPI_LOCALNRANKS") != strconv.Itoa(int(size))
	j.funneled, j.parallel = int(provided) < l.threadSerialized, int(provided) >= l.threadMultiple
	return nil
}

// adopt makes the job's communicators from one that it must leave as it is.
func (j *Job) adopt(ctx context.Context, comm handle) (_ *Job, err error) {
	j.watcher = &watcher{
		job: j, background: j.home != nil,
		comms: map[uint64]*Comm{}, unanswered: map[question]bool{}, sending: make(chan struct{}, maxSending),
	}
	given := &Comm{job: j, handle: comm}
	if j.world, err = given.dup(ctx); err != nil {
		return nil, err
	}
	if j.watcher.comm, err = given.dup(ctx); err != nil {
		return nil, err
	}
	if j.members, err = introduce(ctx, j.world); err != nil {
		return nil, err
	}
	j.ownCore = hasOwnCore(j.members, j.world.rank, ranksOnNode(os.Getenv), containerQuota())
	return j, nil
}

// World returns the communicator of all the job's ranks.
func (j *Job) World() *Comm { return j.world }

// Info describes the library and the launcher.
func (j *Job) Info() Info { return j.info }

// poller paces a wait. One under a stall policy is a wait for a compile, which
// may use the cores of all the ranks that wait for it.
func (j *Job) poller(ctx context.Context) backoff.Poller {
	_, forCompile := stall.From(ctx)
	p := backoff.From(ctx)
	p.OwnCore = j.ownCore && !forCompile
	return p
}

// do runs f, which calls MPI, under the process lock and on a thread that may.
// Any call may advance a transfer of device memory, so it gets that device too.
func (j *Job) do(f func() error) error {
	process.Lock()
	defer process.Unlock()
	return j.doLocked(f)
}

func (j *Job) doLocked(f func() error) error {
	switch {
	case j.closed || process.finalized.Load():
		return ErrClosed
	case j.funneled:
		var err error
		j.atHome(func() { err = currentDevice().run(f) })
		return err
	}
	return currentDevice().run(f)
}

func (j *Job) atHome(f func()) {
	done := make(chan struct{})
	j.home <- func() {
		defer close(done)
		f()
	}
	<-done
}
