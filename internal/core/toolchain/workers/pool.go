// Package workers runs compilers that are libraries, such as NVRTC, in processes
// of their own. NVRTC parses one source at a time in a process, cannot be stopped,
// and takes the process with it when it crashes.
//
// A worker is this program, if it has called [Offer], or else an installed kernelc.
// It is started for a task that finds none idle, so the limits on compiles are the
// limits on workers. It ends when it has been idle for a while, and with its parent.
package workers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/envlist"
	"github.com/kernelc/kernelc/internal/base/timeline"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/core/toolchain"
	"github.com/kernelc/kernelc/internal/nvidia/pch"
)

const (
	// A worker takes a fifth of a second to start. One stays longer than the others,
	// for a program that compiles now and then.
	idleTime, lastIdleTime = 2 * time.Second, 20 * time.Second
	// retireAt is the peak of memory after which a worker is not used again. The C
	// library gives back little of what a large compile has freed.
	retireAt = 1 << 30
	// noticeable is how long compiles in this process may hold each other up before that is worth a warning.
	noticeable = 2 * time.Second
)

// A Pool is the toolchain.Runner that runs Portable tools in workers, and all
// others in this process. It is safe for concurrent use.
type Pool struct {
	// Env is where an installed kernelc is looked for.
	Env []string
	// Node is the node tier, in which workers share precompiled headers. Its Path may be empty.
	Node cache.DirConfig
	// Used is told how many bytes of memory a compile took.
	Used func(bytes int64)
	Log  *slog.Logger

	mu       sync.Mutex
	idle     []*process // the most recently used last
	closed   bool
	programs []string // those that may yet be workers, best first
	search   sync.Once
	// inProcess counts the Portable tools that run here for want of a worker, and
	// overlapped is the time of those that did not run alone.
	inProcess  int
	overlapped time.Duration
}

// Run implements toolchain.Runner.
func (p *Pool) Run(ctx context.Context, tc *toolchain.Toolchain, task toolchain.Task) (*toolchain.Output, error) {
	defer p.watchChildren()()
	tool, ok := tc.Tool.(toolchain.Portable)
	if !ok {
		return toolchain.InProcess{}.Run(ctx, tc, task)
	}
	o := &order{Task: task, timed: timeline.Enabled(ctx)}
	for {
		w := p.takeIdle(tc)
		fresh := w == nil
		if fresh {
			w = p.start(ctx, tc, tool, task.Job.CPUs)
		}
		if w == nil {
			return p.runHere(ctx, tc, task)
		}
		timeline.Note(ctx, "process", strconv.Itoa(w.cmd.Process.Pid))
		r, err := w.ask(ctx, o.code)
		var d *death
		switch {
		case err == nil:
			timeline.Add(ctx, r.steps...)
			p.Used(r.peak + r.kept)
			p.release(w, r.peak)
			return r.output, r.err
		case !errors.As(err, &d):
			return nil, err
		case !d.begun && !fresh: // it died while it was idle
		case d.header != (wire.Digest{}) && !d.killed && !o.plain:
			p.distrust(ctx, tc, d)
			o.plain = true
		default:
			return nil, lost(&task.Job, d)
		}
	}
}

// distrust keeps all of the node's workers from a precompiled header that one has crashed on.
func (p *Pool) distrust(ctx context.Context, tc *toolchain.Toolchain, d *death) {
	p.Log.Info("compiling again without a precompiled header", "because", d.cause)
	if p.Node.Path != "" {
		pch.SetVerdict(ctx, newStore(cache.NewDir(p.Node), tc.ID()), d.header, pch.Useless)
	}
}

func lost(job *cuda.Job, d *death) error {
	hint := "that is a fault in the compiler; try another release of it, or the nvcc back end"
	if d.killed {
		hint = "if the system killed it for want of memory, compile fewer kernels at a time"
	}
	return &cuda.ToolchainError{Problem: fmt.Sprintf("the worker that compiled %s was lost", cmp.Or(job.File, job.Name, "a link")), Err: d, Hint: hint}
}

