package main

import (
	"errors"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kernelc/kernelc/internal/app/release"
)

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "kernelc",
		Short: "Compile CUDA kernels once, through a cache, alone or across an MPI job",
		Long: `Compile CUDA kernels once, through a cache, alone or across an MPI job.

Exit status: 0 done; 1 a kernel did not compile, or a check found a fault; 2 wrong
usage, settings or manifest; 3 the machine lacks a toolchain, MPI or a GPU.`,
		Example: `  kernelc compile gemm.cu --arch sm_90
  mpirun -n 8 kernelc warm --mpi kernels.yaml`,
		Version:       release.Version(version),
		Args:          cobra.ArbitraryArgs,
		RunE:          needSubcommand,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetArgs(a.args)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.SetFlagErrorFunc(misuse)
	// Describing every command would add a fortieth to a hit.
	if len(a.args) > 0 && a.args[0] == "compile" {
		root.CompletionOptions.DisableDefaultCmd = true
		root.AddCommand(a.compileCommand())
		return root
	}
	root.AddCommand(
		a.runCommand(), a.compileCommand(), a.warmCommand(), a.tuneCommand(), a.explainCommand(),
		a.cacheCommand(), a.doctorCommand(), a.nvccCommand(), a.standInCommand(), a.versionCommand(),
	)
	adoptCompletion(root)
	return root
}

// adoptCompletion makes cobra's own command like the others: it gets examples,
// and an unknown shell is wrong usage.
func adoptCompletion(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	cmd, _, _ := root.Find([]string{"completion"})
	cmd.Args, cmd.RunE = cobra.ArbitraryArgs, needSubcommand
	cmd.Example = "  kernelc completion bash >~/.local/share/bash-completion/completions/kernelc"
	for _, shell := range cmd.Commands() {
		shell.Args = exactly()
		shell.Example = "  " + shell.CommandPath()
	}
}

// misuse is the error for a command line that is wrong in itself.
func misuse(cmd *cobra.Command, err error) error {
	return usagef("%w\nRun '%s --help' for usage.", err, cmd.CommandPath())
}

// needSubcommand runs for a command that only groups others.
func needSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		cmd.PrintErr(cmd.UsageString())
		return statusUsage
	}
	problem := "unknown command " + args[0]
	cmd.SuggestionsMinimumDistance = 2
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		problem += "; did you mean " + strings.Join(near, " or ") + "?"
	}
	return misuse(cmd, errors.New(problem))
}

// exactly accepts one argument for each name, and no more.
func exactly(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < len(names):
			return misuse(cmd, errors.New("missing "+names[len(args)]))
		case len(args) > len(names):
			return misuse(cmd, errors.New("unexpected argument "+args[len(names)]))
		}
		return nil
	}
}

// version is set by the linker in a release.
var version string

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print kernelc's version",
		Example: "  kernelc version",
		Args:    exactly(),
		Run: func(*cobra.Command, []string) {
			a.printf("kernelc %s %s %s/%s\n", release.Version(version), runtime.Version(), runtime.GOOS, runtime.GOARCH)
		},
	}
}
