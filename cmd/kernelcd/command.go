package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/internal/base/shell"
)

// exitSignalled, plus a signal's number, is how a shell reports a command that the signal ended.
const exitSignalled = 128

// catchSignals returns the signals that are meant for a job's command, such as
// a scheduler's warning that time is running out.
func catchSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 8)
	for _, sig := range []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2} {
		// The command inherits that a signal is ignored, as under nohup, only while we leave it alone.
		if !signal.Ignored(sig) {
			signal.Notify(signals, sig)
		}
	}
	// A line for a standard error that nobody reads any more must not end the server.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return signals
}

// runCommand runs a command with our descriptors, passes it signals, and returns its status.
func runCommand(args, env []string, signals <-chan os.Signal) (status int, err error) {
	select {
	case sig := <-signals: // while the database was being opened; it would have ended the command
		return exitSignalled + int(sig.(syscall.Signal)), nil
	default:
	}
	cmd, err := startCommand(args, env)
	if errors.Is(err, syscall.ENOEXEC) { // a script without #!, which a shell would run
		cmd, err = startCommand(append([]string{"/bin/sh", cmd.Path}, args[1:]...), env)
	}
	if err != nil {
		return shell.Status(err), fmt.Errorf("cannot run the job's command: %w", err)
	}

	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case sig := <-signals:
			if !gotFromKeyboard(cmd.Process.Pid, sig) {
				_ = cmd.Process.Signal(sig) // it may have ended
			}
		case err := <-ended:
			if cmd.ProcessState == nil {
				return exitFailure, err
			}
			if end := cmd.ProcessState.Sys().(syscall.WaitStatus); end.Signaled() {
				return exitSignalled + int(end.Signal()), nil
			}
			return cmd.ProcessState.ExitCode(), nil
		}
	}
}

func startCommand(args, env []string) (*exec.Cmd, error) {
	cmd := exec.Command(args[0], args[1:]...)
	if errors.Is(cmd.Err, exec.ErrDot) { // the user's PATH says so
		cmd.Err = nil
	}
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = env, os.Stdin, os.Stdout, os.Stderr
	return cmd, cmd.Start()
}

// gotFromKeyboard reports whether a terminal may have sent sig, and to the command
// too. mpirun and srun take a second Ctrl-C as an order to quit without tidying up.
func gotFromKeyboard(command int, sig os.Signal) bool {
	if sig != syscall.SIGINT && sig != syscall.SIGQUIT {
		return false
	}
	if group, _ := syscall.Getpgid(command); group != syscall.Getpgrp() { // as under timeout(1)
		return false
	}
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	foreground, err := unix.IoctlGetUint32(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && int(foreground) == syscall.Getpgrp()
}