// watchChildren reports the memory of a compiler that cannot do so itself: nvcc, or a worker that died.
func (p *Pool) watchChildren() (done func()) {
	before := childrenPeak()
	return func() {
		if after := childrenPeak(); after > before {
			p.Used(after)
		}
	}
}

// start returns a new worker, or nil if there can be none.
func (p *Pool) start(ctx context.Context, tc *toolchain.Toolchain, tool toolchain.Portable, cpus []int) *process {
	defer timeline.Step(ctx, "start a process")()
	p.search.Do(func() { p.programs = candidates(p.Env) })
	p.mu.Lock()
	programs := slices.Clone(p.programs)
	p.mu.Unlock()

	g := &greeting{protocol, release(), tool.Blueprint(), tc.ID(), p.Node, p.Log.Enabled(ctx, slog.LevelDebug)}
	for _, program := range programs {
		w, err := start(ctx, program, g, cpus, p.Log)
		if err == nil {
			p.Log.Debug("started a worker", "program", program, "pid", w.cmd.Process.Pid)
			w.toolchain = tc
			return w
		}
		if ctx.Err() != nil {
			break
		}
		p.Log.Info("cannot start a worker", "error", err)
		if errors.Is(err, errUnfit) {
			p.mu.Lock()
			p.programs = slices.DeleteFunc(p.programs, func(other string) bool { return other == program })
			p.mu.Unlock()
		}
	}
	return nil
}

// candidates returns this program if it has offered itself, and otherwise the
// kernelc beside it and those on the PATH.
func candidates(env []string) (programs []string) {
	if offered.Load() {
		return []string{self}
	}
	own, _ := os.Executable()
	for _, dir := range append([]string{filepath.Dir(own)}, filepath.SplitList(envlist.Get(env, "PATH"))...) {
		path := filepath.Join(dir, "kernelc")
		if _, err := exec.LookPath(path); err == nil && filepath.IsAbs(path) && path != own && !slices.Contains(programs, path) {
			programs = append(programs, path)
		}
	}
	return programs
}

// runHere is for want of a worker. It warns once if that has cost time.
func (p *Pool) runHere(ctx context.Context, tc *toolchain.Toolchain, task toolchain.Task) (*toolchain.Output, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	p.mu.Lock()
	p.inProcess++
	alone, began := p.inProcess == 1, time.Now()
	p.mu.Unlock()

	out, err := toolchain.InProcess{}.Run(ctx, tc, task)

	p.mu.Lock()
	defer p.mu.Unlock()
	p.inProcess--
	if !alone && p.overlapped < noticeable {
		if p.overlapped += time.Since(began); p.overlapped >= noticeable {
			p.Log.Warn("NVRTC runs inside this process, where it parses one source at a time",
				"hint", "call compiler.OfferWorker at the top of main, or put a kernelc of the same version on the PATH")
		}
	}
	return out, err
}

func (p *Pool) takeIdle(tc *toolchain.Toolchain) *process {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, w := range slices.Backward(p.idle) {
		if w.toolchain == tc {
			w.idleTimer.Stop()
			p.idle = slices.Delete(p.idle, i, i+1)
			return w
		}
	}
	return nil
}

// release keeps a worker for the next task.
func (p *Pool) release(w *process, peak int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || peak > retireAt {
		go w.kill()
		return
	}
	p.idle = append(p.idle, w)
	since := time.Now()
	w.idleTimer = time.AfterFunc(idleTime, func() { p.expire(w, since) })
}

// expire ends a worker that is still idle, unless it is the last to have worked and may stay.
func (p *Pool) expire(w *process, since time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch i, left := slices.Index(p.idle, w), lastIdleTime-time.Since(since); {
	case i < 0:
	case i == len(p.idle)-1 && left > 0:
		w.idleTimer.Reset(min(left, idleTime))
	default:
		p.idle = slices.Delete(p.idle, i, i+1)
		go w.kill()
	}
}

// Close ends the idle workers, and the others when their tasks are done.
func (p *Pool) Close() {
	p.mu.Lock()
	idle := p.idle
	p.idle, p.closed = nil, true
	p.mu.Unlock()
	var killing sync.WaitGroup
	for _, w := range idle {
		w.idleTimer.Stop()
		killing.Go(w.kill)
	}
	killing.Wait()
}
