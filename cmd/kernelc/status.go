package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/base/errs"
	"github.com/kernelc/kernelc/mpi"
)

// exitStatus is also the error of a command that has already said what is wrong.
type exitStatus int

const (
	statusDone    exitStatus = 0
	statusFault   exitStatus = 1 // A kernel did not compile, or a check found a fault.
	statusUsage   exitStatus = 2 // The usage, the settings or a manifest is wrong.
	statusMachine exitStatus = 3 // The machine lacks something.
)

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func statusOf(err error) exitStatus {
	if err == nil {
		return statusDone
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return status
	}
	if signalled, ok := errors.AsType[signalError](err); ok {
		return 128 + exitStatus(signalled.signal)
	}
	switch {
	case holds[*compiler.ToolchainError](err), holds[*mpi.MismatchError](err), errors.Is(err, mpi.ErrNotFound),
		errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return statusMachine
	case errors.Is(err, compiler.ErrInvalid):
		return statusUsage
	}
	return statusFault
}

func holds[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

func (a *app) printError(err error) {
	if err != nil && !holds[exitStatus](err) {
		fmt.Fprintf(a.stderr, "kernelc: %s\n", strings.TrimRight(err.Error(), "\n"))
	}
}

// usagef returns an error that matches compiler.ErrInvalid, a kind that survives the way to other ranks.
func usagef(format string, args ...any) error { return errs.Invalid(fmt.Errorf(format, args...)) }

type signalError struct{ signal syscall.Signal }

func (e signalError) Error() string { return "stopped by " + unix.SignalName(e.signal) }

// orSignal puts the signal in place of a failure that followed from it.
func orSignal(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil && !holds[exitStatus](err) {
		return context.Cause(ctx)
	}
	return err
}
