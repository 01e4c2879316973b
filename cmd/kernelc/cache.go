package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/kernelc/kernelc/compiler"
)

func (a *app) cacheCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cache",
		Short: "Inspect, check, trim and move the cache",
		Example: `  kernelc cache stats
  kernelc cache export kernels.bundle kernels.yaml`,
		Args: cobra.ArbitraryArgs,
		RunE: needSubcommand,
	}
	cmd.AddCommand(
		a.statsCommand(),
		a.listCommand(),
		a.showCommand(),
		a.verifyCommand(),
		a.removeCommand("prune", "Remove the least recently used entries until the limits hold",
			"  KERNELC_MAX_SIZE=500M kernelc cache prune", (*compiler.Compiler).Prune),
		a.removeCommand("clear", "Remove every entry of the node tier, and of the default shared tier",
			"  kernelc cache clear", (*compiler.Compiler).Clear),
		a.exportCommand(),
		a.importCommand(),
	)
	return cmd
}

// printable is the result of a cache command: a JSON document that can also
// show itself to people.
type printable interface{ print(*app) }

// reporting gives cmd the flag --json, and has it run within a session of its own
// and print what run returns, even beside an error.
func (a *app) reporting(cmd *cobra.Command, run func(context.Context, *session, []string) (printable, error)) *cobra.Command {
	a.addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		s, _ := a.openSession(ctx, false) // There are no other ranks to reach.
		if s.failure != nil {
			return s.close(ctx, s.failure)
		}
		result, err := run(ctx, s, args)
		switch {
		case result == nil:
		case a.json:
			_ = a.printJSON(result) // A failed write shows in flush.
		default:
			result.print(a)
		}
		return s.close(ctx, err)
	}
	return cmd
}

type statsJSON struct {
	Entries int64      `json:"entries"`
	Size    int64      `json:"size"`
	Tiers   []tierJSON `json:"tiers"`
	compiler.Stats
}

type tierJSON struct {
	Name       compiler.Origin `json:"name"`
	Path       string          `json:"path"`
	Entries    int64           `json:"entries"`
	Size       int64           `json:"size"`
	MaxEntries int64           `json:"max_entries,omitempty"`
	MaxSize    int64           `json:"max_size,omitempty"`
}

func (a *app) statsCommand() *cobra.Command {
	return a.reporting(&cobra.Command{
		Use:     "stats",
		Short:   "Show the size of each tier, hits by tier and misses by reason",
		Example: "  kernelc cache stats --json",
		Args:    exactly(),
	}, func(ctx context.Context, s *session, _ []string) (printable, error) {
		usage, err := s.compiler.Usage(ctx)
		if err != nil {
			return nil, err
		}
		stats := statsJSON{Tiers: []tierJSON{}, Stats: usage.Stats}
		for _, t := range usage.Tiers {
			stats.Entries += t.Entries
			stats.Size += t.Size
			stats.Tiers = append(stats.Tiers, tierJSON(t))
		}
		return stats, nil
	})
}

func (s statsJSON) print(a *app) {
	for _, t := range s.Tiers {
		entries, size := fmt.Sprint(t.Entries), byteSize(t.Size)
		if t.MaxEntries > 0 {
			entries += fmt.Sprintf(" of %d", t.MaxEntries)
		}
		if t.MaxSize > 0 {
			size += " of " + byteSize(t.MaxSize)
		}
		a.printf("%-11s %s\n  entries   %s\n  size      %s\n", t.Name, t.Path, entries, size)
	}
	a.printf("hits        %s\nmisses      %s\nnot stored  %s\n", breakdown(s.Hits), breakdown(s.Misses), breakdown(s.NotStored))
	if s.Preprocessed > 0 {
		a.printf("            %d of the hits took a run of the preprocessor\n", s.Preprocessed)
	}
	a.printf("compiled    %d\nfailed      %d\npassed on   %s\n", s.Compiled, s.Failed, breakdown(s.PassedOn))
}

// breakdown returns a total with its parts, as in "3 (header 1, new 2)".
func breakdown[K ~string](counts map[K]int64) string {
	var total int64
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		if counts[name] > 0 {
			total += counts[name]
			parts = append(parts, fmt.Sprintf("%s %d", name, counts[name]))
		}
	}
	if total == 0 {
		return "0"
	}
	return fmt.Sprintf("%d (%s)", total, strings.Join(parts, ", "))
}

func byteSize[N int | int64](n N) string { return humanize.IBytes(uint64(n)) }

type verificationJSON compiler.Verification

func (a *app) verifyCommand() *cobra.Command {
	var opts compiler.VerifyOptions
	cmd := &cobra.Command{
		Use:     "verify",
		Short:   "Check every entry, and remove those that are damaged",
		Long:    "Check every entry, and remove those that are damaged. The exit status is 1 if any was.",
		Example: "  kernelc cache verify --recompile",
		Args:    exactly(),
	}
	cmd.Flags().BoolVar(&opts.Recompile, "recompile", false, "also rebuild each entry whose inputs are still there, and compare")
	return a.reporting(cmd, func(ctx context.Context, s *session, _ []string) (printable, error) {
		v, err := s.compiler.Verify(ctx, opts)
		if err != nil {
			return nil, err
		}
		if v.Faults = listOf(v.Faults); len(v.Faults) > 0 {
			err = statusFault
		}
		return verificationJSON(*v), err
	})
}

func (v verificationJSON) print(a *app) {
	for _, f := range v.Faults {
		a.printf("%s: %s\n", strings.TrimSpace(fmt.Sprint(f.Tier, " ", shortKey(f.Key), " ", f.Name)), f.Problem)
	}
	a.printf("%d checked, %d recompiled, %d skipped, %s\n", v.Checked, v.Recompiled, v.Skipped, count(len(v.Faults), "fault", "faults"))
}

type removedJSON struct {
	Entries int64 `json:"removed"`
	Size    int64 `json:"size"`
}

func (a *app) removeCommand(name, short, example string, remove func(*compiler.Compiler, context.Context) (compiler.Removed, error)) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Example: example, Args: exactly()}
	return a.reporting(cmd, func(ctx context.Context, s *session, _ []string) (printable, error) {
		removed, err := remove(s.compiler, ctx)
		return removedJSON(removed), err
	})
}

func (r removedJSON) print(a *app) {
	a.printf("removed %s, %s\n", count(r.Entries, "entry", "entries"), byteSize(r.Size))
}
