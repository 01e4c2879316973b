package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/kernelc/kernelc/config"
	"github.com/kernelc/kernelc/internal/app/doctor"
)

func (a *app) doctorCommand() *cobra.Command {
	opts := doctor.Options{ProbeArgs: []string{"doctor", "--probe"}}
	var probe bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the toolchain, GPUs, caches and MPI, and say how to mend them",
		Long: `Check the toolchain, GPUs, caches and MPI, and say how to mend them.

The exit status is 1 if there is a fault, and otherwise 0.`,
		Example: `  kernelc doctor
  mpirun -n 8 kernelc doctor --mpi`,
		Args: exactly(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case probe:
				return doctor.Serve(cmd.Context(), a.stdin, os.Stdout) // Unbuffered: a probe may crash.
			case opts.Timeout <= 0:
				return usagef("--timeout must be positive")
			}
			return a.doctor(cmd.Context(), opts)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&opts.MPI, "mpi", false, "examine every node of the job, and show what differs")
	flags.BoolVar(&a.json, "json", false, "print the report as JSON")
	flags.DurationVar(&opts.Timeout, "timeout", doctor.DefaultTimeout, "the longest wait for one probe")
	flags.BoolVar(&probe, "probe", false, "serve one probe of another doctor")
	flags.Lookup("probe").Hidden = true
	return cmd
}

func (a *app) doctor(ctx context.Context, opts doctor.Options) error {
	var err error
	if opts.Settings, err = config.Read(); err != nil {
		opts.SettingsError = err.Error()
	}
	report := doctor.Examine(ctx, opts)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case report == nil:
		// Rank 0 fails for the job. If this rank did, the launcher could kill rank 0 before it prints.
		return nil
	case a.json:
		err = a.printJSON(report)
	default:
		err = report.WriteText(a.stdout)
	}
	if err == nil && !report.OK {
		return statusFault
	}
	return err
}
