package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/app/manifest"
)

// compileFlags are the flags of compile and of explain.
type compileFlags struct {
	manifest.Overrides
	output string
}

func (f *compileFlags) addTo(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&f.output, "output", "o", "", "write the image to `PATH`, or to standard output for - (default: gemm.cubin for gemm.cu)")
	addRequestFlags(cmd, &f.Overrides)
}

// request makes the one request of a command line. Every rank must call it.
func (f *compileFlags) request(ctx context.Context, s *session, cmd *cobra.Command, args []string) compiler.Request {
	files, options := splitAtDash(cmd, args)
	req := compiler.Request{
		Arch: strings.Join(f.Archs, ","), Backend: f.Backend, Emit: f.Emit,
		Include: f.Include, Defines: f.Defines, Options: options, Names: f.Names,
	}
	err := exactly("FILE")(cmd, files)
	s.fail(err)
	if err == nil {
		req.File = files[0]
	}
	source := s.readStdin(ctx, req.File == "-")
	if req.File == "-" {
		req.File, req.Name, req.Source = "", "kernel.cu", source
	}
	if lacksArch(req) && !isManifest(req.File) && s.failure == nil {
		req.Arch, err = s.defaultArch(req.Emit)
		s.fail(err)
	}
	return req
}

func (a *app) compileCommand() *cobra.Command {
	var f compileFlags
	cmd := &cobra.Command{
		Use:   "compile FILE|- [flags] [-- OPTION...]",
		Short: "Compile one kernel, or take it from the cache",
		Long: `Compile one kernel, or take it from the cache. A FILE of - is standard input.
Options after -- go to the compiler.`,
		Example: `  kernelc compile gemm.cu --arch sm_90 -D TILE=32 --name 'gemm<float>' -- --use_fast_math
  mpirun -n 8 kernelc compile gemm.cu --mpi --json`,
	}
	f.addTo(cmd)
	a.addJSONFlag(cmd)
	a.collective(cmd, "compile once for all ranks of the MPI job", func(ctx context.Context, s *session, args []string) error {
		return s.compile(ctx, f.request(ctx, s, cmd, args), f.output)
	})
	return cmd
}

func (s *session) compile(ctx context.Context, req compiler.Request, output string) error {
	path := outputPath(output, req)
	if isManifest(req.File) {
		s.fail(usagef("%s is the name of a manifest; `kernelc warm` compiles those", req.File))
	}
	if s.failure == nil {
		s.fail(s.checkOutput(path, s.json, req.Emit != compiler.PTX, req.File))
	}
	out := s.serve(ctx, compiler.Batch{Requests: []compiler.Request{req}})
	s.report(ctx, out.failures)

	result := compiler.Result{Err: s.failure}
	if len(out.Results) > 0 {
		result = out.Results[0]
	}
	var err error
	if art := result.Artifact; art != nil {
		if s.speaks() {
			s.printLog(art.Log)
		}
		err = s.writeImage(path, art.Image)
		result.Err = err
	}

	switch {
	case path == stdio || result.Artifact == nil && result.Err == nil:
	case s.json:
		line := compileLine{kernelJSON: describe(req, result), Output: path, placeJSON: s.place()}
		if result.Err != nil {
			line.Output = ""
		}
		_ = s.printJSON(line) // A failed write shows in flush.
	case result.Err == nil && s.speaks():
		s.printArtifact(path, result.Artifact)
	}
	return err
}

type compileLine struct {
	kernelJSON
	Output string `json:"output,omitempty"`
	placeJSON
}

func (a *app) printLog(log string) {
	if log = strings.TrimRight(log, "\n"); log != "" {
		fmt.Fprintln(a.stderr, log)
	}
}

func (a *app) printArtifact(path string, art *compiler.Artifact) {
	a.printf("%s: %s, %s, %s %s, %s\n", path, art.Arch, byteSize(len(art.Image)), art.Backend, art.Version, outcomeOf(art))
	for _, name := range slices.Sorted(maps.Keys(art.Symbols)) {
		a.printf("  %s = %s\n", name, art.Symbols[name])
	}
}
