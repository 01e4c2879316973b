// Command kernelc compiles CUDA kernels through a cache, alone or as the ranks
// of an MPI job. docs/cli.md is its manual.
//
// It is short-lived, so it spares each start the watch on its number of cores.
//
//go:debug updatemaxprocs=0
package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/app/dropin"
	"github.com/kernelc/kernelc/internal/tuning/isolated"
)

const (
	// signalDelay spares a cache hit the two threads that catching signals takes.
	// Until then a signal just ends the process, which the cache survives.
	signalDelay = 5 * time.Millisecond
	// signalGrace is how long a signalled process may take to clean up.
	signalGrace = 15 * time.Second
)

func main() {
	compiler.OfferWorker()
	growStack()
	a := &app{stdin: os.Stdin, stdout: bufio.NewWriter(os.Stdout), stderr: os.Stderr, args: withCommand(os.Args[0], os.Args[1:])}
	if len(a.args) > 0 && a.args[0] == "run" { // a signal that was caught here would never reach the program
		os.Exit(int(a.run(context.Background())))
	}
	collectSeldomAtFirst()
	os.Exit(int(a.run(untilSignal())))
}

// withCommand names the command nvcc where that is implied: by the program's own
// name, or by the path of an nvcc as the first argument.
func withCommand(program string, args []string) []string {
	if filepath.Base(program) == "nvcc" || len(args) > 0 && args[0] != "nvcc" && dropin.NamesNVCC(args[0]) {
		return append([]string{"nvcc"}, args...)
	}
	return args
}

// growStack grows the stack once, while it is shallow. Growing later pages in the
// tables of every function on it, which costs a cache hit 2% of its time.
//
//go:noinline
func growStack() {
	var frame [12 << 10]byte
	runtime.KeepAlive(&frame)
}

// collectSeldomAtFirst suits a command that is served from the cache. It ends within
// a second, and at the usual pace the collector would add up to a tenth to its time.
func collectSeldomAtFirst() {
	if os.Getenv("GOGC") == "" {
		usual := debug.SetGCPercent(400)
		time.AfterFunc(time.Second, func() { debug.SetGCPercent(usual) })
	}
}

// app is what every command works with.
type app struct {
	args   []string
	stdin  *os.File
	stdout *bufio.Writer // Results. A failed write shows in flush.
	stderr *os.File      // Everything else.
	json   bool          // The flag --json, of whichever command runs.
	jobs   int           // The flag --jobs.
}

func (a *app) run(ctx context.Context) exitStatus {
	if len(a.args) > 0 && a.args[0] == "nvcc" {
		return a.nvcc(ctx, a.args[1:])
	}
	if len(a.args) == 1 && a.args[0] == measureCommand {
		err := isolated.Serve(context.WithoutCancel(ctx))
		a.printError(err)
		return statusOf(err)
	}
	err := a.rootCommand().ExecuteContext(ctx)
	err = orSignal(ctx, cmp.Or(err, a.flush()))
	a.printError(err)
	return statusOf(err)
}

func (a *app) flush() error {
	if err := a.stdout.Flush(); err != nil {
		return fmt.Errorf("cannot write the results: %w", err)
	}
	return nil
}

func (a *app) printf(format string, args ...any) { fmt.Fprintf(a.stdout, format, args...) }

// printJSON prints a document on one line.
func (a *app) printJSON(document any) error {
	encoder := json.NewEncoder(a.stdout)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(document)
}

// untilSignal returns a context that SIGINT or SIGTERM cancels, with a
// signalError for its cause. A second signal ends the process at once.
func untilSignal() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	catch := func() { signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM) }
	// A shell's background job begins with SIGINT ignored. Starting a compiler
	// or MPI puts back what it found, so the handler must be there before.
	if signal.Ignored(syscall.SIGINT) {
		catch()
	}
	time.AfterFunc(signalDelay, func() {
		catch()
		cause := signalError{(<-signals).(syscall.Signal)}
		cancel(cause)
		// Launchers and `timeout` send one signal by two ways at once.
		time.Sleep(500 * time.Millisecond)
		signal.Stop(signals)
		time.Sleep(signalGrace)
		os.Exit(int(statusOf(cause)))
	})
	return ctx
}
