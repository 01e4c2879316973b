// Transpose tunes a kernel with its own buffers, alone or with all GPUs of a job, and
// then runs the winner. A later run takes the winner from the cache.
// transpose.yaml tunes the same kernel without Go.
package main

import (
	"context"
	_ "embed"
	"flag"
	"fmt"
	"log"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/gpuarray"
	"github.com/kernelc/kernelc/gpujob"
	"github.com/kernelc/kernelc/launch"
	"github.com/kernelc/kernelc/tune"
)

//go:embed transpose.cu
var source string

func main() {
	compiler.OfferWorker()
	n := flag.Int("n", 4096, "rows and columns of the matrix, up to 4096")
	flag.Parse()
	log.SetFlags(0)
	if *n < 2 || *n > 4096 { // so that a float32 can number the elements
		log.Fatal("transpose: -n must be from 2 to 4096")
	}
	err := gpujob.Run(context.Background(), gpujob.Config{}, func(ctx context.Context, job *gpujob.Job) error { return run(ctx, job, *n) })
	if err != nil {
		log.Fatal("transpose: ", err)
	}
}

func run(ctx context.Context, job *gpujob.Job, n int) error {
	values, want := make([]float32, n*n), make([]float32, n*n)
	for i := range values {
		values[i], want[i%n*n+i/n] = float32(i), float32(i)
	}
	in, err := gpuarray.FromSlice(ctx, job.Engine, job.Stream, values)
	if err != nil {
		return err
	}
	out, err := gpuarray.FromSlice(ctx, job.Engine, job.Stream, values)
	if err != nil {
		return err
	}

	tuner, err := tune.New(job.Compiler, job.Device, tune.Space{
		Request: compiler.Request{Name: "transpose.cu", Source: source, Backend: compiler.NVRTC},
		Kernels: []string{"transpose"},
		Defines: map[string][]string{"TILE": {"16", "32", "64"}, "ROWS": {"4", "8"}, "PAD": {"0", "1"}},
	})
	if err != nil {
		return err
	}
	bench := tune.Bench{
		Problem: tune.Problem{"N": n},
		Shape: func(v tune.Variant) launch.Config {
			tiles := (n-1)/v.Int("TILE") + 1
			return launch.Config{Grid: launch.Dim{X: tiles, Y: tiles}, Block: launch.Dim{X: v.Int("TILE"), Y: v.Int("ROWS")}}
		},
		Launch:        func(c tune.Candidate) error { return c.Kernel.Launch(c.Config, in, out, int32(n)) },
		Inputs:        []launch.Buffer{in},
		Outputs:       []tune.Output{{Buffer: out, Tolerance: &tune.Tolerance{}}},
		ReferenceFunc: func(ctx context.Context) error { return out.Upload(ctx, want) },
	}
	var best *tune.Choice
	if job.World != nil {
		best, err = tune.Collective(ctx, tuner, job.World, bench)
	} else {
		best, err = tuner.Search(ctx, bench)
	}
	if err != nil {
		return err
	}

	module, err := job.Device.Load(best.Artifact.Image)
	if err != nil {
		return err
	}
	kernel, err := module.Kernel(best.Symbol)
	if err != nil {
		return err
	}
	if err := bench.Launch(tune.Candidate{Kernel: kernel, Config: bench.Shape(best.Variant)}); err != nil {
		return err
	}
	if err := out.Download(ctx, values); err != nil {
		return err
	}
	for i, v := range values {
		if v != want[i] {
			return fmt.Errorf("element %d is %v and not %v", i, v, want[i])
		}
	}
	fmt.Printf("correct: %v takes %v; searched: %t; compiles: %d\n", best.Variant, best.Time, best.Searched, job.Compiler.Stats().Compiled)
	return nil
}
