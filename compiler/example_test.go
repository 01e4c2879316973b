package compiler_test

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/mpi"
)

func ExampleCompiler_Compile() {
	c, err := compiler.New(compiler.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	art, err := c.Compile(context.Background(), compiler.Request{
		Source: `template <class T> __global__ void scale(T *x, T a) { x[threadIdx.x] *= a; }`,
		Names:  []string{"scale<float>"},
		Arch:   "sm_90",
	})
	if refused := (*compiler.CompileError)(nil); errors.As(err, &refused) {
		for _, d := range refused.Diagnostics {
			log.Printf("%s:%d: %s", d.File, d.Line, d.Message)
		}
		return
	} else if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(art.Origin, art.Symbols["scale<float>"], len(art.Image))
}

// kernels would be filled by a go:embed directive.
var kernels embed.FS

func ExampleCompiler_CompileAll() {
	c, err := compiler.New(compiler.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	var batch compiler.Batch
	for _, tile := range []string{"TILE=16", "TILE=32"} {
		batch.Requests = append(batch.Requests, compiler.Request{FS: kernels, File: "gemm.cu", Defines: []string{tile}, Arch: "sm_90"})
	}
	for _, r := range c.CompileAll(context.Background(), batch) {
		if r.Err != nil {
			log.Print(r.Err)
			continue
		}
		fmt.Println(r.Artifact.Kernels[0].Registers)
	}
}

func ExampleCollective() {
	ctx := context.Background()
	job, err := mpi.Init(ctx, mpi.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = job.Finalize(ctx) }()

	// A rank that fails alone still takes part, so that the others hear of it.
	c, err := compiler.New(compiler.Config{})
	if err == nil {
		defer c.Close()
	}
	report, err := compiler.Collective(ctx, c, job.World(), compiler.Batch{
		Requests: []compiler.Request{{File: "stencil.cu", Arch: "sm_90"}},
		Err:      err,
	})
	if err != nil {
		log.Print(err)
		log.Print(job.Abort(1)) // returns only if it failed
		return
	}
	if err := report.Err(); err != nil { // the same on every rank
		log.Print(err)
		return
	}
	fmt.Println(report.Compiled, report.Results[0].Artifact.Origin)
}

func ExampleCompiler_Link() {
	ctx := context.Background()
	c, err := compiler.New(compiler.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	link := compiler.LinkRequest{Arch: "sm_90"}
	for _, source := range []string{
		`__device__ float f(float); extern "C" __global__ void apply(float *x) { *x = f(*x); }`,
		`__device__ float f(float x) { return 2 * x; }`,
	} {
		unit, err := c.Compile(ctx, compiler.Request{Source: source, Arch: link.Arch, Emit: compiler.LTOIR})
		if err != nil {
			log.Print(err)
			return
		}
		link.Units = append(link.Units, unit)
	}
	art, err := c.Link(ctx, link)
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(art.Kernels[0].Symbol)
}

func ExampleCompiler_Explain() {
	c, err := compiler.New(compiler.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	x, err := c.Explain(context.Background(), compiler.Request{File: "gemm.cu", Include: []string{"include"}, Arch: "sm_90"})
	if err != nil {
		log.Print(err)
		return
	}
	for _, change := range x.Changes {
		fmt.Println(change) // header: include/tile.h changed
	}
}

func ExampleCompiler_Import() {
	c, err := compiler.New(compiler.Config{CacheOnly: true})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	bundle, err := os.Open("kernels.bundle") // written by Export, on a machine with a toolkit
	if err != nil {
		log.Print(err)
		return
	}
	defer bundle.Close()
	fmt.Println(c.Import(context.Background(), bundle))
}
