// Saxpy compiles a kernel through the cache, runs it, and checks the numbers.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/gpuarray"
	"github.com/kernelc/kernelc/gpujob"
	"github.com/kernelc/kernelc/launch"
)

const source = `
extern "C" __global__ void saxpy(int n, float a, const float* x, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}`

func main() {
	compiler.OfferWorker()
	log.SetFlags(0)
	if err := gpujob.Run(context.Background(), gpujob.Config{}, run); err != nil {
		log.Fatal("saxpy: ", err)
	}
}

func run(ctx context.Context, job *gpujob.Job) error {
	saxpy, err := job.Kernel(ctx, compiler.Request{Name: "saxpy.cu", Source: source}, "saxpy")
	if err != nil {
		return err
	}

	const n, threads = 1 << 20, 256
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(i)
	}
	x, err := gpuarray.FromSlice(ctx, job.Engine, job.Stream, values)
	if err != nil {
		return err
	}
	y, err := gpuarray.FromSlice(ctx, job.Engine, job.Stream, values)
	if err != nil {
		return err
	}
	shape := launch.Config{Grid: launch.Dim{X: n / threads}, Block: launch.Dim{X: threads}, Stream: job.Stream}
	if err := saxpy.Launch(shape, int32(n), float32(2), x, y); err != nil {
		return err
	}
	if err := y.Download(ctx, values); err != nil {
		return err
	}

	for i, v := range values {
		if v != float32(3*i) {
			return fmt.Errorf("element %d is %v and not %d", i, v, 3*i)
		}
	}
	fmt.Printf("correct: %d elements on %v; compiles: %d\n", n, job.Device, job.Compiler.Stats().Compiled)
	return nil
}
