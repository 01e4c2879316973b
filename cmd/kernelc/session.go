package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/config"
	"github.com/kernelc/kernelc/internal/base/stall"
	"github.com/kernelc/kernelc/internal/base/timeline"
)

// session is one run of a command that needs a compiler, alone or as one rank.
//
// A rank must never leave early, or the others would wait for it. So a failure
// during preparation is noted with fail, and the command carries on through
// every step, which then only takes part in the communication.
type session struct {
	*app
	job      *job               // Nil without --mpi.
	compiler *compiler.Compiler // Nil after a failure.
	failure  error              // The first failure of this rank's preparation.
	status   exitStatus         // The worst of the failures that have been printed.
	gpus     []string           // See deviceArchs.
	began    time.Duration      // By timeline.Now.
}

// collective gives cmd the flag --mpi, and has it run within a session.
func (a *app) collective(cmd *cobra.Command, usage string, run func(context.Context, *session, []string) error) {
	inJob := cmd.Flags().Bool("mpi", false, usage)
	start := func(args []string, misused error) error {
		s, err := a.openSession(cmd.Context(), *inJob)
		if err != nil {
			return errors.Join(misused, err)
		}
		if s.job != nil {
			s.job.agreeOn(cmd.Context(), cmd.Name())
		}
		s.fail(misused)
		return s.close(cmd.Context(), run(cmd.Context(), s, args))
	}
	cmd.RunE = func(_ *cobra.Command, args []string) error { return start(args, nil) }
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		if holds[*pflag.NotExistError](err) {
			err = fmt.Errorf("%w; the compiler's options go after --", err)
		}
		// Parsing has stopped at the bad flag, perhaps short of --mpi.
		*inJob = *inJob || slices.Contains(a.args, "--mpi")
		if !*inJob {
			return misuse(cmd, err)
		}
		return start(nil, misuse(cmd, err))
	})
}

// openSession fails only if there is no way to reach the other ranks.
func (a *app) openSession(ctx context.Context, inJob bool) (*session, error) {
	s := &session{app: a, began: timeline.Now()}
	settings, err := config.Read()
	s.fail(err)
	if inJob {
		if err := s.join(ctx, settings); err != nil {
			return nil, err
		}
	}
	cfg, err := settings.Compiler()
	s.fail(err)
	if s.failure != nil {
		return s, nil
	}
	cfg.Jobs = a.jobs
	if s.job != nil {
		cfg.Logger = cfg.Logger.With("rank", s.job.rank())
	}
	s.compiler, err = compiler.New(cfg)
	s.fail(err)
	return s, nil
}

func (s *session) fail(err error) {
	if s.failure == nil {
		s.failure = err
	}
}

// speaks reports whether this process prints what concerns the whole job.
func (s *session) speaks() bool { return s.job == nil || s.job.rank() == 0 }

// readStdin returns standard input if it is wanted. Launchers give it only to
// rank 0, so every rank of a job must call this.
func (s *session) readStdin(ctx context.Context, wanted bool) string {
	var text []byte
	if wanted && s.speaks() {
		var err error
		text, err = stall.Await(ctx, func() ([]byte, error) { return io.ReadAll(io.LimitReader(s.stdin, compiler.MaxSourceSize+1)) })
		if err != nil && ctx.Err() == nil {
			err = usagef("cannot read standard input: %w", err)
		}
		s.fail(err)
	}
	if s.job != nil {
		text = s.job.bcast(ctx, text)
	}
	if wanted && len(text) == 0 {
		s.fail(usagef("standard input is empty"))
	}
	return string(text)
}

// outcome is what became of a batch, in the whole job. A rank has no Results after
// a failure of its preparation.
type outcome struct {
	compiler.Report
	failures []error // those of the Report, or without a job, those of the Results
}

func (s *session) serve(ctx context.Context, batch compiler.Batch) outcome {
	if s.failure != nil {
		batch = compiler.Batch{Scope: batch.Scope, Err: s.failure}
	}
	if s.job != nil {
		return s.job.serve(ctx, s.compiler, batch)
	}
	out := outcome{Report: compiler.Report{Ranks: 1, Nodes: 1}}
	if batch.Err != nil {
		out.failures = []error{batch.Err}
		return out
	}
	out.Results = s.compiler.CompileAll(ctx, batch)
	for _, r := range out.Results {
		if r.Err != nil {
			out.Failed++
			out.failures = append(out.failures, r.Err)
		} else if r.Artifact.Origin == compiler.Compiled {
			out.Compiled++
		}
	}
	return out
}

// report prints failures that the whole job knows of, each text once.
func (s *session) report(ctx context.Context, failures []error) {
	printed := map[string]bool{}
	for _, err := range failures {
		if s.job == nil {
			err = orSignal(ctx, err)
		}
		s.status = max(s.status, statusOf(err))
		if text := gist(err); s.speaks() && !printed[text] {
			printed[text] = true
			s.printError(err)
		}
	}
}

// gist is the same for the variants of a kernel that fail in the same way.
func gist(err error) string {
	if refusal, ok := errors.AsType[*compiler.CompileError](err); ok && refusal.Log != "" {
		if refusal.Command == "" { // no compiler ran, so the fault is not the source's
			return refusal.Log
		}
		return refusal.Name + refusal.Log
	}
	return err.Error()
}

// close ends the session with a last failure that only this rank knows of, if
// any, and returns the same exitStatus on every rank.
func (s *session) close(ctx context.Context, err error) error {
	err = orSignal(ctx, cmp.Or(err, s.flush()))
	if s.compiler != nil {
		if closeErr := s.compiler.Close(); closeErr != nil {
			fmt.Fprintf(s.stderr, "kernelc: warning: %v\n", closeErr)
		}
	}
	if s.job != nil {
		return s.leave(ctx, err)
	}
	s.printError(err)
	return max(s.status, statusOf(err))
}
