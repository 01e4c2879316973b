// Package dropin makes kernelc answer to nvcc's command line.
//
// A call that it fully understands is served through the compiler's cache, with
// the files and the text that nvcc would produce. Every other call, and every
// one that fails, is left to the real nvcc, which then replaces this process.
// It never starts MPI: ranks share their work through the node tier's lock.
//
// Main owns the process: its standard streams, environment and working directory.
package dropin

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/app/notes"
	"github.com/kernelc/kernelc/internal/base/envlist"
	"github.com/kernelc/kernelc/internal/base/shell"
	"github.com/kernelc/kernelc/nvcc"
)

// The exit statuses that are not nvcc's own.
const (
	exitFailed      = 1
	exitNoToolchain = 3
)

// Main acts as nvcc called with args, and returns the exit status unless the
// real nvcc has replaced the process. The first of args may name the real nvcc. It closes cfg.Tiers.
func Main(ctx context.Context, args []string, cfg compiler.Config) (exit int) {
	env := os.Environ()
	for ; len(args) > 0 && NamesNVCC(args[0]); args = args[1:] {
		if !isKernelc(args[0]) {
			cfg.NVCC = args[0]
		}
	}
	// Clients take any text on standard error for a warning about their kernel.
	if os.Getenv("KERNELC_LOG") == "" || cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	path, notFound := nvcc.Find(cfg.NVCC, env)
	err := notFound
	if err == nil || cfg.CacheOnly {
		err = serve(ctx, args, cfg, path, env)
	}
	switch {
	case err == nil:
		return 0
	case ctx.Err() != nil:
		return exitFailed
	case errors.Is(err, compiler.ErrNotCached), errors.Is(err, compiler.ErrTimeout), errors.Is(err, errHalfAnswered):
		return fail(exitFailed, err)
	case notFound != nil:
		return fail(exitNoToolchain, notFound)
	}
	cfg.Logger.Info("leaving the call to nvcc", "why", err)
	notes.New(cfg.CacheDir, cfg.LockWait).CountPassedOn(notes.ReasonOf(err))
	program, env := nvcc.Invocation(path, env)
	err = shell.Exec(program, append([]string{program}, args...), env)
	return fail(exitNoToolchain, fmt.Errorf("cannot run %s: %w", program, err))
}

func fail(status int, err error) int {
	fmt.Fprintln(os.Stderr, "kernelc:", err)
	return status
}

// errHalfAnswered means that it is too late to leave the call to nvcc.
var errHalfAnswered = errors.New("cannot write to standard output")

// A server answers one call.
type server struct {
	cfg      compiler.Config
	compiler *compiler.Compiler
	nvcc     string // "" if there is none, under CacheOnly
}

// serve answers a call, or says why it cannot.
func serve(ctx context.Context, args []string, cfg compiler.Config, path string, env []string) error {
	if name := uncovered(env, path); name != "" {
		return notes.Variable.Mark(fmt.Errorf("the variable %s is set", name))
	}
	args, err := withEnvironmentFlags(args)
	if err != nil {
		return notes.Variable.Mark(err)
	}
	call, err := parse(args)
	if errors.Is(err, errNoCompile) {
		return notes.Usage.Mark(err)
	} else if err != nil {
		return notes.Option.Mark(err)
	}
	if cfg.Record != nil {
		cfg.Record = withSourceText(cfg.Record, call)
	}
	cfg.Env = envlist.Without(env, prependVariable, appendVariable)
	c, err := compiler.New(cfg)
	if err != nil {
		return err
	}
	defer func() {
		if err := c.Close(); err != nil {
			cfg.Logger.Warn("cannot close the cache", "error", err)
		}
	}()
	s := &server{cfg: cfg, compiler: c, nvcc: path}
	if call.version {
		text, err := s.version(ctx)
		if err != nil {
			return err
		}
		return deliver("", []byte(text), "")
	}
	if call.request.Arch == "" {
		if call.request.Arch, err = s.defaultArch(ctx); err != nil {
			return err
		}
	}
	image, log, err := s.compile(ctx, call)
	if errors.Is(err, compiler.ErrNotCached) && call.request.Emit == compiler.Preprocessed && path != "" {
		return notes.Usage.Mark(errors.New("it only preprocesses, which no recording holds"))
	}
	if err != nil {
		return err
	}
	return deliver(call.output, image, log)
}

func (s *server) compile(ctx context.Context, call *call) (image []byte, log string, err error) {
	path, err := realPath(call.request.File)
	if err != nil {
		return nil, "", notes.Usage.Mark(err)
	}
	if source, ok := namelessSource(call); ok {
		image, err := s.preprocessNameless(ctx, call.request, source)
		return image, "", err
	}
	var artifact *compiler.Artifact
	if wantsKeptCopy(call, path) {
		artifact, err = s.compileKept(ctx, call)
	}
	kept := artifact != nil
	if !kept && err == nil {
		artifact, err = s.compiler.Compile(ctx, call.request)
	}
	if err == nil && call.rule.kind != "" {
		err = call.rule.write(call.request.File, artifact.Headers)
	}
	if err != nil {
		return nil, "", err
	}
	s.cfg.Logger.Info("served", "name", artifact.Name, "format", artifact.Format, "origin", artifact.Origin)
	image, err = rehome(artifact.Image, artifact.Format, path)
	if err != nil && (kept || s.cfg.CacheOnly) {
		image, err = artifact.Image, nil // the same code, and no other compile is wanted
	}
	return image, artifact.Log, err
}

// deliver writes the image to a file, or to standard output if there is none.
func deliver(path string, image []byte, log string) error {
	if path == "" {
		// Preprocessed text has megabytes, and a client reads it through a pipe of 64 KiB.
		const largestPipe = 1 << 20
		_, _ = unix.FcntlInt(uintptr(unix.Stdout), unix.F_SETPIPE_SZ, largestPipe)
		if _, err := os.Stdout.Write(image); err != nil {
			return fmt.Errorf("%w: %w", errHalfAnswered, err)
		}
	} else if err := os.WriteFile(path, image, 0o666); err != nil { // in place and under the umask, as nvcc does
		return err
	}
	_, _ = os.Stderr.WriteString(log) // nvcc does not fail over a lost warning either
	return nil
}
