package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/config"
	"github.com/kernelc/kernelc/internal/app/dropin"
)

// nvccCommand is for help and completion: run calls nvcc before cobra can take
// any argument for its own.
func (a *app) nvccCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "nvcc [NVCC] ARG...",
		Short: "Act as nvcc, with a cache",
		Long: `Act as nvcc, with a cache. A link to kernelc that is named nvcc does the same.
The path of an nvcc, before the arguments, chooses the real one.
What cannot be cached is passed to the real nvcc, whose exit status this has.`,
		Example: `  kernelc nvcc -cubin -arch=sm_90 gemm.cu
  kernelc /usr/local/cuda/bin/nvcc -c gemm.cu
  ln -s "$(command -v kernelc)" ~/bin/nvcc`,
		DisableFlagParsing: true,
		RunE:               func(cmd *cobra.Command, args []string) error { return a.nvcc(cmd.Context(), args) },
	}
}

// nvcc never fails a build over kernelc's own settings.
func (a *app) nvcc(ctx context.Context, args []string) exitStatus {
	settings, err := config.Read()
	var cfg compiler.Config
	if err == nil {
		cfg, err = settings.Compiler()
	}
	if err != nil {
		fmt.Fprintf(a.stderr, "kernelc: warning: ignoring the settings: %v\n", err)
		cfg = compiler.Config{NVCC: settings.NVCC, CacheOnly: settings.CacheOnly}
	}
	status := exitStatus(dropin.Main(ctx, args, cfg))
	if status != statusDone && ctx.Err() != nil {
		return statusOf(context.Cause(ctx))
	}
	return status
}
