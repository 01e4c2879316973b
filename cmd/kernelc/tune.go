package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/app/manifest"
	"github.com/kernelc/kernelc/internal/base/errs"
	"github.com/kernelc/kernelc/internal/base/stall"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/nvidia/nvml"
	"github.com/kernelc/kernelc/internal/tuning/isolated"
	"github.com/kernelc/kernelc/internal/tuning/record"
	"github.com/kernelc/kernelc/internal/tuning/search"
	"github.com/kernelc/kernelc/launch"
)

// measureCommand is how `kernelc tune` starts the process that measures. It is not for users.
const measureCommand = "--measure-for-tune"

func (a *app) tuneCommand() *cobra.Command {
	var f tuneFlags
	cmd := &cobra.Command{
		Use:   "tune MANIFEST [flags]",
		Short: "Find the fastest variant of a kernel, and remember it",
		Long: `Check and time the variants of each kernel that has a tune section, and remember the
fastest. Once that is stored, the same command answers from the cache. A search that
was interrupted, or whose lists have grown, measures only what is new.`,
		Example: `  kernelc tune gemm.yaml --report gemm.html
  mpirun -n 8 kernelc tune --mpi gemm.yaml --budget 2m
  kernelc tune gemm.yaml --problem M=3000,N=3000,K=512 --json`,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Var(funcFlag{"DURATION|COUNT", f.setBudget}, "budget", "bound each search by a time such as 2m, or by a number of variants")
	flags.StringVar(&f.report, "report", "", "write a page of plots to `FILE.html`")
	flags.Var(funcFlag{"NAME=SIZE,...", f.addSizes}, "problem", "do not search, but give the stored choice that is nearest to these sizes")
	a.addJSONFlag(cmd)
	a.collective(cmd, "share the search among the GPUs of the MPI job", func(ctx context.Context, s *session, args []string) error {
		s.fail(exactly("MANIFEST")(cmd, args))
		if f.report = orStdout(f.report); f.report == stdio {
			s.fail(usagef("standard output takes the results; name a file for --report"))
		}
		if s.job != nil && f.problem != nil {
			s.job.agreeOn(ctx, "tune --problem")
		} else if s.job != nil {
			s.job.agreeOn(ctx, "tune without --problem")
		}
		var tunables []*manifest.Tunable
		if s.failure == nil {
			s.fail(s.checkReport(f.report, args[0]))
			var err error
			tunables, err = loadTunables(args[0])
			s.fail(err)
		}
		results, err := s.tune(ctx, tunables, &f)
		return errors.Join(err, s.showTuned(ctx, results, f.report, err == nil && s.status == statusDone))
	})
	return cmd
}

func loadTunables(path string) ([]*manifest.Tunable, error) {
	if hasExtension(path, ".cu", ".cuh") {
		return nil, usagef("%s is a source; tune takes a manifest that names it, with its defines and a tune section", path)
	}
	tunables, _, err := manifest.LoadTunable(path, manifest.Overrides{})
	if err == nil && len(tunables) == 0 {
		err = fmt.Errorf("no kernel of %s has a tune section", path)
	}
	return tunables, errs.Invalid(err)
}

// A tuning is one kernel and problem, on this rank's GPU.
type tuning struct {
	*manifest.Tuning
	search.Question
	recipe isolated.Recipe
}

// tuningsOf returns one for each kernel and problem, or with --problem, for each kernel.
func (s *session) tuningsOf(ctx context.Context, tunables []*manifest.Tunable, gpu record.Target, f *tuneFlags) (list []*tuning, _ error) {
	contentOf := func(path string) (wire.Digest, error) { return record.InternalsOf(s.compiler).FileSum(ctx, path) }
	for _, tunable := range tunables {
		problems := tunable.Problems()
		if f.problem != nil {
			if err := checkSizes(f.problem, problems[0]); err != nil {
				return nil, err
			}
			problems = []record.Problem{f.problem}
		}
		for _, problem := range problems {
			described, err := tunable.For(problem, gpu.Arch)
			if err != nil {
				return nil, errs.Invalid(err)
			}
			if base := &described.Space.Base; lacksArch(*base) {
				base.Arch = gpu.Arch
			}
			t := &tuning{Tuning: described, Question: search.Question{Space: described.Space, Target: gpu, Budget: f.budget}}
			if t.Question.Setup, err = described.Setup(contentOf); err == nil && f.problem == nil {
				t.recipe, err = described.Recipe()
			}
			if err != nil {
				return nil, errs.Invalid(err)
			}
			list = append(list, t)
		}
	}
	return list, nil
}

// tune returns the results that this rank has to show, which after a failure are those before it.
func (s *session) tune(ctx context.Context, tunables []*manifest.Tunable, f *tuneFlags) ([]tuned, error) {
	// NVML names the GPU without the tenths of a second that starting CUDA takes.
	if s.job == nil && s.failure == nil {
		if model, arch, err := nvml.Model(os.Environ()); err == nil {
			if results, err := s.recall(ctx, tunables, record.Target{Model: model, Arch: arch}, f); !errors.Is(err, search.ErrNotTuned) {
				return results, err
			}
		}
	}
	var gpu record.Target
	var uuid string
	if s.failure == nil {
		gpu, uuid, s.failure = s.ownGPU()
	}
	if s.failure == nil && s.job == nil || f.problem != nil {
		if s.failure != nil {
			return nil, s.failure
		}
		if results, err := s.recall(ctx, tunables, gpu, f); !errors.Is(err, search.ErrNotTuned) || f.problem != nil {
			return results, err
		}
	}
	var list []*tuning
	if s.failure == nil {
		list, s.failure = s.tuningsOf(ctx, tunables, gpu, f)
	}
	for _, t := range list {
		if s.failure == nil {
			s.failure = errs.Invalid(t.Check())
		}
	}
	return s.searchAll(ctx, list, uuid, f)
}

// ownGPU returns the GPU that package launch would give this rank, and its UUID.
func (s *session) ownGPU() (record.Target, string, error) {
	driver, err := launch.Open()
	if err != nil {
		return record.Target{}, "", &compiler.ToolchainError{Problem: "tuning needs a GPU", Err: err}
	}
	defer driver.Close()
	device := driver.ForRank(0)
	if s.job != nil {
		device = driver.ForRank(s.job.localRank)
	}
	return record.Target{Model: device.Name, Arch: device.Arch}, device.UUID, nil
}

// recall returns the stored results, if there is one for each kernel and problem.
func (s *session) recall(ctx context.Context, tunables []*manifest.Tunable, gpu record.Target, f *tuneFlags) (results []tuned, _ error) {
	list, err := s.tuningsOf(ctx, tunables, gpu, f)
	if err != nil {
		return nil, err
	}
	for _, t := range list {
		find := t.Settled
		if f.problem != nil {
			find = t.Nearest
		}
		answer, err := find(ctx, s.compiler)
		if err != nil {
			return nil, err
		}
		result, err := s.describeTuned(ctx, t, answer, f)
		if err != nil {
			return nil, err
		}
		results = append(results, result)
	}
	return results, nil
}

// searchAll is collective, and carries a failure of this rank's preparation to the others.
func (s *session) searchAll(ctx context.Context, list []*tuning, uuid string, f *tuneFlags) (results []tuned, _ error) {
	team := search.Alone(s.compiler)
	if j := s.job; j != nil {
		var mine []byte
		if s.failure == nil {
			mine = strconv.AppendInt(nil, int64(len(list)), 10)
		}
		if first := j.bcast(ctx, mine); len(first) > 0 && !slices.Equal(first, mine) {
			s.fail(usagef("this rank has %s kernels and problems to tune, but rank 0 has %s; give all ranks the same manifest", mine, first))
		}
		if j.broken != nil {
			return nil, nil
		}
		team, ctx = search.Together(s.compiler, j.world), stall.With(ctx, j.policy)
	}
	if s.failure != nil {
		_, err := search.Run(ctx, s.compiler, team, search.Task{Err: s.failure})
		return nil, s.ownFailure(err)
	}
	for _, t := range list {
		answer, err := s.search(ctx, team, t, uuid)
		if err != nil {
			return results, s.ownFailure(err)
		}
		if answer.Leads {
			result, err := s.describeTuned(ctx, t, answer, f)
			results = append(results, result)
			s.fail(err) // The others go on, so this rank must too.
		}
	}
	return results, s.failure
}

func (s *session) search(ctx context.Context, team search.Team, t *tuning, uuid string) (*search.Answer, error) {
	bench := &isolated.Bench{Args: []string{measureCommand}, Device: uuid, Recipe: t.recipe}
	defer bench.Close()
	task := search.Task{Question: t.Question, Device: uuid, Bench: bench, Reference: t.Reference, Shape: t.Shape}
	if s.speaks() {
		progress := &tuneProgress{out: s.stderr, subject: t.subject(), terminal: canRedraw(s.stderr)}
		defer progress.clear()
		task.Progress = progress.update
	}
	return search.Run(ctx, s.compiler, team, task)
}

// ownFailure leaves it to the rank that met a failure to report it.
func (s *session) ownFailure(err error) error {
	switch {
	case errors.Is(err, search.ErrUnreachable):
		s.job.broken = err
		return nil
	case holds[*compiler.RankError](err):
		s.status = statusFault
		return nil
	}
	return err
}
