package doctor

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/kernelc/kernelc/internal/nvidia/nvml"
	"github.com/kernelc/kernelc/mpi"
)

// A probe reads one request, as JSON, from standard input. It answers on
// standard output, where the libraries that it loads may print too:
//
//	output = { any line | marker JSON-of-findings "\n" }
//
// Each answer replaces those before it, so that a crash loses only the last step.
// Both ends are the same executable, so the exchange needs no version.
const marker = "kernelc-findings "

type probe string

const (
	probeNVCC    probe = "nvcc"
	probeNVRTC   probe = "nvrtc"
	probeDriver  probe = "driver"
	probeNVML    probe = "nvml"
	probeLaunch  probe = "launch"
	probeDirs    probe = "directories"
	probeRemote  probe = "remote"
	probeLibrary probe = "library"
	probeHooks   probe = "hooks"
	probeClient  probe = "client"
	probeSend    probe = "send"
	probeJob     probe = "job"
)

type request struct {
	Probe probe
	Options
	Archs   []string          // to compile for
	Images  map[string][]byte // to launch, by architecture
	Library string            // the NVRTC to call through the stand-in
}

// findings holds what any probe can find.
type findings struct {
	Checks  []Check
	Absent  bool              // what was looked for is not installed
	Version string            // of a compiler
	Images  map[string][]byte // of the test kernel, by architecture
	Library string            // the path of an NVRTC that loads
	Hooks   []string          // the variables that `kernelc run` sets
	Driver  driver
	Machine *nvml.Machine
	MPI     *mpi.Info
	Report  *Report
	Failure string // of sending, or of the job
	Done    bool   // the probe has no more to say
}

// An exam is a probe at work, in the child.
type exam struct {
	request
	findings findings
	out      io.Writer
}

// Serve runs the probe that [Examine] asks for on in. The process should exit afterwards.
func Serve(ctx context.Context, in io.Reader, out io.Writer) error {
	e := &exam{out: out}
	if err := json.NewDecoder(in).Decode(&e.request); err != nil {
		return fmt.Errorf("read the probe's request: %w", err)
	}
	work := map[probe]func(context.Context){
		probeNVCC: e.nvcc, probeNVRTC: e.nvrtc, probeDriver: e.driver, probeNVML: e.nvml, probeLaunch: e.launch,
		probeDirs: e.directories, probeRemote: e.remote, probeLibrary: e.library, probeSend: e.send, probeJob: e.job,
		probeHooks: e.hooks, probeClient: e.client,
	}[e.Probe]
	if work == nil {
		return fmt.Errorf("there is no probe %q", e.Probe)
	}
	work(ctx)
	e.finish()
	return nil
}

func (e *exam) finish() {
	if !e.findings.Done {
		e.findings.Done = true
		e.tell()
	}
}

// tell sends the findings so far. If that fails the parent is gone, or says that it heard nothing.
func (e *exam) tell() {
	if data, err := json.Marshal(e.findings); err == nil {
		fmt.Fprintf(e.out, "\n%s%s\n", marker, data)
	}
}

func (e *exam) add(c Check) {
	e.findings.Checks = append(e.findings.Checks, c)
	e.tell()
}

// An outcome is what became of a probe.
type outcome struct {
	findings
	err    error // why it did not finish
	stderr string
}

// checks returns the probe's checks and, if it did not finish, a fault under name.
func (o outcome) checks(name, remedy string) []Check {
	if o.err == nil {
		return o.Checks
	}
	return append(o.Checks, Check{Name: name}.failing(Fault, o.err.Error(), remedy))
}

// ask runs a probe in a child. It returns by the deadline even if the child
// cannot be killed, as in a call to a hung driver or file system.
func ask(ctx context.Context, req request, env []string, timeout time.Duration) outcome {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("the probe gave no answer within %v", timeout))
	defer cancel()
	input, err := json.Marshal(req)
	if err != nil {
		return outcome{err: err}
	}
	var stdout, stderr transcript
	cmd := exec.CommandContext(ctx, "/proc/self/exe", req.ProbeArgs...)
	cmd.Args[0], cmd.Env = os.Args[0], env
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(input), &stdout, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second

	ended := make(chan error, 1)
	go func() {
		runtime.LockOSThread() // Pdeathsig watches the thread, not the process.
		defer runtime.UnlockOSThread()
		ended <- cmd.Run()
	}()
	select {
	case err = <-ended:
	case <-ctx.Done():
		select {
		case <-ended:
		case <-time.After(time.Second):
		}
	}
	o := outcome{findings: lastFindings(stdout.String()), stderr: stderr.String()}
	switch {
	case o.Done:
	case ctx.Err() != nil:
		o.err = context.Cause(ctx)
	default:
		o.err = crash(err, o.stderr)
	}
	return o
}

func lastFindings(output string) findings {
	var last findings
	for line := range strings.Lines(output) {
		var f findings
		if data, ok := strings.CutPrefix(line, marker); ok && json.Unmarshal([]byte(data), &f) == nil {
			last = f
		}
	}
	return last
}

// crash describes a child that ended early, without the Go runtime's dump of it.
func crash(err error, stderr string) error {
	if _, exited := errors.AsType[*exec.ExitError](err); !exited && err != nil {
		return fmt.Errorf("the probe could not run: %w", err)
	}
	stderr, _, _ = strings.Cut(stderr, "\nPC=")
	stderr, _, _ = strings.Cut(stderr, "\ngoroutine ")
	if err == nil {
		return fmt.Errorf("the probe ended early\n%s", stderr)
	}
	return fmt.Errorf("the probe crashed (%w)\n%s", err, stderr)
}

// A transcript collects a child's output, and may be read while it still runs.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *transcript) Write(p []byte) (int, error) {
	const limit = 64 << 20 // against a library that prints for ever
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.text.Len() < limit {
		t.text.Write(p)
	}
	return len(p), nil
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}
