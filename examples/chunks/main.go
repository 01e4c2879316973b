// Chunks feeds a slice to all visible GPUs from one sequential program, and
// checks the numbers.
//
//	chunks [-n 67108864] [-chunk 1048576]
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"math"
	"os"
	"os/signal"
	"sync/atomic"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/gpuarray"
	"github.com/kernelc/kernelc/gpujob"
)

var wave = gpuarray.ElementwiseSpec{
	Name:   "wave",
	Params: "float decay, const float* t, float* y",
	Body:   "y[i] = expf(-decay * t[i]) * sinf(t[i])",
}

const decay = 0.05

func main() {
	compiler.OfferWorker()
	n := flag.Uint("n", 1<<26, "number of elements")
	chunk := flag.Int("chunk", 1<<20, "elements in each chunk")
	flag.Parse()
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := gpujob.Run(ctx, gpujob.Config{}, func(ctx context.Context, job *gpujob.Job) error { return run(ctx, job, *n, *chunk) })
	stop()
	if err != nil {
		log.Fatal("chunks: ", err)
	}
}

func run(ctx context.Context, job *gpujob.Job, n uint, chunkLen int) error {
	devices := job.Driver.Devices()
	pool, err := gpuarray.NewPool(job.Engine, gpuarray.PoolConfig{Devices: devices})
	if err != nil {
		return err
	}
	defer pool.Close()
	kernel, err := gpuarray.NewElementwise(wave)
	if err != nil {
		return err
	}

	t, y := make([]float32, n), make([]float32, n)
	for i := range t {
		t[i] = 100 * float32(i) / float32(n)
	}
	taken := make([]atomic.Int64, len(devices))
	if err := gpuarray.Map(ctx, pool, gpuarray.Job[float32, float32]{
		In: t, Out: y, ChunkLen: chunkLen,
		Run: func(ctx context.Context, chunk gpuarray.Chunk[float32, float32]) error {
			taken[chunk.In.Memory().Device().Ordinal].Add(1)
			return kernel.Run(ctx, float32(decay), chunk.In, chunk.Out)
		},
	}); err != nil {
		return err
	}

	for _, device := range devices {
		fmt.Printf("%v took %d chunks\n", device, taken[device.Ordinal].Load())
	}
	for i, got := range y {
		want := math.Exp(-decay*float64(t[i])) * math.Sin(float64(t[i]))
		if off := math.Abs(float64(got) - want); off > 1e-5 || math.IsNaN(off) {
			return fmt.Errorf("element %d is %v and not %v", i, got, want)
		}
	}
	fmt.Printf("correct: %d elements; compiles: %d\n", n, job.Compiler.Stats().Compiled)
	return nil
}
