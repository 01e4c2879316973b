package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/app/manifest"
	"github.com/kernelc/kernelc/internal/base/atomicfile"
	"github.com/kernelc/kernelc/internal/base/errs"
)

type bundleJSON struct {
	Bundle  string `json:"bundle"`
	Entries int    `json:"entries"`
	verb    string
	archs   []string // Those that were asked for.
}

func (b bundleJSON) print(a *app) {
	a.printf("%s: %s %s", b.Bundle, b.verb, count(b.Entries, "entry", "entries"))
	if len(b.archs) > 0 {
		a.printf(" for %s", strings.Join(b.archs, ", "))
	}
	a.printf("\n")
}

func (a *app) exportCommand() *cobra.Command {
	var overrides manifest.Overrides
	cmd := &cobra.Command{
		Use:   "export BUNDLE|- [MANIFEST] [flags] [-- OPTION...]",
		Short: "Pack entries into one file, for offline nodes and containers",
		Long: `Pack every entry, or the kernels of a manifest, into one file. Nothing is compiled:
run warm or tune first, and give export the same manifest, sources and flags.`,
		Example: `  kernelc cache export all.bundle
  kernelc cache export kernels.bundle kernels.yaml --arch sm_80,sm_90`,
	}
	addRequestFlags(cmd, &overrides)
	return a.reporting(cmd, func(ctx context.Context, s *session, args []string) (printable, error) {
		if args, overrides.Options = splitAtDash(cmd, args); len(args) == 0 {
			return nil, misuse(cmd, errors.New("missing BUNDLE"))
		}
		path, targets := orStdout(args[0]), args[1:]
		json := cmd.Flags().Changed("json")
		if len(targets) == 0 && (cmd.Flags().NFlag() > 1 || cmd.Flags().NFlag() == 1 && !json || len(overrides.Options) > 0) {
			return nil, misuse(cmd, errors.New("these flags apply to a MANIFEST, and none is named"))
		}
		// `export kernels.yaml`, with the bundle forgotten, must not cost the manifest.
		if isManifest(path) || hasExtension(path, ".cu") {
			return nil, misuse(cmd, fmt.Errorf("%s is the name of a manifest or a source; the BUNDLE to write comes first", path))
		}
		if err := s.checkOutput(path, json, true, targets...); err != nil {
			return nil, err
		}
		if len(targets) == 0 {
			return s.export(ctx, path, nil)
		}
		return s.exportTargets(ctx, path, targets, overrides)
	})
}

// exportTargets packs, of a kernel with a tune section, the results and the winners.
func (s *session) exportTargets(ctx context.Context, path string, targets []string, o manifest.Overrides) (printable, error) {
	tunables, requests, err := s.splitTargets(targets, o)
	if err != nil {
		return nil, err
	}
	for _, tunable := range tunables {
		bases, err := tunable.Requests()
		if err != nil {
			return nil, errs.Invalid(err)
		}
		requests = append(requests, bases...)
	}
	if requests, err = s.withArchs(requests); err != nil {
		return nil, err
	}
	exported, err := s.export(ctx, path, requests)
	if errors.Is(err, compiler.ErrNotCached) && len(tunables) > 0 {
		err = fmt.Errorf("%w, or tune it if it has a tune section", err)
	}
	return exported, err
}

func (s *session) export(ctx context.Context, path string, requests []compiler.Request) (printable, error) {
	var entries int
	var exportErr error
	fill := func(w io.Writer) error {
		entries, exportErr = s.compiler.Export(ctx, w, requests)
		return exportErr
	}
	if path == stdio {
		return nil, fill(s.stdout)
	}
	switch err := atomicfile.Write(path, fill); {
	case exportErr != nil:
		return nil, err
	case err != nil:
		return nil, errs.Invalid(err)
	}
	var archs []string
	for _, req := range requests {
		archs = append(archs, strings.FieldsFunc(req.Arch, func(r rune) bool { return r == ',' })...)
	}
	slices.Sort(archs)
	return bundleJSON{path, entries, "exported", slices.Compact(archs)}, nil
}

func (a *app) importCommand() *cobra.Command {
	return a.reporting(&cobra.Command{
		Use:   "import BUNDLE|-",
		Short: "Add the entries of a bundle to the cache",
		Long: `Add the entries of a bundle to the cache. A damaged bundle changes nothing.
A bundle holds code that will run, so import only those that you trust.`,
		Example: `  kernelc cache import kernels.bundle
  KERNELC_CACHE_ONLY=1 ./solver`,
		Args: exactly("BUNDLE"),
	}, func(ctx context.Context, s *session, args []string) (printable, error) {
		bundle := s.stdin
		if args[0] != stdio {
			var err error
			if bundle, err = os.Open(args[0]); err != nil {
				return nil, errs.Invalid(err)
			}
			defer bundle.Close()
		}
		entries, err := s.compiler.Import(ctx, bundle)
		if err != nil {
			return nil, fmt.Errorf("cannot import %s: %w", args[0], err)
		}
		return bundleJSON{args[0], entries, "imported", nil}, nil
	})
}
