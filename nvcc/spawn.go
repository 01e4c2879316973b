package nvcc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/kballard/go-shellquote"
	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/envlist"
	"github.com/kernelc/kernelc/internal/base/spawn"
)

// supervisor runs a command as the leader of a process group. Its arguments are
// the scratch directory and the command, and it evaluates none of them.
//
// Descriptor 3 is a socket to this process. The exit status goes there, because
// wait(2) loses it when SIGCHLD is ignored. The socket's end of file means that
// this process has died, and takes down the whole group: PR_SET_PDEATHSIG would
// reach only the leader.
const supervisor = `scratch=$1; shift
{ read -r line <&3; trap '' TERM; kill -s TERM 0; rm -rf -- "$scratch"; kill -s KILL 0; } >/dev/null 2>&1 &
("$@" 3>&-)
echo $? >&3
{ kill -s KILL $!; wait; } 2>/dev/null`

// lateOutput is how long output may still arrive after a command has exited, as
// it does from a wrapper that pipes it through tee.
const lateOutput = 2 * time.Second

// command is one run of a program.
type command struct {
	args    []string
	env     []string
	dir     string // "" for this process's own
	scratch string
	cpus    []int
	stdin   string // a file, or "" for /dev/null
	// stdoutOnly discards standard error.
	stdoutOnly bool
}

// result is how a command ended.
type result struct {
	output string // standard output and standard error
	status int    // as a shell gives it: 128+N for signal N
}

func (c command) String() string { return shellquote.Join(c.args...) }

// run returns an error only if the command did not start or ctx ended.
func (c command) run(ctx context.Context) (result, error) {
	var output bytes.Buffer
	cmd := exec.CommandContext(ctx, "/bin/sh", append([]string{"-c", supervisor, "kernelc", c.scratch}, c.args...)...)
	cmd.Dir = c.dir
	cmd.Env = append(envlist.Without(c.env, "TMPDIR"), "TMPDIR="+c.scratch)
	cmd.Stdout = &output
	if !c.stdoutOnly {
		cmd.Stderr = &output
	}
	if c.stdin != "" {
		stdin, err := os.Open(c.stdin)
		if err != nil {
			return result{}, scratchError(c.scratch, err)
		}
		defer stdin.Close()
		cmd.Stdin = stdin
	}
	cmd.Cancel = func() error { return spawn.KillTree(cmd.Process.Pid) }
	cmd.WaitDelay = lateOutput
	socket, err := spawn.Start(cmd, c.cpus)
	if err == nil {
		defer socket.Close()
		_ = cmd.Wait()                                // the status comes by the socket
		_ = unix.Kill(-cmd.Process.Pid, unix.SIGKILL) // whatever it left running
	}
	if ctx.Err() != nil {
		return result{}, context.Cause(ctx)
	}
	if err != nil {
		return result{}, c.cannotStart(err)
	}
	return result{output.String(), readStatus(socket)}, nil
}

func (c command) cannotStart(err error) error {
	return &cuda.ToolchainError{
		Problem: "cannot start " + c.args[0],
		Command: c.String(),
		Hint:    "check the working directory, and the limits on processes, open files and memory",
		Err:     err,
	}
}

func (r result) err() error {
	if number := r.signal(); number != 0 {
		return fmt.Errorf("killed by signal %d (%s)", number, unix.SignalName(number))
	}
	return errors.New("exit status " + strconv.Itoa(r.status))
}

// signal returns the signal that ended the command or one of nvcc's tools, or 0.
func (r result) signal() syscall.Signal {
	const shellOffset, maxSignal = 128, 64
	if r.status > shellOffset && r.status <= shellOffset+maxSignal {
		return syscall.Signal(r.status - shellOffset)
	}
	var number syscall.Signal
	if _, after, ok := strings.Cut(r.output, "' died due to signal "); ok {
		_, _ = fmt.Sscan(after, &number) // stays 0 if no number follows
	}
	return number
}

// readStatus reads what a supervisor that has ended wrote. Only a kill keeps it
// from writing.
func readStatus(socket *os.File) int {
	var text [8]byte
	if n, _, err := unix.Recvfrom(int(socket.Fd()), text[:], unix.MSG_DONTWAIT); err == nil {
		if status, err := strconv.Atoi(strings.TrimSpace(string(text[:n]))); err == nil {
			return status
		}
	}
	return 128 + int(unix.SIGKILL)
}
