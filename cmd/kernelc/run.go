package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kernelc/kernelc/config"
	"github.com/kernelc/kernelc/internal/app/run"
	"github.com/kernelc/kernelc/internal/app/standin"
)

func (a *app) runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [--] PROGRAM ARG...",
		Short: "Run a program, unchanged, with its compiles going through the cache",
		Long: `Run a program, unchanged, with its compiles going through the cache. kernelc becomes
the program, so the exit status is the program's, or 127 if it was not found.`,
		Example: `  kernelc run python app.py
  mpirun -n 64 kernelc run python app.py`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return misuse(cmd, errors.New("missing PROGRAM"))
			}
			// A rank that left over its settings would take the job with it.
			settings, err := config.Read()
			if err != nil {
				fmt.Fprintf(a.stderr, "kernelc: warning: %v\n", err)
			}
			status, err := run.Exec(cmd.Context(), settings, args)
			a.printError(err)
			return exitStatus(status)
		},
	}
	cmd.Flags().SetInterspersed(false)
	return cmd
}

// standInCommand is what the library that `kernelc run` preloads starts, with a socket as its input.
func (a *app) standInCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "libnvrtc",
		Short:  "Serve the stand-in for libnvrtc in one process of a program",
		Hidden: true,
		Args:   exactly(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			settings, _ := config.Read() // run has warned of any that are wrong
			cfg, err := settings.Compiler()
			if err != nil {
				return err
			}
			return standin.Serve(cmd.Context(), int(a.stdin.Fd()), cfg)
		},
	}
}
