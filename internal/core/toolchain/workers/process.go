package workers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/kernelc/kernelc/internal/base/spawn"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/core/toolchain"
)

const (
	// greetingWait is how long a program may take to show that it is a worker.
	greetingWait = 30 * time.Second
	// exitWait is how long a worker that was killed may take to go. One that hangs
	// in a file system cannot be hurried.
	exitWait = 500 * time.Millisecond
)

// A process is the parent's end of one worker. It does one task at a time.
type process struct {
	toolchain *toolchain.Toolchain
	cmd       *exec.Cmd
	socket    *os.File
	log       *slog.Logger

	ended  chan struct{}
	output head // of what it wrote to standard error since its last task; read it only after ended

	idleTimer *time.Timer // guarded by Pool.mu
}

// self is this program, even after its file has been replaced.
const self = "/proc/self/exe"

// errUnfit marks a program that cannot be a worker, now or later.
var errUnfit = errors.New("cannot be a worker")

// start starts a program as a worker on cpus, and waits until it is ready.
func start(ctx context.Context, program string, g *greeting, cpus []int, log *slog.Logger) (_ *process, err error) {
	p := &process{log: log, ended: make(chan struct{})}
	p.cmd = &exec.Cmd{Path: program, Args: []string{program}, Env: environment(cpus), Stderr: &p.output, WaitDelay: exitWait / 2}
	if program == self { // its name may choose what it does
		p.cmd.Args[0] = os.Args[0]
	}
	if p.socket, err = spawn.Start(p.cmd, cpus); err != nil {
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait() // cause reads the status
		close(p.ended)
	}()

	waiting, cancel := context.WithTimeoutCause(ctx, greetingWait, fmt.Errorf("it did not answer within %v", greetingWait))
	defer cancel()
	r, err := p.ask(waiting, g.code)
	if err == nil {
		err = r.err
	}
	if err == nil {
		return p, nil
	}
	p.kill()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if death := new(death); errors.As(err, &death) && death.killed {
		return nil, err
	}
	return nil, fmt.Errorf("%s %w: %w", program, errUnfit, err)
}

// mallocTuning makes malloc keep what one compile frees for the next, which saves a tenth of a small one's time.
// Huge pages save a large one as much. A thread's own arena gets them only for its first part, so there is just one arena.
const mallocTuning = "glibc.malloc.trim_threshold=0x10000000:glibc.malloc.mmap_threshold=0x2000000:glibc.malloc.top_pad=0x1000000:" +
	"glibc.malloc.hugetlb=1:glibc.malloc.arena_max=1"

// environment hides the launcher's variables, so that whatever runs before a
// program's main cannot take the worker for a rank.
func environment(cpus []int) []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return slices.ContainsFunc([]string{"OMPI_", "PMI_", "PMIX_", "SLURM_STEP_", "MPI_LOCAL"}, func(prefix string) bool {
			return strings.HasPrefix(entry, prefix)
		})
	})
	tunables := strings.TrimSuffix(mallocTuning+":"+os.Getenv("GLIBC_TUNABLES"), ":") // of two values, the later holds
	threads := min(max(len(cpus), runtime.NumCPU(), 2), 16)                           // which check and copy a precompiled header
	return append(env, variable+"=1", "GOMAXPROCS="+strconv.Itoa(threads), "GLIBC_TUNABLES="+tunables)
}

// A death is the error of a worker that ended before its final reply.
type death struct {
	cause string
	// killed says that it was by a signal from outside, and not a crash.
	killed bool
	// begun says that the task had reached it. header is the precompiled header that it was using, if any.
	begun  bool
	header wire.Digest
}

func (d *death) Error() string { return d.cause }

// ask sends a message and returns the final reply. After an error, which is the
// context's or a *death, the worker is gone.
func (p *process) ask(ctx context.Context, message func(*wire.Coder)) (*reply, error) {
	stop := context.AfterFunc(ctx, func() { _ = p.socket.SetDeadline(time.Now()) })
	defer stop()
	d := new(death)
	for err := wire.Send(p.socket, message); err == nil; {
		r := new(reply)
		switch err = wire.Receive(p.socket, r.code); {
		case err != nil:
		case r.final && stop():
			return r, nil
		case r.log != nil:
			p.log.LogAttrs(ctx, slog.Level(r.log.level), r.log.message, r.log.attrs()...)
		case r.header != nil:
			d.header = *r.header
		default:
			d.begun = true
		}
	}
	if ctx.Err() != nil {
		p.kill()
		return nil, context.Cause(ctx)
	}
	p.await()
	d.cause, d.killed = p.cause()
	p.kill()
	return nil, d
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // it may have ended
	_ = p.socket.Close()
	p.await()
}

func (p *process) await() {
	select {
	case <-p.ended:
	case <-time.After(exitWait):
	}
}

// cause says how the worker ended.
func (p *process) cause() (text string, killed bool) {
	select {
	case <-p.ended:
	default:
		return "it stopped answering", false
	}
	first, _, _ := bytes.Cut(bytes.TrimSpace(p.output), []byte("\n"))
	state := p.cmd.ProcessState // nil if the program ignores SIGCHLD
	switch {
	case state != nil && state.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL:
	case len(first) > 0:
		return "it crashed: " + string(first), false
	case state == nil:
		return "it ended", true
	}
	return "it ended with " + state.String(), !state.Exited()
}

// endOfTask is what a worker writes to its standard error before a final reply. The
// reply itself cannot divide that stream, since it may overtake what was written.
const endOfTask = 0

// A head keeps the beginning of what is written to it after the last endOfTask.
type head []byte

func (h *head) Write(data []byte) (int, error) {
	const limit = 1024
	rest := data
	if end := bytes.LastIndexByte(data, endOfTask); end >= 0 {
		*h, rest = nil, data[end+1:]
	}
	*h = append(*h, rest[:min(len(rest), limit-len(*h))]...)
	return len(data), nil
}
