package disk

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/rpc"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
)

// A process is a worker, as the server sees it.
type process struct {
	dir    string
	pid    *os.Process
	client *rpc.Client
	ended  chan struct{}
	cause  error // of its end
}

func startProcess(dir string, log *slog.Logger) (*process, error) {
	p, started := &process{dir: dir, ended: make(chan struct{})}, make(chan error)
	go func() {
		// The kernel sends Pdeathsig when the thread that started a process ends.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		p.run(log, started)
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("cannot start the database's process: %w", err)
	}
	return p, nil
}

func (p *process) run(log *slog.Logger, started chan<- error) {
	defer close(p.ended)
	// This path is the running program even after an upgrade has replaced its file.
	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: []string{workerName}}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	stderr, err := cmd.StderrPipe()
	if err = errors.Join(inErr, outErr, err); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		started <- err
		return
	}
	p.pid, p.client = cmd.Process, rpc.NewClient(pipes{stdout, stdin})
	started <- nil

	lastWords, full := relay(stderr, log)
	_ = cmd.Wait()
	if full {
		p.cause = diskFull(p.dir)
	} else {
		p.cause = fmt.Errorf("the database's process ended: %s", cmp.Or(lastWords, cmd.ProcessState.String()))
	}
}

// relay passes a worker's log on. Other lines are those of a crash, of which it
// returns the first, and whether a full disk is to blame.
func relay(stderr io.Reader, log *slog.Logger) (lastWords string, full bool) {
	for lines := bufio.NewReader(stderr); ; {
		line, err := lines.ReadString('\n')
		if err != nil {
			return lastWords, full
		}
		full = full || saysFull(line) || strings.HasPrefix(line, "[signal SIGBUS")
		var said struct {
			Level slog.Level
			Says  string
		}
		if json.Unmarshal([]byte(line), &said) != nil {
			said.Level, said.Says = slog.LevelDebug, strings.TrimSpace(line)
			lastWords = cmp.Or(lastWords, said.Says)
		}
		if full {
			said.Level = slog.LevelDebug // the server says it in one line
		}
		log.Log(context.Background(), said.Level, "badger", "says", said.Says)
	}
}

// call ends the process if the call fails, since Badger may then be in any state.
func call[Args any](p *process, method string, args Args) (placed, error) {
	var result placed
	err := p.client.Call("worker."+method, args, &result)
	if err == nil {
		return result, nil
	}
	p.kill()
	refusal, refused := errors.AsType[rpc.ServerError](err)
	switch {
	case !refused:
		return placed{}, p.cause
	case saysFull(refusal.Error()):
		return placed{}, diskFull(p.dir)
	}
	return placed{}, refusal
}

// kill returns once the process has ended.
func (p *process) kill() {
	_ = p.pid.Kill()
	<-p.ended
}

func (p *process) alive() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}
