package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/app/manifest"
)

func (a *app) warmCommand() *cobra.Command {
	var (
		overrides manifest.Overrides
		batch     compiler.Batch
		trace     string
	)
	cmd := &cobra.Command{
		Use:   "warm MANIFEST|FILE.cu|DIR... [flags] [-- OPTION...]",
		Short: "Fill the cache with many kernels, in parallel",
		Long: `Fill the cache with the kernels of manifests, with source files, or with every .cu
file below a directory. It needs no GPU if the architectures are named.

--arch, --backend, --emit and a -D of the same name replace what a manifest says.
The other flags, and the options after --, are added to it.`,
		Example: `  kernelc warm kernels.yaml --arch sm_80,sm_90
  mpirun -n 8 kernelc warm --mpi kernels.yaml`,
	}
	addRequestFlags(cmd, &overrides)
	cmd.Flags().IntVarP(&a.jobs, "jobs", "j", 0, "run at most `N` compiles at once (default: the number of cores)")
	addChoice(cmd, &batch.Scope, "scope", "with --mpi, compile each kernel once in the job, or once on each node (default: job)", compiler.ScopeJob, compiler.ScopeNode)
	cmd.Flags().StringVar(&trace, "trace", "", "write a timeline of all ranks, workers and waits to `FILE.json`, for Perfetto")
	a.addJSONFlag(cmd)
	a.collective(cmd, "share the work among the ranks of the MPI job", func(ctx context.Context, s *session, args []string) error {
		var targets []string
		if targets, overrides.Options = splitAtDash(cmd, args); len(targets) == 0 {
			s.fail(misuse(cmd, errors.New("missing MANIFEST, FILE.cu or DIR")))
		}
		if a.jobs < 0 {
			s.fail(misuse(cmd, errors.New("--jobs cannot be negative")))
		}
		trace = orStdout(trace)
		if trace != "" && s.speaks() {
			s.fail(s.checkTrace(trace, targets))
		}
		if s.failure == nil {
			batch.Requests, s.failure = s.expandTargets(manifest.Load, targets, overrides)
		}
		return s.warm(ctx, batch, trace)
	})
	return cmd
}

type warmJSON struct {
	Ranks    int          `json:"ranks"`
	Nodes    int          `json:"nodes"`
	Compiled int          `json:"compiled"`
	Failed   int          `json:"failed"`
	Kernels  []kernelJSON `json:"kernels"`
}

func (s *session) warm(ctx context.Context, batch compiler.Batch, trace string) error {
	batch.Fill = true // What this node already has must reach the shared tiers too.
	progress := &progress{}
	if s.speaks() {
		progress = newProgress(s.stderr, batch.Requests)
		batch.Progress = progress.update
	}
	traced, finishTrace := s.startTrace(ctx, trace)
	out := s.serve(traced, batch)
	err := finishTrace()
	progress.clear()
	s.report(ctx, out.failures)

	kernels, tell := make([]kernelJSON, len(out.Results)), outline
	if s.json || s.job != nil { // another rank may want it
		tell = describe
	}
	for i, result := range out.Results {
		kernels[i] = tell(batch.Requests[i], result)
	}
	if s.job != nil {
		kernels = s.job.mergeKernels(ctx, kernels)
	}
	switch {
	case !s.speaks() || trace == stdio || len(kernels) == 0 && (s.failure != nil || out.Ranks == 0):
	case s.json:
		return cmp.Or(err, s.printJSON(warmJSON{out.Ranks, out.Nodes, out.Compiled, out.Failed, kernels}))
	default:
		s.printf("%s: %d compiled, %d cached, %d failed", count(len(kernels), "kernel", "kernels"), out.Compiled, cached(kernels, out), out.Failed)
		if s.job != nil {
			s.printf(" (%s on %s)", count(out.Ranks, "rank", "ranks"), count(out.Nodes, "node", "nodes"))
		}
		s.printf("\n")
	}
	return err
}

// cached counts the kernels that no rank compiled. A leader may have compiled
// one that it did not ask for itself, and that therefore shows as a peer's.
func cached(kernels []kernelJSON, out outcome) int {
	n := 0
	for _, k := range kernels {
		if k.Error == "" && k.Origin != compiler.Compiled {
			n++
		}
	}
	return min(n, max(len(kernels)-out.Failed-out.Compiled, 0))
}

// mergeKernels returns on rank 0 the kernels of the whole job, as compiled if
// any rank compiled them. A rank with the same list as rank 0 sends only what
// it compiled, so that a large job does not send a list for each rank.
func (j *job) mergeKernels(ctx context.Context, kernels []kernelJSON) []kernelJSON {
	digest := sha256.New()
	for _, k := range kernels {
		fmt.Fprintln(digest, k.identity())
	}
	mine := digest.Sum(nil)
	sameList := bytes.Equal(j.bcast(ctx, mine), mine)
	var news []kernelJSON
	for _, k := range kernels {
		if !sameList || k.Origin == compiler.Compiled {
			news = append(news, k)
		}
	}

	lists := gather(ctx, j, news)
	index := map[string]int{}
	for i, k := range kernels {
		index[k.identity()] = i
	}
	for _, list := range lists {
		for _, k := range list {
			if i, known := index[k.identity()]; !known {
				index[k.identity()] = len(kernels)
				kernels = append(kernels, k)
			} else if k.Origin == compiler.Compiled {
				kernels[i].Origin, kernels[i].Seconds = k.Origin, k.Seconds
			}
		}
	}
	return kernels
}

// identity leaves out the text of an error, which names a rank.
func (k kernelJSON) identity() string {
	return fmt.Sprintf("%q %q %q %q", k.Name, k.Arch, k.Key, k.Defines)
}
