package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/app/manifest"
	"github.com/kernelc/kernelc/internal/tuning/record"
)

func (a *app) explainCommand() *cobra.Command {
	var f compileFlags
	cmd := &cobra.Command{
		Use:   "explain FILE|-|MANIFEST [flags] [-- OPTION...]",
		Short: "Say whether a compile would hit the cache, and if not, what changed",
		Long: `Say whether the same compile command would hit the cache, and if not, what changed
since the nearest entry. Nothing is compiled or written. A miss also exits with 0.
For a manifest, named *.yaml, *.yml or *.json, it answers for each kernel,
and for one with a tune section, says whether tune would search again.`,
		Example: "  kernelc explain gemm.cu --arch sm_90 -D TILE=32",
	}
	f.addTo(cmd)
	a.addJSONFlag(cmd)
	cmd.Flag("output").Usage = "ignored, so that a compile command can be explained as it is"
	a.collective(cmd, "have each rank of the MPI job answer for itself", func(ctx context.Context, s *session, args []string) error {
		req := f.request(ctx, s, cmd, args)
		requests := []compiler.Request{req}
		if isManifest(req.File) && s.failure == nil {
			f.Options = req.Options
			var tunables []*manifest.Tunable
			if tunables, requests, s.failure = s.splitTargets([]string{req.File}, f.Overrides); len(tunables) > 0 {
				s.fail(s.explainTuning(ctx, tunables))
			}
		}
		for _, req := range requests {
			if s.failure == nil {
				s.failure = s.explain(ctx, req)
			}
		}
		return s.failure
	})
	return cmd
}

type explanationJSON struct {
	Name         string            `json:"name"`
	Arch         string            `json:"arch"`
	Hit          bool              `json:"hit"`
	Preprocessed bool              `json:"preprocessed,omitempty"`
	Origin       compiler.Origin   `json:"origin,omitempty"`
	Key          cache.Key         `json:"key,omitzero"`
	Backend      compiler.Backend  `json:"backend,omitempty"`
	Version      string            `json:"version,omitempty"`
	Changes      []compiler.Change `json:"changes"`
	placeJSON
	// These are set for a kernel with a tune section.
	Model   string         `json:"model,omitempty"`
	Problem record.Problem `json:"problem,omitempty"`
}

func (s *session) explain(ctx context.Context, req compiler.Request) error {
	e, err := s.compiler.Explain(ctx, req)
	if err != nil {
		return err
	}
	doc := explanationJSON{
		Name: nameOf(req), Arch: req.Arch, Hit: e.Hit, Preprocessed: e.Preprocessed, Origin: e.Origin, Key: e.Key,
		Backend: e.Backend, Version: e.Version, Changes: listOf(e.Changes), placeJSON: s.place(),
	}
	if s.json {
		return s.printJSON(doc)
	}

	subject := label(req)
	if s.job != nil {
		subject += fmt.Sprintf(", rank %d on %s", s.job.rank(), s.job.host)
	}
	switch {
	case e.Hit:
		s.printf("hit: %s: entry %s %s, %s %s\n", subject, shortKey(e.Key), provenance(e.Origin), e.Backend, e.Version)
	case e.Key != cache.Key{}:
		s.printf("miss: %s: the nearest entry is %s\n", subject, shortKey(e.Key))
	default:
		s.printf("miss: %s\n", subject)
	}
	if e.Preprocessed {
		s.printf("  it is found by its preprocessed text, so the preprocessor runs but nothing is compiled\n")
	}
	for _, change := range e.Changes {
		s.printf("  %s\n", change)
	}
	return nil
}

// explainTuning says for each kernel and problem whether `kernelc tune` would search.
func (s *session) explainTuning(ctx context.Context, tunables []*manifest.Tunable) error {
	gpu, _, err := s.ownGPU()
	if err != nil {
		return err
	}
	list, err := s.tuningsOf(ctx, tunables, gpu, new(tuneFlags))
	if err != nil {
		return err
	}
	for _, t := range list {
		e, err := t.Explain(ctx, s.compiler)
		if err != nil {
			return err
		}
		space, hit := t.Question.Space, len(e.Changes) == 0
		switch {
		case s.json:
			err = s.printJSON(explanationJSON{
				Name: nameOf(space.Base), Arch: gpu.Arch, Hit: hit, Changes: listOf(e.Changes), placeJSON: s.place(), Model: gpu.Model, Problem: space.Problem,
			})
		case hit:
			s.printf("tuned: %s: %s\n", t.subject(), e.Choice.Winner.Variant)
		default:
			s.printf("not tuned: %s\n", t.subject())
			for _, change := range e.Changes {
				s.printf("  %s\n", change)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
