package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/kballard/go-shellquote"
	"github.com/spf13/cobra"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/compiler"
)

const shortKeyLength = 12

func shortKey(key cache.Key) string { return key.String()[:shortKeyLength] }

type entryJSON struct {
	kernelJSON
	StoredSize int64     `json:"stored_size"`
	Used       time.Time `json:"used"`
}

func describeEntry(e *compiler.Entry) entryJSON {
	return entryJSON{describe(e.Request, compiler.Result{Artifact: &e.Artifact}), e.Size, e.Used.Truncate(time.Second)}
}

type listJSON []entryJSON

func (a *app) listCommand() *cobra.Command {
	return a.reporting(&cobra.Command{
		Use:     "list",
		Short:   "List the entries, the most recently used first",
		Example: "  kernelc cache list",
		Args:    exactly(),
	}, func(ctx context.Context, s *session, _ []string) (printable, error) {
		list := listJSON{}
		for e, err := range s.compiler.Entries(ctx) {
			if err != nil {
				return nil, err
			}
			list = append(list, describeEntry(e))
		}
		slices.SortStableFunc(list, func(a, b entryJSON) int { return cmp.Or(b.Used.Compare(a.Used), cmp.Compare(a.Key, b.Key)) })
		return list, nil
	})
}

func (list listJSON) print(a *app) {
	table := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "KEY\tTIER\tARCH\tFORMAT\tCOMPILER\tSIZE\tUSED\tKERNEL")
	for _, e := range list {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s %s\t%s\t%s\t%s\n", e.Key[:shortKeyLength], e.Origin, e.Arch, e.Format, e.Backend, e.Version,
			byteSize(e.Size), humanize.Time(e.Used), strings.Join(slices.Concat([]string{e.Name}, e.Defines, slices.Sorted(maps.Keys(e.Symbols))), " "))
	}
}

type showJSON struct {
	entryJSON
	File     string          `json:"file,omitempty"`
	Include  []string        `json:"include,omitempty"`
	Options  []string        `json:"options,omitempty"`
	Programs []compiler.File `json:"programs"`
	Headers  []compiler.File `json:"headers"`
	Log      string          `json:"log,omitempty"`
}

func (a *app) showCommand() *cobra.Command {
	return a.reporting(&cobra.Command{
		Use:     "show KEY",
		Short:   "Show what an entry was built from, and what it holds",
		Long:    "Show what an entry was built from, and what it holds. The start of its key is enough.",
		Example: "  kernelc cache show 3fa9c1",
		Args:    exactly("KEY"),
	}, func(ctx context.Context, s *session, args []string) (printable, error) {
		e, err := findEntry(ctx, s.compiler, strings.ToLower(args[0]))
		if err != nil {
			return nil, err
		}
		return showJSON{describeEntry(e), e.Request.File, e.Request.Include, e.Request.Options, listOf(e.Programs), listOf(e.Headers), e.Log}, nil
	})
}

func findEntry(ctx context.Context, c *compiler.Compiler, prefix string) (*compiler.Entry, error) {
	if prefix == "" || strings.Trim(prefix, "0123456789abcdef") != "" {
		return nil, usagef("%q is not a key; `kernelc cache list` shows them", prefix)
	}
	var found *compiler.Entry
	for e, err := range c.Entries(ctx) {
		switch {
		case err != nil:
			return nil, err
		case e.Key.String() == prefix:
			return e, nil
		case !strings.HasPrefix(e.Key.String(), prefix):
		case found == nil:
			found = e
		case found.Key != e.Key:
			return nil, usagef("several keys start with %s; give more of it", prefix)
		}
	}
	if found == nil {
		return nil, fmt.Errorf("no entry has the key %s; `kernelc cache list` shows them", prefix)
	}
	return found, nil
}

func (e showJSON) print(a *app) {
	row := func(name, value string) {
		if value != "" {
			a.printf("%-9s %s\n", name, value)
		}
	}
	row("key", e.Key)
	row("name", e.Name)
	row("file", e.File)
	row("image", fmt.Sprintf("%s for %s, %s", e.Format, e.Arch, byteSize(e.Size)))
	row("sha256", e.SHA256)
	row("compiler", fmt.Sprint(e.Backend, " ", e.Version))
	row("tier", string(e.Origin))
	row("used", e.Used.Format(time.RFC3339))
	row("include", shellquote.Join(e.Include...))
	row("defines", shellquote.Join(e.Defines...))
	row("options", shellquote.Join(e.Options...))
	for _, name := range slices.Sorted(maps.Keys(e.Symbols)) {
		row("symbol", name+" = "+e.Symbols[name])
	}
	for _, k := range e.Kernels {
		row("kernel", fmt.Sprintf("%s: %d registers; bytes: parameters %v, shared %d, local %d, spill stores %d, spill loads %d",
			k.Symbol, k.Registers, k.ParamSizes, k.SharedBytes, k.LocalBytes, k.SpillStores, k.SpillLoads))
	}
	for _, f := range e.Programs {
		row("program", fmt.Sprintf("%.*s %s %s", shortKeyLength, f.SHA256, f.Role, f.Path))
	}
	for _, f := range e.Headers {
		row("header", fmt.Sprintf("%.*s %s", shortKeyLength, f.SHA256, f.Path))
	}
	for line := range strings.Lines(e.Log) {
		row("log", strings.TrimSuffix(line, "\n"))
	}
}
